//! Convolutions, in their planar form, and their gradients.
//!
//! The gradient of the input is another convolution. That of the weights is a kernel of its own,
//! and for a transposed layer the same one with the two sides swapped.

use bandwise_conv::{Geometry, WeightGradient};
use bandwise_graph::op::Padding;
use bandwise_graph::raw;
use bandwise_tensor::stages::{VolumeFrame, VolumeGeometry};

use super::*;
use crate::error::Error;
use crate::stages;

/// Images of up to this many rows are stacked, if the filter has at least so many weights.
const STACKED_ROWS: usize = 16;
const STACKED_WEIGHTS: usize = 1 << 18;

/// A convolution over two axes. Pairs are `[rows, columns]`.
#[derive(Clone, Copy)]
struct Layer {
    geometry: Geometry,
    padding: [[usize; 2]; 2],
    extra: [usize; 2],
}

impl Layer {
    fn new(
        geometry: VolumeGeometry,
        VolumeFrame { padding: [_, padding @ ..], extra: [_, extra @ ..], .. }: VolumeFrame,
    ) -> Self {
        Self { geometry: geometry.planar, padding, extra }
    }

    fn apply(self, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let Geometry { stride, dilation, groups, transposed, .. } = self.geometry;
        let padding = Padding::Explicit(self.padding.map(Into::into).to_vec());
        let op = match transposed {
            true => Op::ConvTranspose(
                op::ConvTranspose::new()
                    .strides(stride)
                    .dilations(dilation)
                    .groups(groups)
                    .padding(padding)
                    .output_padding(self.extra),
            ),
            false => Op::Conv(
                op::Conv::new().strides(stride).dilations(dilation).groups(groups).padding(padding),
            ),
        };
        b.apply(op, inputs)
    }

    /// Small images become one tall one, with rows of zeros between them. A large filter is then
    /// fetched and transformed once for many images, rather than for each.
    fn stacked(self, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let (&[images, channels, rows, columns], weights) = (b.shape(inputs[0]), b.size(inputs[1]))
        else {
            return self.apply(b, inputs);
        };
        let pays = images > 1
            && rows <= STACKED_ROWS
            && b.len(inputs[1]) >= STACKED_WEIGHTS
            && b.allows_winograd();
        // The zeros must fit in the rest of Winograd's last tile.
        if !(pays
            && rows % 4 != 0
            && self.geometry == Geometry::new()
            && weights[2..] == [3, 3]
            && self.padding[0] == [1, 1])
        {
            return self.apply(b, inputs);
        }
        let period = rows.next_multiple_of(4);
        let padded = b
            .pad(inputs[0], 2, [0, (period - rows) as i64])
            .and_then(|it| b.move_axis(it, 0, 1))?;
        let tall = b.reshape(padded, &[1, channels, images * period, columns])?;
        let sums = self.apply(b, &[&[tall], &inputs[1..]].concat())?;
        let apart = [weights[0], images, period, b.shape(sums)[3]];
        b.reshape(sums, &apart)
            .and_then(|it| b.move_axis(it, 1, 0))
            .and_then(|it| b.slice(it, 2, 0..rows, 1))
    }
}

/// Adds any convolution as ones over two axes.
pub(crate) fn planar(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Value> {
    let (shape, kernel) = (b.size(inputs[0]), b.size(inputs[1]));
    let Ok((geometry, frame)) = raw::convolution(op, &shape, &kernel) else {
        // It fails, with the node's name.
        return b.apply(op.clone(), inputs);
    };
    let (layer, mut inputs) = (Layer::new(geometry, frame), inputs.to_vec());
    match shape[..] {
        [images, channels, len] => {
            inputs[0] = b.reshape(inputs[0], &[images, channels, 1, len])?;
            inputs[1] = b.reshape(inputs[1], &[kernel[0], kernel[1], 1, kernel[2]])?;
            let sums = layer.apply(b, &inputs)?;
            let size = b.size(sums);
            b.reshape(sums, &[images, size[1], size[3]])
        }
        [_, _, _, _, _] => volume(b, geometry, frame, &inputs),
        _ => layer.stacked(b, &inputs),
    }
}

/// A sum over the taps along the depth, in each of which the planes are a batch of images.
fn volume(
    b: &mut Builder,
    geometry: VolumeGeometry,
    frame: VolumeFrame,
    inputs: &[Value],
) -> Result<Value> {
    let (shape, kernel, [before, after]) = (b.size(inputs[0]), b.size(inputs[1]), frame.padding[0]);
    let (VolumeGeometry { planar, stride, dilation }, mut x, mut total) =
        (geometry, b.move_axis(inputs[0], 2, 1)?, None);
    let extent = (kernel[2] - 1) * dilation + 1;
    if !planar.transposed {
        x = b.pad(x, 1, [before as i64, after as i64])?;
    }
    for tap in 0..kernel[2] {
        let weights = b
            .slice(inputs[1], 2, tap..tap + 1, 1)
            .and_then(|it| b.reshape(it, &[kernel[0], kernel[1], kernel[3], kernel[4]]))?;
        let end = tap * dilation + (b.shape(x)[1] + 1).saturating_sub(extent);
        let planes =
            if planar.transposed { x } else { b.slice(x, 1, tap * dilation..end, stride)? };
        let depth = b.shape(planes)[1];
        let images = b.reshape(planes, &[shape[0] * depth, shape[1], shape[3], shape[4]])?;
        let sums = Layer::new(geometry, frame).apply(b, &[images, weights])?;
        let size = b.size(sums);
        let mut term = b.reshape(sums, &[shape[0], depth, size[1], size[2], size[3]])?;
        if planar.transposed {
            term = b.spread(
                term,
                1,
                (tap * dilation) as i64,
                stride,
                (depth - 1) * stride + extent + frame.extra[0],
            )?;
        }
        total = Some(total.map_or(Ok(term), |total| b.add(total, term))?);
    }
    let mut total = total.unwrap_or(x);
    if planar.transposed {
        let end = b.shape(total)[1] - after;
        total = b.slice(total, 1, before..end, 1)?;
    }
    if let Some(&bias) = inputs.get(2) {
        let channels = b.len(bias);
        total = b.reshape(bias, &[channels, 1, 1]).and_then(|bias| b.add(total, bias))?;
    }
    b.move_axis(total, 1, 2)
}

pub(super) fn conv(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (shape, kernel) = (b.input_shape(node, 0), b.input_shape(node, 1));
    let layer = raw::convolution(&node.op, &shape, &kernel)
        .map(|(geometry, frame)| Layer::new(geometry, frame))?;
    let outputs = b.shape(g)[1];
    b.give(node.input(2), |b| b.sum(g, &[0, 2, 3]).and_then(|it| b.reshape(it, &[outputs])))?;
    b.give(node.input(1), |b| {
        let x = b.operand(node, 0)?;
        of_weights(b, layer, &kernel, if layer.geometry.transposed { [g, x] } else { [x, g] })
    })?;
    b.give(node.input(0), |b| {
        b.operand(node, 1).and_then(|weights| of_input(b, layer, weights, g, [shape[2], shape[3]]))
    })
}

fn of_weights(b: &mut Builder, layer: Layer, kernel: &[usize], sides: [Value; 2]) -> Result<Value> {
    let [input, output] = sides.map(|side| [b.shape(side)[2], b.shape(side)[3]]);
    let (sizes, images) =
        ([input, output, layer.padding.map(|[before, _]| before)], b.shape(sides[0])[0]);
    let gradient = WeightGradient::new(
        kernel,
        layer.geometry.transposed(false),
        images,
        sizes,
        b.allows_winograd(),
    );
    let gradient =
        gradient.map_err(|error| Error::Invalid(format!("node {:?}: {error}", b.name)))?;
    let (shape, sides) =
        (gradient.shape(), [b.move_axis(sides[0], 1, -1)?, b.move_axis(sides[1], 1, -1)?]);
    let [parts] = b.stage(stages::WeightSums(gradient), &sides, &shape)?;
    let sums = b
        .sum_to(parts, &shape[1..])
        .and_then(|it| b.reshape(it, &[kernel[2], kernel[3], kernel[1], kernel[0]]))?;
    b.permute(sums, &[3, 2, 0, 1])
}

fn of_input(
    b: &mut Builder,
    layer: Layer,
    weights: Value,
    g: Value,
    size: [usize; 2],
) -> Result<Value> {
    let (Layer { geometry, padding, .. }, kernel) = (layer, b.size(weights));
    let reach = [0, 1].map(|axis| (kernel[2 + axis] - 1) * geometry.dilation[axis]);
    if geometry.transposed {
        let sums = Layer { geometry: geometry.transposed(false), padding, extra: [0; 2] }
            .apply(b, &[g, weights])?;
        return b.slice(sums, 2, 0..size[0], 1).and_then(|it| b.slice(it, 3, 0..size[1], 1));
    }
    if geometry.stride != [1; 2]
        || (0..2).any(|axis| padding[axis].iter().any(|&side| side > reach[axis]))
    {
        let covered =
            |axis: usize| (b.shape(g)[2 + axis] - 1) * geometry.stride[axis] + reach[axis] + 1;
        let extra =
            [0, 1].map(|axis| size[axis] + padding[axis][0] + padding[axis][1] - covered(axis));
        return Layer { geometry: geometry.transposed(true), padding, extra }
            .apply(b, &[g, weights]);
    }
    // An ordinary convolution by the mirrored filter, which can take Winograd's method.
    let (groups, mirrored) = (geometry.groups, b.flip(weights, 2).and_then(|it| b.flip(it, 3))?);
    let swapped = b
        .reshape(mirrored, &[groups, kernel[0] / groups, kernel[1], kernel[2], kernel[3]])
        .and_then(|it| b.move_axis(it, 1, 2))?;
    let swapped =
        b.reshape(swapped, &[groups * kernel[1], kernel[0] / groups, kernel[2], kernel[3]])?;
    Layer { padding: [0, 1].map(|axis| padding[axis].map(|side| reach[axis] - side)), ..layer }
        .apply(b, &[g, swapped])
}

//! One convolution with seeded values: its plain reference, and ways to compute it in pieces.

use std::ops::Range;

use bandwise_conv::{Convolution, Filter, Geometry, Method, Patch, Target};
use bandwise_simd::{Activation, Isa};
use bandwise_view::{Layout, View, ViewMut};

#[derive(Clone, Debug)]
pub(crate) struct Case {
    /// Of the input and the output.
    pub(crate) channels: [usize; 2],
    pub(crate) size: [usize; 2],
    pub(crate) kernel: [usize; 2],
    pub(crate) geometry: Geometry,
    pub(crate) padding: [[usize; 2]; 2],
    pub(crate) winograd: bool,
    /// 0: none. 1: bias and relu. 2: also a residual before. 3: after. 4: bias, tanh and after.
    pub(crate) epilogue: u8,
    /// The value of some scattered pixels of the input, and of one rectangle.
    pub(crate) missing: Option<f32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Way {
    /// Where the output's channels, rows and columns are cut.
    pub(crate) cuts: [usize; 3],
    /// Where the input's channels are cut into two patches.
    pub(crate) input_cut: usize,
    /// For the input, the residual and the output.
    pub(crate) channels_last: [bool; 3],
    pub(crate) rolling: bool,
}

impl Way {
    pub(crate) const WHOLE: Self =
        Self { cuts: [0; 3], input_cut: 0, channels_last: [true; 3], rolling: false };
}

pub(crate) fn value(seed: usize, index: [usize; 3]) -> f32 {
    let mixed = index.iter().fold(seed as u64, |state, &i| {
        (state ^ i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    });
    (mixed % 2001) as f32 / 997.0 - 1.0
}

/// Unlike `f32::max`, it keeps a NaN.
fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}

const INPUT: usize = 1;
const WEIGHT: usize = 2;
const BIAS: usize = 3;
const RESIDUAL: usize = 4;

/// Exactly one region of an image, in an allocation of its own.
struct Held {
    data: Vec<f32>,
    layout: Layout,
    origin: [usize; 2],
    rolling: bool,
}

impl Held {
    fn new(
        values: impl Fn([usize; 3]) -> f32,
        region: &[Range<usize>; 3],
        channels_last: bool,
        rolling: bool,
    ) -> Self {
        let shape = region.clone().map(|range| range.len());
        let layout =
            Layout::dense(&shape, if channels_last { &[1, 2, 0] } else { &[0, 1, 2] }).unwrap();
        let top = if rolling { 0 } else { region[1].start };
        let mut data = vec![f32::NAN; layout.len()];
        for [c, y, x] in indices(region) {
            let index = [c - region[0].start, (y - top) % shape[1], x - region[2].start];
            data[layout.position(&index).unwrap()] = values([c, y, x]);
        }
        Self { data, layout, origin: [top, region[2].start], rolling }
    }

    fn patch(&self) -> Patch<'_> {
        let patch =
            Patch::new(View::from_layout(&self.data, self.layout.clone()).unwrap()).at(self.origin);
        if self.rolling { patch.rolling() } else { patch }
    }
}

pub(crate) fn indices(
    [channels, rows, columns]: &[Range<usize>; 3],
) -> impl Iterator<Item = [usize; 3]> {
    channels
        .clone()
        .flat_map(move |c| rows.clone().flat_map(move |y| columns.clone().map(move |x| [c, y, x])))
}

impl Case {
    fn input(&self, [channel, row, column]: [usize; 3]) -> f32 {
        let is_in_rectangle = (9..22).contains(&row) && column >= 14;
        let is_scattered = row % 11 == 2 && column % 13 == 5 && channel == row % self.channels[0];
        match self.missing {
            Some(mark) if is_in_rectangle || is_scattered => mark,
            _ => value(INPUT, [channel, row, column]),
        }
    }

    /// The largest magnitude that each pixel of the output reads, in row-major order.
    pub(crate) fn largest_inputs(&self) -> Vec<f32> {
        let [height, width] = self.layer(&self.filter()).unwrap().output_size();
        let window = [0..self.channels[0], 0..self.kernel[0], 0..self.kernel[1]];
        let mut all = Vec::new();
        for [_, y, x] in indices(&[0..1, 0..height, 0..width]) {
            let mut largest = 0.0f32;
            for [channel, ky, kx] in indices(&window) {
                if let Some((row, column)) = self.source(0, y, ky).zip(self.source(1, x, kx)) {
                    largest = largest.max(self.input([channel, row, column]).abs());
                }
            }
            all.push(largest);
        }
        all
    }

    fn filter(&self) -> Filter {
        let [inputs, outputs] = self.channels;
        let (first, second) =
            if self.geometry.transposed { (inputs, outputs) } else { (outputs, inputs) };
        let shape = [first, second / self.geometry.groups, self.kernel[0], self.kernel[1]];
        let weights: Vec<f32> = indices(&[0..shape[0], 0..shape[1], 0..shape[2] * shape[3]])
            .map(|index| value(WEIGHT, index))
            .collect();
        Filter::new(View::from_slice(&weights, &shape).unwrap(), self.geometry).unwrap()
    }

    fn output_padding(&self) -> [usize; 2] {
        if self.geometry.transposed {
            self.geometry.stride.map(|stride| stride / 2)
        } else {
            [0; 2]
        }
    }

    fn layer<'a>(&self, filter: &'a Filter) -> Option<Convolution<'a>> {
        let layer = Convolution::with_output_padding(
            filter,
            self.size,
            self.padding,
            self.output_padding(),
        );
        Some(layer.ok()?.winograd(self.winograd))
    }

    pub(crate) fn method(&self) -> Method {
        self.layer(&self.filter()).unwrap().method()
    }

    /// The row-major result, or `None` if the layer is refused.
    pub(crate) fn compute(&self, isa: Isa, way: Way) -> Option<Vec<f32>> {
        let filter = self.filter();
        let bias: Vec<f32> = (0..self.channels[1]).map(|c| value(BIAS, [c, 0, 0])).collect();
        let mut layer = self.layer(&filter)?;
        if self.epilogue != 0 {
            layer = layer.bias(&bias).activation(if self.epilogue == 4 {
                Activation::Tanh
            } else {
                Activation::Relu
            });
        }
        let [height, width] = layer.output_size();
        let halves =
            |len: usize, cut: usize| [0..cut, cut..len].into_iter().filter(|half| !half.is_empty());
        let step = filter.channel_step();
        let mut result = vec![f32::NAN; self.channels[1] * height * width];
        for channels in
            halves(self.channels[1], way.cuts[0] % self.channels[1].div_ceil(step) * step)
        {
            for rows in halves(height, way.cuts[1] % height) {
                for columns in halves(width, way.cuts[2] % width) {
                    let region = [channels.clone(), rows.clone(), columns.clone()];
                    let (top, left) =
                        (layer.input_range(0, rows.clone()), layer.input_range(1, columns));
                    let held: Vec<Held> =
                        halves(self.channels[0], way.input_cut % self.channels[0])
                            .map(|part| {
                                Held::new(
                                    |index| self.input(index),
                                    &[part, top.clone(), left.clone()],
                                    way.channels_last[0],
                                    way.rolling,
                                )
                            })
                            .collect();
                    let residual = Held::new(
                        |index| value(RESIDUAL, index),
                        &region,
                        way.channels_last[1],
                        way.rolling,
                    );
                    let mut out =
                        Held::new(|index| value(0, index), &region, way.channels_last[2], false);
                    let origin = region.clone().map(|range| range.start);
                    let target = Target::new(
                        ViewMut::from_layout(&mut out.data, out.layout.clone()).unwrap(),
                    )
                    .at(origin);
                    let target = match self.epilogue {
                        2 => target.residual(residual.patch()),
                        3 | 4 => target.residual_after(residual.patch()),
                        _ => target,
                    };
                    let shape = region.clone().map(|range| range.len());
                    let scratch = if way.channels_last == [true; 3] {
                        layer.channels_last_scratch_len(shape, held.len())
                    } else {
                        layer
                            .scratch_len(shape)
                            .max(layer.channels_last_scratch_len(shape, held.len()))
                    };
                    let patches: Vec<Patch<'_>> = held.iter().map(Held::patch).collect();
                    layer.compute(isa, &patches, target, &mut vec![f32::NAN; scratch]).unwrap();
                    for [c, y, x] in indices(&region) {
                        let position =
                            out.layout.position(&[c - origin[0], y - origin[1], x - origin[2]]);
                        result[(c * height + y) * width + x] = out.data[position.unwrap()];
                    }
                }
            }
        }
        Some(result)
    }

    /// The input position that a tap of an output reads, if it is in the image.
    fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let (stride, reach, pad) =
            (self.geometry.stride[axis], tap * self.geometry.dilation[axis], self.padding[axis][0]);
        let position = if self.geometry.transposed {
            (output + pad).checked_sub(reach).filter(|spread| spread % stride == 0)? / stride
        } else {
            (output * stride + reach).checked_sub(pad)?
        };
        (position < self.size[axis]).then_some(position)
    }

    pub(crate) fn reference(&self) -> Option<Vec<f32>> {
        let Geometry { stride, dilation, groups, transposed, .. } = self.geometry;
        let side = |axis: usize| {
            let (extent, padding) = (
                (self.kernel[axis] - 1) * dilation[axis] + 1,
                self.padding[axis][0] + self.padding[axis][1],
            );
            if transposed {
                ((self.size[axis] - 1) * stride[axis] + extent + self.output_padding()[axis])
                    .checked_sub(padding)
                    .filter(|&len| len != 0)
            } else {
                Some((self.size[axis] + padding).checked_sub(extent)? / stride[axis] + 1)
            }
        };
        let [inputs, outputs] = self.channels.map(|channels| channels / groups);
        let output = |[c, y, x]: [usize; 3]| {
            let mut sum = 0.0f32;
            for [ky, kx, i] in indices(&[0..self.kernel[0], 0..self.kernel[1], 0..inputs]) {
                let (channel, tap) = (c / outputs * inputs + i, ky * self.kernel[1] + kx);
                let weight = value(
                    WEIGHT,
                    if transposed { [channel, c % outputs, tap] } else { [c, i, tap] },
                );
                let pixel = self.source(0, y, ky).zip(self.source(1, x, kx));
                sum = pixel
                    .map_or(0.0, |(row, column)| self.input([channel, row, column]))
                    .mul_add(weight, sum);
            }
            let (biased, residual) = (sum + value(BIAS, [c, 0, 0]), value(RESIDUAL, [c, y, x]));
            match self.epilogue {
                0 => sum,
                1 => relu(biased),
                2 => relu(biased + residual),
                3 => relu(biased) + residual,
                _ => biased.tanh() + residual,
            }
        };
        Some(indices(&[0..self.channels[1], 0..side(0)?, 0..side(1)?]).map(output).collect())
    }
}

//! Convolution of volumes, which lie as for [`Planes`].
//!
//! An output plane is a 2-D convolution of the planes under its depth taps, joined along their
//! channels. Every kernel for images therefore serves, Winograd's too.

use std::collections::BTreeMap;

use bandwise_conv::{Convolution, Filter, Geometry, Outline, Patch, Target};
use bandwise_storage::Buffer;
use bandwise_view::{Layout, View, ViewMut, Window};
use smallvec::SmallVec;

use super::planes::area_needed;
use super::*;

const NAME: &str = "conv3d";
/// The largest depth, or stride, dilation or padding along it. Their products cannot overflow.
const MAX_AMOUNT: usize = 1 << 24;

fn refused(error: impl std::fmt::Display) -> Error {
    Error::invalid(NAME, error)
}

/// How a filter moves over each plane, and along the depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VolumeGeometry {
    pub planar: Geometry,
    pub stride: usize,
    pub dilation: usize,
}

/// Some depth taps, as one filter for images.
#[derive(Debug)]
struct Pass {
    /// Which output planes they reach: those whose padded position leaves this remainder.
    phase: usize,
    taps: Vec<usize>,
    filter: Filter,
}

/// The weights of a convolution of volumes, packed once for any size.
#[derive(Debug)]
pub struct VolumeFilter {
    geometry: VolumeGeometry,
    shape: [usize; 5],
    /// A plane's passes are summed in this order.
    passes: Vec<Pass>,
}

#[doc(hidden)]
impl VolumeFilter {
    /// Packs `[outputs, inputs / groups, depth, rows, columns]`, with the first two swapped if it
    /// is transposed.
    pub fn new(weights: View<'_, f32>, geometry: VolumeGeometry) -> Result<Self, Error> {
        let VolumeGeometry { planar, stride, dilation } = geometry;
        let shape = <[usize; 5]>::try_from(weights.shape()).ok().filter(|_| !weights.is_empty());
        let Some(shape @ [_, _, depth, _, _]) = shape else {
            return Err(refused(format_args!(
                "weights {:?} must have 5 axes, none empty",
                weights.shape()
            )));
        };
        if ![depth, stride, dilation].iter().all(|amount| (1..=MAX_AMOUNT).contains(amount)) {
            return Err(refused(format_args!(
                "a kernel, stride or dilation must be 1 to {MAX_AMOUNT}"
            )));
        }
        // Joined planes would not keep each group's channels together, so those go tap by tap.
        let mut sets = BTreeMap::<_, Vec<usize>>::new();
        for tap in 0..depth {
            let phase = if planar.transposed { tap * dilation % stride } else { 0 };
            sets.entry((phase, if planar.groups > 1 { tap } else { 0 })).or_default().push(tap);
        }
        let pass = |((phase, _), taps): ((usize, usize), Vec<usize>)| {
            let (axis, mut joined) =
                (usize::from(!planar.transposed), [0, 1, 3, 4].map(|at| shape[at]));
            joined[axis] *= taps.len();
            let mut room = Buffer::for_overwrite(joined.iter().product())?;
            let mut joined = ViewMut::from_slice(&mut room, &joined)?;
            for (at, &tap) in taps.iter().enumerate() {
                let part =
                    joined.reborrow().narrow(axis, at * shape[axis]..(at + 1) * shape[axis])?;
                bandwise_ops::copy(
                    bandwise_simd::Isa::best(),
                    weights.clone().select(2, tap)?,
                    part,
                )?;
            }
            Ok(Pass { phase, taps, filter: Filter::new(joined.view(), planar).map_err(refused)? })
        };
        Ok(Self {
            geometry,
            shape,
            passes: sets.into_iter().map(pass).collect::<Result<_, Error>>()?,
        })
    }

    pub fn geometry(&self) -> VolumeGeometry {
        self.geometry
    }

    /// That of the weights.
    pub fn shape(&self) -> [usize; 5] {
        self.shape
    }

    /// Those of the input and of the output.
    pub fn channels(&self) -> [usize; 2] {
        let Pass { taps, filter, .. } = &self.passes[0];
        [filter.input_channels() / taps.len(), filter.output_channels()]
    }
}

/// How a filter lies over volumes of one size. Triples are `[depth, rows, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct VolumeFrame {
    pub input: [usize; 3],
    /// `[before, after]` for each axis.
    pub padding: [[usize; 2]; 3],
    /// The output padding of a transposed convolution.
    pub extra: [usize; 3],
    pub winograd: bool,
}

/// Its inputs are a batch of volumes and the residuals.
#[derive(Clone, Debug)]
pub struct VolumeConv<'a> {
    pub filter: Held<'a, VolumeFilter>,
    pub epilogue: Epilogue<'a>,
    pub output: [usize; 3],
    input: [usize; 3],
    depth: Window,
    /// One for each pass.
    outlines: Vec<Outline>,
    /// A pixel of the planes that lie in the padding.
    zeros: Arc<[f32]>,
}

impl<'a> VolumeConv<'a> {
    pub fn new(filter: Held<'a, VolumeFilter>, frame: VolumeFrame) -> Result<Self, Error> {
        let VolumeFrame { input: input @ [len, rows, columns], padding, extra, winograd } = frame;
        let (VolumeGeometry { planar, stride, dilation }, [before, after]) =
            (filter.geometry, padding[0]);
        if [len, before, after, extra[0]].iter().any(|&amount| amount > MAX_AMOUNT) {
            return Err(refused(format_args!(
                "the depth and its padding must not exceed {MAX_AMOUNT}"
            )));
        } else if !planar.transposed && extra[0] > 0 {
            return Err(refused("only a transposed convolution has output padding"));
        }
        let depth =
            Window::new(filter.shape[2]).stride(stride).dilation(dilation).padding(before, after);
        let spread = len.checked_sub(1).map(|last| last * stride + depth.extent() + extra[0]);
        let planes = match spread.filter(|&spread| spread > before + after) {
            _ if !planar.transposed => depth.output_len(len)?,
            Some(spread) => spread - before - after,
            None => {
                return Err(refused(format_args!(
                    "padding {padding:?} leaves nothing of {input:?}"
                )));
            }
        };
        let (mut outlines, mut size) = (Vec::new(), [0; 2]);
        for Pass { filter, .. } in &filter.passes {
            let layer = Convolution::with_output_padding(
                filter,
                [rows, columns],
                [padding[1], padding[2]],
                [extra[1], extra[2]],
            );
            let layer = layer.map_err(refused)?.winograd(winograd);
            size = layer.output_size();
            outlines.push(layer.outline());
        }
        let (zeros, output) = (vec![0.0; filter.channels()[0]].into(), [planes, size[0], size[1]]);
        Ok(Self { filter, epilogue: Epilogue::default(), output, input, depth, outlines, zeros })
    }

    fn is_transposed(&self) -> bool {
        self.filter.geometry.planar.transposed
    }

    /// The outline whose tiles, and so whose needs, hold those of the others.
    fn coarsest(&self) -> &Outline {
        self.outlines.iter().find(|outline| outline.tile() > 1).unwrap_or(&self.outlines[0])
    }

    /// The input plane under a tap of an output plane, unless it is padding.
    fn source(&self, plane: usize, tap: usize) -> Option<usize> {
        let Window { stride, dilation, pad_before, .. } = self.depth;
        let source = match self.is_transposed() {
            true => {
                (plane + pad_before).checked_sub(tap * dilation).filter(|it| it % stride == 0)?
                    / stride
            }
            false => (plane * stride + tap * dilation).checked_sub(pad_before)?,
        };
        (source < self.input[0]).then_some(source)
    }

    /// The pieces of one plane of an input, whose rows are `width` long.
    fn patches<'c>(
        call: &Call<'c>,
        input: usize,
        [volume, plane, width]: [usize; 3],
    ) -> Result<SmallVec<[Patch<'c>; 2]>, Error> {
        let patch = |(view, [first, start]): (bandwise_view::DynView<'c>, [usize; 2])| {
            let &[_, channels, planes, area] = view.shape() else {
                return Err(refused("no volume"));
            };
            let plane = view.typed()?.select(0, volume)?.select(1, (plane - first) % planes)?;
            let (rows, top) = (area / width.max(1), start / width.max(1));
            Ok(Patch::new(plane.reshape(&[channels, rows, width])?).at([top, 0]))
        };
        call.pieces(input).map(patch).collect()
    }

    /// The elements that hold the sums between a plane's passes, twice over.
    fn partial_len(&self, [channels, area]: [usize; 2]) -> usize {
        let has_several = self.filter.geometry.planar.groups > 1 && self.outlines.len() > 1;
        if has_several { (channels * area).next_multiple_of(16) } else { 0 }
    }

    fn plane(
        &self,
        call: &Call<'_>,
        [volume, plane]: [usize; 2],
        output: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (width, &[channels, area]) = (self.output[2], output.shape()) else { return Ok(()) };
        let (shape, origin) = (
            [channels, area / width, width],
            [call.region()[1].start, call.region()[3].start / width, 0],
        );
        let (mut sums, scratch) = scratch.split_at_mut(self.partial_len([channels, area]));
        let (mut earlier, scratch) = scratch.split_at_mut(sums.len());
        let (partial, mut output) = (Layout::dense(&shape, &[1, 2, 0])?, output.reshape(&shape)?);
        let phase = if self.is_transposed() {
            (plane + self.depth.pad_before) % self.depth.stride
        } else {
            0
        };
        let passes = || self.filter.passes.iter().zip(&self.outlines);
        let mut own: SmallVec<[_; 4]> = passes().filter(|(pass, _)| pass.phase == phase).collect();
        // No tap reaches this plane, so any pass gives its bias.
        own.extend(passes().take(usize::from(own.is_empty())));
        let padding =
            Layout::new(&[self.zeros.len(), self.input[1], self.input[2]], &[1, 0, 0], 0)?;
        let residuals = self
            .epilogue
            .residuals(1)
            .map(|input| Self::patches(call, input?, [volume, plane, width]).ok()?.pop());
        for (at, (pass, outline)) in own.iter().enumerate() {
            let mut inputs = SmallVec::<[Patch; 6]>::new();
            for &tap in &pass.taps {
                match self.source(plane, tap) {
                    Some(source) => Self::patches(call, 0, [volume, source, self.input[2]])?
                        .into_iter()
                        .for_each(|it| inputs.push(it)),
                    None => {
                        inputs.push(Patch::new(View::from_layout(&self.zeros, padding.clone())?))
                    }
                }
            }
            let (mut layer, is_last) = (outline.with(&pass.filter), at + 1 == own.len());
            let view = if is_last {
                output.reborrow()
            } else {
                ViewMut::from_layout(sums, partial.clone())?
            };
            let mut target = Target::new(view).at(origin);
            if at > 0 {
                target = target.residual(
                    Patch::new(View::from_layout(earlier, partial.clone())?).at([origin[1], 0]),
                );
            } else {
                layer = self.epilogue.bias.as_deref().into_iter().fold(layer, Convolution::bias);
                target = residuals[0].clone().into_iter().fold(target, Target::residual);
            }
            if is_last {
                layer = self.epilogue.activation.into_iter().fold(layer, Convolution::activation);
                target = residuals[1].clone().into_iter().fold(target, Target::residual_after);
            }
            layer.compute(call.isa(), &inputs, target, scratch).map_err(refused)?;
            std::mem::swap(&mut sums, &mut earlier);
        }
        Ok(())
    }
}

impl Stage for VolumeConv<'_> {
    fn name(&self) -> &'static str {
        if self.is_transposed() { "conv_transpose3d" } else { NAME }
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let (depth, widths) = (self.depth, [self.input[2], self.output[2]]);
        match (input, axis) {
            (0, 1) => WHOLE_AXIS,
            (0, 2) if self.is_transposed() && !outputs.is_empty() => {
                let first = (outputs.start + depth.pad_before + 1).saturating_sub(depth.extent());
                first.div_ceil(depth.stride)
                    ..(outputs.end - 1 + depth.pad_before) / depth.stride + 1
            }
            (0, 2) => depth.input_range(outputs, self.input[0]),
            (0, 3) => area_needed(outputs, widths, |rows| self.coarsest().input_range(0, rows)),
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        Some(match axis {
            1 => self.filter.passes[0].filter.channel_step(),
            3 => self.coarsest().tile() * self.output[2],
            _ => 1,
        })
    }

    fn load(&self, size: &[usize]) -> Load {
        let region = [size[1], size[3].div_ceil(self.output[2]), self.output[2]];
        let phases = if self.is_transposed() { self.depth.stride } else { 1 };
        let plane: f64 = self.outlines.iter().map(|outline| outline.effort(region)).sum();
        let transcendental = f64::from(u8::from(self.epilogue.is_transcendental()));
        (Load::new().activations(transcendental).for_each(size))
            .multiply_adds(plane / phases as f64 * size[0] as f64 * size[2] as f64)
            .weight_bytes(self.outlines.iter().map(|outline| outline.weight_bytes(size[1])).sum())
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        let region = [size[1], size[3].div_ceil(self.output[2]), self.output[2]];
        let each = self.filter.passes.iter().zip(&self.outlines).map(|(pass, outline)| {
            let layer = outline.with(&pass.filter);
            let staging = if operands.channels_last { 0 } else { layer.scratch_len(region) };
            layer.channels_last_scratch_len(region, operands.pieces * pass.taps.len()) + staging
        });
        (each.max().unwrap_or(0) + 2 * self.partial_len([size[1], size[3]])) * size_of::<f32>()
    }

    fn reads_pieces(&self) -> bool {
        true
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (mut output, scratch) = (call.output()?, call.scratch());
        for volume in 0..output.shape()[0] {
            for (at, plane) in call.region()[2].clone().enumerate() {
                let target = output.reborrow().select(0, volume)?.select(1, at)?;
                self.plane(&call, [volume, plane], target, scratch)?;
            }
        }
        Ok(())
    }
}

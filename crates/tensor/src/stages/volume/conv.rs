//! The stage that convolves volumes, one output plane at a time.
//!
//! An output plane is a sum of *terms*. Each term is the 2-D convolution of some input planes by one
//! [`TapSet`], which is some of the filter's taps along the depth.
//!
//! In a transposed convolution, a tap reaches only every `stride`th output plane. A plane's *phase*
//! is its padded position modulo the stride, and the plane has only the terms of that phase. Any
//! other convolution has the single phase 0.

use std::ops::Range;
use std::sync::Arc;

use bandwise_band::{Call, Error, InputPiece, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_conv::{Convolution, Descriptor, Patch, Target};
use bandwise_simd::LANES;
use bandwise_view::{Layout, View, ViewMut, Window};
use smallvec::SmallVec;

use super::filter::{TapSet, VolumeFilter};
use super::{MAX_AMOUNT, NAME, refused};
use crate::stages::conv::{CHANNELS, cost_model, scratch_len};
use crate::stages::epilogue::Epilogue;
use crate::stages::held::Held;
use crate::stages::planes::{AREA, DEPTH, PlaneWidths};

/// The axis that runs over the volumes of a batch.
const BATCH: usize = 0;

/// The vertical axis of a plane, as a 2-D convolution numbers its two axes.
const VERTICAL: usize = 0;

/// The position of the volumes among the stage's inputs. The residuals follow them.
const VOLUMES: usize = 0;

/// The axes of `[channels, rows, columns]`, from the slowest in memory to the fastest.
const CHANNELS_LAST: [usize; 3] = [1, 2, 0];

/// The size and the padding of the volumes that a [`VolumeConv`] reads.
///
/// Each array is for `[depth, rows, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct VolumeFrame {
    /// The size of an input volume.
    pub input: [usize; 3],
    /// The padding `[before, after]` each axis.
    pub padding: [[usize; 2]; 3],
    /// How much a transposed convolution lengthens each axis of its output, at the end.
    pub output_padding: [usize; 3],
    /// Whether Winograd's method may be used.
    pub winograd: bool,
}

/// A convolution of a batch of `f32` volumes.
///
/// Its inputs are the volumes and the residuals. All operands have each plane as one row:
/// `[volumes, channels, depth, rows * columns]`.
#[derive(Clone, Debug)]
pub struct VolumeConv<'a> {
    /// The weights.
    pub filter: Held<'a, VolumeFilter>,
    /// The steps that follow each sum.
    pub epilogue: Epilogue<'a>,
    /// The size of an output volume, as `[depth, rows, columns]`.
    pub output: [usize; 3],
    input_depth: usize,
    input_rows: usize,
    widths: PlaneWidths,
    depth_window: Window,
    /// The 2-D convolution by each of the filter's tap sets.
    descriptors: Vec<Descriptor>,
    /// One pixel of zeros, which is broadcast to make the planes that lie in the padding.
    zero_pixel: Arc<[f32]>,
}

/// One plane of one of a call's volumes.
#[derive(Clone, Copy)]
struct PlaneIndex {
    /// The position of the volume in the call's region.
    volume: usize,
    /// The position of the plane in the whole volume.
    plane: usize,
}

/// The convolution by one tap set, which is one term of the sum that gives an output plane.
struct PlaneTerm<'a> {
    tap_set: &'a TapSet,
    convolution: Convolution<'a>,
}

impl<'a> VolumeConv<'a> {
    /// A stage with no epilogue.
    ///
    /// # Errors
    /// If the filter does not fit the padded input, a convolution that is not transposed has output
    /// padding, or the depth or its padding is above 2²⁴.
    pub fn new(filter: Held<'a, VolumeFilter>, frame: VolumeFrame) -> Result<Self, Error> {
        let [input_depth, input_rows, input_columns] = frame.input;
        let [_, planar_padding @ ..] = frame.padding;
        let [_, planar_output_padding @ ..] = frame.output_padding;
        let depth_window = depth_window(&filter, &frame)?;
        let output_depth = if filter.geometry().planar.transposed {
            transposed_depth(depth_window, &frame)?
        } else {
            depth_window.output_len(input_depth)?
        };

        let mut descriptors = Vec::new();
        for tap_set in &filter.tap_sets {
            let convolution = Convolution::with_output_padding(
                &tap_set.filter,
                [input_rows, input_columns],
                planar_padding,
                planar_output_padding,
            );
            descriptors.push(convolution.map_err(refused)?.winograd(frame.winograd).descriptor());
        }
        let [output_rows, output_columns] = descriptors[0].output_size();

        Ok(Self {
            zero_pixel: vec![0.0; filter.input_channels()].into(),
            filter,
            epilogue: Epilogue::default(),
            output: [output_depth, output_rows, output_columns],
            input_depth,
            input_rows,
            widths: PlaneWidths { input: input_columns, output: output_columns },
            depth_window,
            descriptors,
        })
    }

    fn is_transposed(&self) -> bool {
        self.filter.geometry().planar.transposed
    }

    /// A descriptor that works in Winograd's tiles, or the first descriptor if none does. The input
    /// rows that it needs include those that every other descriptor needs.
    fn coarsest_descriptor(&self) -> &Descriptor {
        let with_tiles = self.descriptors.iter().find(|descriptor| descriptor.tile() > 1);
        with_tiles.unwrap_or(&self.descriptors[0])
    }

    /// One term for each of the filter's tap sets, whatever its phase, in the filter's order.
    fn all_terms(&self) -> impl Iterator<Item = PlaneTerm<'_>> {
        self.filter.tap_sets.iter().zip(&self.descriptors).map(|(tap_set, descriptor)| PlaneTerm {
            tap_set,
            convolution: Convolution::from_descriptor(descriptor, &tap_set.filter),
        })
    }

    /// The terms whose sum is an output plane. There is at least one.
    fn terms_of(&self, plane: usize) -> SmallVec<[PlaneTerm<'_>; 4]> {
        let Window { stride, pad_before, .. } = self.depth_window;
        let phase = if self.is_transposed() { (plane + pad_before) % stride } else { 0 };
        let mut terms: SmallVec<_> =
            self.all_terms().filter(|term| term.tap_set.phase == phase).collect();
        if terms.is_empty() {
            // No tap reaches this plane, so its value is the bias. Any one term gives that value,
            // because the term reads only padding.
            terms.extend(self.all_terms().take(1));
        }
        terms
    }

    /// The input planes that some output planes need.
    fn planes_needed(&self, outputs: Range<usize>) -> Range<usize> {
        let window = self.depth_window;
        if !self.is_transposed() || outputs.is_empty() {
            return window.input_range(outputs, self.input_depth);
        }
        // Input plane `i` spreads over the window that starts at padded output plane `i * stride`.
        let first_output = outputs.start + window.pad_before;
        let last_output = outputs.end - 1 + window.pad_before;
        let earliest_window_start = (first_output + 1).saturating_sub(window.extent());
        earliest_window_start.div_ceil(window.stride)..last_output / window.stride + 1
    }

    /// The input plane under a tap of an output plane, or `None` if the tap meets padding.
    fn source_plane(&self, plane: usize, tap: usize) -> Option<usize> {
        let Window { stride, dilation, pad_before, .. } = self.depth_window;
        let source = if self.is_transposed() {
            let window_start = (plane + pad_before).checked_sub(tap * dilation)?;
            if !window_start.is_multiple_of(stride) {
                return None;
            }
            window_start / stride
        } else {
            (plane * stride + tap * dilation).checked_sub(pad_before)?
        };
        (source < self.input_depth).then_some(source)
    }

    /// The input planes under some taps of an output plane, as the patches of one image.
    fn input_patches<'s, 'c: 's>(
        &'s self,
        call: &Call<'c>,
        index: PlaneIndex,
        taps: &[usize],
    ) -> Result<SmallVec<[Patch<'s>; 6]>, Error> {
        let mut patches = SmallVec::new();
        for &tap in taps {
            let Some(plane) = self.source_plane(index.plane, tap) else {
                patches.push(self.zero_plane()?);
                continue;
            };
            for piece in call.pieces(VOLUMES) {
                patches.push(plane_patch(piece, PlaneIndex { plane, ..index }, self.widths.input)?);
            }
        }
        Ok(patches)
    }

    /// An input plane that lies in the padding.
    fn zero_plane(&self) -> Result<Patch<'_>, Error> {
        let shape = [self.zero_pixel.len(), self.input_rows, self.widths.input];
        // The rows and the columns have a stride of 0, so every pixel is the same one.
        let layout = Layout::new(&shape, &[1, 0, 0], 0)?;
        Ok(Patch::new(View::from_layout(&self.zero_pixel, layout)?))
    }

    /// One plane of a residual. `input` is the residual's position among the stage's inputs, or
    /// `None` if the stage has no such residual.
    fn residual_patch<'c>(
        &self,
        call: &Call<'c>,
        input: Option<usize>,
        index: PlaneIndex,
    ) -> Result<Option<Patch<'c>>, Error> {
        let piece = input.and_then(|input| call.pieces(input).last());
        piece.map(|piece| plane_patch(piece, index, self.widths.output)).transpose()
    }

    /// The number of elements in each of the two buffers that hold a plane's sum between its terms.
    fn partial_sum_len(&self, channels: usize, area: usize) -> usize {
        // The taps of a phase normally form one tap set, and so one term. Only a filter whose channels
        // are in groups has a set for each tap, since joined planes would not keep a group together.
        let has_set_per_tap = self.filter.geometry().planar.groups > 1;
        let has_several_terms = has_set_per_tap && self.descriptors.len() > 1;
        if has_several_terms { (channels * area).next_multiple_of(LANES) } else { 0 }
    }

    /// The part of each plane that a region of this size covers, as `[channels, rows, columns]`.
    fn planar_size(&self, size: &[usize]) -> [usize; 3] {
        [size[CHANNELS], size[AREA].div_ceil(self.widths.output), self.widths.output]
    }

    /// Computes the call's part of one output plane, which is `[channels, area]`.
    ///
    /// The first term takes the bias and the first residual. Each later one takes the sum so far as
    /// its residual. The last applies the rest of the epilogue, and writes the output.
    fn compute_plane(
        &self,
        call: &Call<'_>,
        index: PlaneIndex,
        output: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let channels = output.shape()[0];
        let area = output.shape()[1];
        let width = self.widths.output;
        let shape = [channels, area / width, width];
        let mut output = output.reshape(&shape)?;
        let first_row = call.region()[AREA].start / width;
        let origin = [call.region()[CHANNELS].start, first_row, 0];

        // A term reads `sum_so_far` and writes `next_sum`. The two buffers swap after each term.
        let sum_len = self.partial_sum_len(channels, area);
        let (mut next_sum, scratch) = scratch.split_at_mut(sum_len);
        let (mut sum_so_far, scratch) = scratch.split_at_mut(sum_len);
        let channels_last = Layout::dense(&shape, &CHANNELS_LAST)?;

        let residuals = self.epilogue.residual_inputs(VOLUMES + 1);
        let terms = self.terms_of(index.plane);
        for (position, term) in terms.iter().enumerate() {
            let is_first = position == 0;
            let is_last = position + 1 == terms.len();
            let mut convolution = term.convolution;
            let destination = if is_last {
                output.reborrow()
            } else {
                ViewMut::from_layout(next_sum, channels_last.clone())?
            };
            let mut target = Target::new(destination).at(origin);

            if is_first {
                if let Some(bias) = &self.epilogue.bias {
                    convolution = convolution.bias(bias);
                }
                if let Some(patch) =
                    self.residual_patch(call, residuals.before_activation, index)?
                {
                    target = target.residual(patch);
                }
            } else {
                let earlier_terms = View::from_layout(sum_so_far, channels_last.clone())?;
                target = target.residual(Patch::new(earlier_terms).at([first_row, 0]));
            }
            if is_last {
                if let Some(activation) = self.epilogue.activation {
                    convolution = convolution.activation(activation);
                }
                if let Some(patch) = self.residual_patch(call, residuals.after_activation, index)? {
                    target = target.residual_after(patch);
                }
            }

            let input = self.input_patches(call, index, &term.tap_set.taps)?;
            convolution.compute(call.isa(), &input, target, scratch).map_err(refused)?;
            std::mem::swap(&mut next_sum, &mut sum_so_far);
        }
        Ok(())
    }
}

/// Checks the depth and its padding, and gives the filter's window along that axis.
fn depth_window(filter: &VolumeFilter, frame: &VolumeFrame) -> Result<Window, Error> {
    let geometry = filter.geometry();
    let [depth, _, _] = frame.input;
    let [[before, after], _, _] = frame.padding;
    let [output_padding, _, _] = frame.output_padding;
    if [depth, before, after, output_padding].iter().any(|&amount| amount > MAX_AMOUNT) {
        return Err(refused(format_args!(
            "the depth and its padding must not exceed {MAX_AMOUNT}"
        )));
    }
    if !geometry.planar.transposed && output_padding > 0 {
        return Err(refused("only a transposed convolution has output padding"));
    }
    let [_, _, taps, _, _] = filter.shape();
    Ok(Window::new(taps).stride(geometry.stride).dilation(geometry.dilation).padding(before, after))
}

/// The number of output planes of a transposed convolution.
fn transposed_depth(window: Window, frame: &VolumeFrame) -> Result<usize, Error> {
    let VolumeFrame { input, padding, output_padding, .. } = frame;
    let [depth, _, _] = *input;
    let [extra_planes, _, _] = *output_padding;

    if let Some(last_plane) = depth.checked_sub(1) {
        let uncropped = last_plane * window.stride + window.extent() + extra_planes;
        let cropped = window.pad_before + window.pad_after;
        if uncropped > cropped {
            return Ok(uncropped - cropped);
        }
    }
    Err(refused(format_args!("padding {padding:?} leaves nothing of {input:?}")))
}

/// One plane of a piece of an input, as an image whose rows are `width` long.
fn plane_patch(piece: InputPiece<'_>, index: PlaneIndex, width: usize) -> Result<Patch<'_>, Error> {
    let &[_, channels, planes, area] = piece.view.shape() else {
        return Err(refused("an input is not a batch of volumes"));
    };
    let [first_plane, first_pixel] = piece.origin;
    // The piece may wrap round a rolling buffer.
    let plane_in_piece = (index.plane - first_plane) % planes;
    let plane = piece.view.typed()?.select(DEPTH, plane_in_piece)?.select(BATCH, index.volume)?;

    let rows = area / width.max(1);
    let first_row = first_pixel / width.max(1);
    Ok(Patch::new(plane.reshape(&[channels, rows, width])?).at([first_row, 0]))
}

impl Stage for VolumeConv<'_> {
    fn name(&self) -> &'static str {
        if self.is_transposed() { "conv_transpose3d" } else { NAME }
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if input != VOLUMES {
            return outputs;
        }
        match axis {
            CHANNELS => WHOLE_AXIS,
            DEPTH => self.planes_needed(outputs),
            AREA => {
                let descriptor = self.coarsest_descriptor();
                self.widths.area_needed(outputs, |rows| descriptor.input_range(VERTICAL, rows))
            }
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        Some(match axis {
            CHANNELS => self.filter.tap_sets[0].filter.channel_step(),
            AREA => self.coarsest_descriptor().tile() * self.widths.output,
            _ => 1,
        })
    }

    fn load(&self, size: &[usize]) -> Load {
        let [channels, rows, columns] = self.planar_size(size);
        let mut all_terms = Load::new();
        for descriptor in &self.descriptors {
            all_terms =
                all_terms + cost_model(descriptor).kernel_load([1, channels, rows, columns]);
        }

        // A plane of a transposed convolution has only the terms of its own phase.
        let phases = if self.is_transposed() { self.depth_window.stride } else { 1 };
        let average_plane = all_terms.multiply_adds / phases as f64;
        let activations = if self.epilogue.is_transcendental() { 1.0 } else { 0.0 };
        Load::new()
            .activations(activations)
            .for_each(size)
            .multiply_adds(average_plane * size[BATCH] as f64 * size[DEPTH] as f64)
            .weight_bytes(all_terms.weight_bytes)
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        let region = self.planar_size(size);
        let mut kernel_len = 0;
        for term in self.all_terms() {
            let patches = operands.pieces * term.tap_set.taps.len();
            kernel_len = kernel_len.max(scratch_len(&term.convolution, region, operands, patches));
        }
        let partial_sums_len = 2 * self.partial_sum_len(size[CHANNELS], size[AREA]);
        (kernel_len + partial_sums_len) * size_of::<f32>()
    }

    fn reads_pieces(&self) -> bool {
        true
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let mut output = call.output()?;
        let scratch = call.scratch();
        for volume in 0..output.shape()[BATCH] {
            for (plane_in_region, plane) in call.region()[DEPTH].clone().enumerate() {
                let target =
                    output.reborrow().select(DEPTH, plane_in_region)?.select(BATCH, volume)?;
                self.compute_plane(&call, PlaneIndex { volume, plane }, target, scratch)?;
            }
        }
        Ok(())
    }
}

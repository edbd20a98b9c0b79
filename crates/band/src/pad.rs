//! Padding and cropping, along any axes.

use std::ops::Range;

use bandwise_ops::raw::convert;
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, Shape, View, ViewMut, element_count};
use smallvec::SmallVec;

use crate::error::require;
use crate::region::check_axis;
use crate::{Error, Result};

const NAME: &str = "pad";

/// What fills the padding. The examples pad `abc` by two on each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// One value: `00abc00`.
    #[default]
    Constant,
    /// The nearest element: `aaabccc`.
    Edge,
    /// The mirror image, without repeating the edge: `cbabcba`.
    Reflect,
    /// The other end: `bcabcab`.
    Wrap,
}

/// A padding of a tensor of any rank, ready to compute any region of its output.
///
/// Padding may be longer than the axis, as in NumPy. A negative amount crops, before any padding
/// is added, as in ONNX.
///
/// ```
/// use bandwise_band::{Pad, PadMode};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let pad = Pad::new(&[3], &[(2, 1)], PadMode::Reflect)?;
/// let mut padded = [0; 6];
/// let output = ViewMut::from_slice(&mut padded, &pad.output_shape())?;
/// pad.compute(Isa::best(), View::from_slice(&[1, 2, 3], &[3])?, &[0], output, &[0], 0)?;
/// assert_eq!(padded, [3, 2, 1, 2, 3, 2]);
/// # Ok::<(), bandwise_band::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad {
    axes: SmallVec<[Axis; 4]>,
    mode: PadMode,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Axis {
    input_len: usize,
    /// The inputs that cropping leaves.
    kept: Range<usize>,
    /// The outputs before them.
    before: usize,
    output_len: usize,
}

/// Where some consecutive outputs of one axis come from.
#[derive(Clone, Debug)]
enum PadSource {
    Constant,
    Forward(Range<usize>),
    Backward(Range<usize>),
    Repeat(usize),
}

impl Axis {
    /// The source of the outputs from `start`, and how many of them it gives, at most `limit`.
    fn source(&self, mode: PadMode, start: usize, limit: usize) -> (PadSource, usize) {
        let (len, first) = (self.kept.len(), self.kept.start);
        let forward = |from: usize| {
            let count = limit.min(len - from);
            (PadSource::Forward(first + from..first + from + count), count)
        };
        let phase = |period: usize| (start % period + period - self.before % period) % period;
        let is_before = start < self.before;
        let outside = if is_before { limit.min(self.before - start) } else { limit };
        match mode {
            _ if !is_before && start - self.before < len => forward(start - self.before),
            PadMode::Constant => (PadSource::Constant, outside),
            _ if mode == PadMode::Edge || len == 1 => {
                (PadSource::Repeat(if is_before { first } else { first + len - 1 }), outside)
            }
            PadMode::Wrap => forward(phase(len)),
            _ => match phase(2 * (len - 1)) {
                phase if phase < len => forward(phase),
                phase => {
                    let end = 2 * len - 1 - phase;
                    let count = limit.min(end - 1);
                    (PadSource::Backward(first + end - count..first + end), count)
                }
            },
        }
    }

    fn input_range(&self, mode: PadMode, outputs: Range<usize>) -> Range<usize> {
        let (mut start, end) = (outputs.start, outputs.end.min(self.output_len));
        let mut hull: Option<Range<usize>> = None;
        while start < end && hull.as_ref() != Some(&self.kept) {
            let (source, count) = self.source(mode, start, end - start);
            start += count;
            let read = match source {
                PadSource::Constant => continue,
                PadSource::Forward(read) | PadSource::Backward(read) => read,
                PadSource::Repeat(index) => index..index + 1,
            };
            let known = hull.unwrap_or(read.clone());
            hull = Some(known.start.min(read.start)..known.end.max(read.end));
        }
        hull.unwrap_or(0..0)
    }
}

impl Pad {
    /// The most axes that a padded tensor can have.
    pub const MAX_RANK: usize = 64;

    /// A padding of `input_shape` by `(before, after)` on each axis.
    ///
    /// # Errors
    /// If there is not one pair for each axis, an axis is cropped below nothing, the output is too
    /// large to address, or a mode other than constant is left with no element to copy.
    pub fn new(input_shape: &[usize], amounts: &[(isize, isize)], mode: PadMode) -> Result<Self> {
        let refuse = |why: &str| {
            Error::invalid(NAME, format!("shape {input_shape:?} by {amounts:?}: {why}"))
        };
        if amounts.len() != input_shape.len() {
            return Err(refuse("each axis needs one pair of amounts"));
        }
        if amounts.len() > Self::MAX_RANK {
            return Err(refuse(&format!("the rank can be at most {}", Self::MAX_RANK)));
        }
        element_count(input_shape)?;
        let axes = input_shape.iter().zip(amounts).map(|(&input_len, &(before, after))| {
            let output_len = usize::try_from(input_len as i128 + before as i128 + after as i128)
                .map_err(|_| refuse("an axis would have a negative or unaddressable length"))?;
            let crop = |amount: isize| amount.min(0).unsigned_abs().min(input_len);
            let kept = crop(before)..(input_len - crop(after)).max(crop(before));
            if kept.is_empty() && output_len > 0 && mode != PadMode::Constant {
                return Err(refuse(&format!("{mode:?} padding has no element to copy")));
            }
            Ok(Axis { input_len, kept, before: before.max(0).unsigned_abs(), output_len })
        });
        let pad = Self { axes: axes.collect::<Result<_, _>>()?, mode };
        element_count(&pad.output_shape())?;
        Ok(pad)
    }

    /// The shape of the whole output.
    pub fn output_shape(&self) -> Shape {
        self.axes.iter().map(|axis| axis.output_len).collect()
    }

    /// The inputs along `axis` that these outputs need. It is empty for constant padding alone,
    /// and for an axis that the tensor lacks.
    pub fn input_range(&self, axis: usize, outputs: Range<usize>) -> Range<usize> {
        self.axes.get(axis).map_or(0..0, |axis| axis.input_range(self.mode, outputs))
    }

    /// Computes the region of the output that `output` holds. Each origin is the index, in the
    /// whole tensor, of its view's first element. Only constant padding uses `value`.
    ///
    /// # Errors
    /// If a rank is not the padding's, a view leaves its tensor, or `input` lacks a part that the
    /// region needs.
    pub fn compute<T: Element>(
        &self,
        isa: Isa,
        input: View<'_, T>,
        input_origin: &[usize],
        output: ViewMut<'_, T>,
        output_origin: &[usize],
        value: T,
    ) -> Result<()> {
        let inputs = [input.into(), View::scalar(&value).into()];
        self.compute_any(isa, inputs, output.into(), [input_origin, output_origin])
    }

    /// As [`compute`](Self::compute), for views of one type.
    #[doc(hidden)]
    pub fn compute_any(
        &self,
        isa: Isa,
        [input, value]: [DynView<'_>; 2],
        output: DynViewMut<'_>,
        [input_origin, output_origin]: [&[usize]; 2],
    ) -> Result<()> {
        let (from, to, rank) = (input.shape(), output.shape(), self.axes.len());
        require!(
            [from, input_origin, to, output_origin].iter().all(|list| list.len() == rank),
            NAME,
            "input {from:?} at {input_origin:?} and output {to:?} at {output_origin:?} must all \
             have rank {rank}"
        );
        for (index, axis) in self.axes.iter().enumerate() {
            let origins = [input_origin[index], output_origin[index]];
            let views = [origins, [from[index], to[index]], [axis.input_len, axis.output_len]];
            check_axis(NAME, index, views, |outputs| axis.input_range(self.mode, outputs))?;
        }
        if output.layout().is_empty() {
            return Ok(());
        }
        Filler { pad: self, isa, input_origin, output_origin, value }.fill(0, input, output)
    }
}

struct Filler<'a> {
    pad: &'a Pad,
    isa: Isa,
    input_origin: &'a [usize],
    output_origin: &'a [usize],
    value: DynView<'a>,
}

impl Filler<'_> {
    /// Cuts `output` into boxes that are each a view of the input, from axis `index` on.
    fn fill(&self, index: usize, input: DynView, mut output: DynViewMut) -> Result<()> {
        let Some(axis) = self.pad.axes.get(index) else {
            return Ok(convert(self.isa, input, output)?);
        };
        let (len, origin) = (output.shape()[index], self.input_origin[index]);
        let read =
            |at: Range<usize>| input.clone().narrow(index, at.start - origin..at.end - origin);
        let mut done = 0;
        while done < len {
            let start = self.output_origin[index] + done;
            let (source, count) = axis.source(self.pad.mode, start, len - done);
            let part = output.reborrow().narrow(index, done..done + count)?;
            match source {
                PadSource::Constant => convert(self.isa, self.value.clone(), part)?,
                PadSource::Forward(at) => self.fill(index + 1, read(at)?, part)?,
                PadSource::Backward(at) => self.fill(index + 1, read(at)?.flip(index)?, part)?,
                PadSource::Repeat(at) => self.fill(index + 1, read(at..at + 1)?, part)?,
            }
            done += count;
        }
        Ok(())
    }
}

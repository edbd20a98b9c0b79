//! Padding and cropping, along any axes.

mod axis;

use std::ops::Range;

use bandwise_ops::dynamic;
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, Shape, View, ViewMut, element_count};
use smallvec::SmallVec;

use self::axis::{PaddedAxis, SegmentSource};
use super::region::{AxisPart, check_axis};
use crate::error::{Error, Result, require};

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
    axes: SmallVec<[PaddedAxis; 4]>,
    mode: PadMode,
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
        let refuse = |reason: &str| {
            Error::invalid(NAME, format!("shape {input_shape:?} by {amounts:?}: {reason}"))
        };
        if amounts.len() != input_shape.len() {
            return Err(refuse("each axis needs one pair of amounts"));
        }
        if amounts.len() > Self::MAX_RANK {
            return Err(refuse(&format!("the rank can be at most {}", Self::MAX_RANK)));
        }
        element_count(input_shape)?;

        let mut axes = SmallVec::new();
        for (&input_len, &(before, after)) in input_shape.iter().zip(amounts) {
            let Some(axis) = PaddedAxis::new(input_len, before, after) else {
                return Err(refuse("an axis would have a negative or unaddressable length"));
            };
            if axis.kept.is_empty() && axis.output_len > 0 && mode != PadMode::Constant {
                return Err(refuse(&format!("{mode:?} padding has no element to copy")));
            }
            axes.push(axis);
        }

        let pad = Self { axes, mode };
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
        let value = View::scalar(&value).into();
        self.compute_any(isa, input.into(), input_origin, output.into(), output_origin, value)
    }

    /// As [`compute`](Self::compute), for views whose element type is known only at run time.
    /// `value` is a scalar, and all three views should have the same type.
    ///
    /// # Errors
    /// As for [`compute`](Self::compute).
    pub fn compute_any(
        &self,
        isa: Isa,
        input: DynView<'_>,
        input_origin: &[usize],
        output: DynViewMut<'_>,
        output_origin: &[usize],
        value: DynView<'_>,
    ) -> Result<()> {
        let rank = self.axes.len();
        let input_shape = input.shape();
        let output_shape = output.shape();
        require!(
            [input_shape, input_origin, output_shape, output_origin]
                .iter()
                .all(|per_axis| per_axis.len() == rank),
            NAME,
            "input {input_shape:?} at {input_origin:?} and output {output_shape:?} at \
             {output_origin:?} must all have rank {rank}"
        );

        for (axis, padded) in self.axes.iter().enumerate() {
            let input_part = AxisPart {
                start: input_origin[axis],
                len: input_shape[axis],
                whole_len: padded.input_len,
            };
            let output_part = AxisPart {
                start: output_origin[axis],
                len: output_shape[axis],
                whole_len: padded.output_len,
            };
            let input_range = |outputs| padded.input_range(self.mode, outputs);
            check_axis(NAME, axis, input_part, output_part, input_range)?;
        }

        if output.layout().is_empty() {
            return Ok(());
        }
        Filler { pad: self, isa, input_origin, output_origin, value }.fill(0, input, output)
    }
}

/// A checked request for a region of a padding's output.
struct Filler<'a> {
    pad: &'a Pad,
    isa: Isa,
    input_origin: &'a [usize],
    output_origin: &'a [usize],
    value: DynView<'a>,
}

impl Filler<'_> {
    /// Fills `output`, whose axes before `axis` have already been cut to match `input`.
    ///
    /// It cuts `axis` into segments, and each of those along the later axes in turn. What is left
    /// after the last axis is a box that is a copy of one view of the input, or is broadcast from
    /// it.
    fn fill(&self, axis: usize, input: DynView<'_>, mut output: DynViewMut<'_>) -> Result<()> {
        let Some(padded) = self.pad.axes.get(axis) else {
            return Ok(dynamic::cast(self.isa, input, output)?);
        };
        let origin = self.input_origin[axis];
        let input_part = |range: Range<usize>| {
            input.clone().narrow(axis, range.start - origin..range.end - origin)
        };

        let len = output.shape()[axis];
        let mut done = 0;
        while done < len {
            let segment =
                padded.segment(self.pad.mode, self.output_origin[axis] + done, len - done);
            let target = output.reborrow().narrow(axis, done..done + segment.len)?;
            done += segment.len;

            let source = match segment.source {
                SegmentSource::Constant => {
                    dynamic::cast(self.isa, self.value.clone(), target)?;
                    continue;
                }
                SegmentSource::Forward(range) => input_part(range)?,
                SegmentSource::Backward(range) => input_part(range)?.flip(axis)?,
                SegmentSource::Repeat(index) => input_part(index..index + 1)?,
            };
            self.fill(axis + 1, source, target)?;
        }
        Ok(())
    }
}

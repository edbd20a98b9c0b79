//! Computes one region of one stage, on one thread.

use std::ops::Range;

use bandwise_band::Origins;
use bandwise_conv::{Patch, Target};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};
use smallvec::SmallVec;

use super::operation::Operation;
use super::survey::narrowed;
use crate::error::{Fault, fail};
use crate::operators::conv::Conv;

/// Channels, rows and columns.
pub(super) type Region = [Range<usize>; 3];

/// A `[channels, rows, columns]` view of part of an image. Rows past its end are in its first rows
/// again.
#[derive(Clone)]
pub(super) struct Held<'a> {
    pub(super) view: View<'a, f32>,
    pub(super) origin: [usize; 2],
}

/// The pieces of one operand.
pub(super) type Pieces<'a> = SmallVec<[Held<'a>; 2]>;

impl<'a> Held<'a> {
    fn channels(&self, channels: Range<usize>) -> Result<Self, Fault> {
        Ok(Self { view: self.view.clone().narrow(0, channels)?, origin: self.origin })
    }

    fn patch(self) -> Patch<'a> {
        Patch::new(self.view).at(self.origin).rolling()
    }

    /// How many rows from `row` on lie together in memory.
    fn rows_from(&self, row: usize) -> usize {
        let height = self.view.shape()[1];
        height - (row - self.origin[0]) % height
    }

    /// A window that does not wrap.
    fn window(&self, [rows, columns]: &[Range<usize>; 2]) -> Result<View<'a, f32>, Fault> {
        let height = self.view.shape()[1];
        let top = if rows.is_empty() { 0 } else { height - self.rows_from(rows.start) };
        let left = if columns.is_empty() { 0 } else { columns.start - self.origin[1] };
        let view = self.view.clone().narrow(1, top..top + rows.len())?;
        Ok(view.narrow(2, left..left + columns.len())?)
    }

    /// A copy of a window that wraps.
    fn assemble<'b>(
        &self,
        isa: Isa,
        [rows, columns]: &[Range<usize>; 2],
        room: &'b mut [f32],
    ) -> Result<View<'b, f32>, Fault> {
        let shape = [rows.len(), columns.len(), self.view.shape()[0]];
        let room = &mut room[..shape.iter().product()];
        let mut copy = ViewMut::from_slice(room, &shape)?.permute(&[2, 0, 1])?;
        let before = self.rows_from(rows.start);
        for part in [0..before, before..rows.len()] {
            let from =
                self.window(&[rows.start + part.start..rows.start + part.end, columns.clone()])?;
            bandwise_ops::copy(isa, from, copy.reborrow().narrow(1, part)?)?;
        }
        Ok(copy.into_view())
    }
}

impl Operation {
    /// Writes `region` of the result to `out`, which holds just that.
    pub(super) fn compute(
        &self,
        isa: Isa,
        operands: &[Pieces],
        region: &Region,
        mut out: ViewMut<f32>,
        scratch: &mut [f32],
    ) -> Result<(), Fault> {
        match self {
            Self::Conv(conv, _) => return convolve(conv, isa, operands, region, out, scratch),
            Self::Shuffle(_) => return self.by_rows(isa, &operands[0], region, out, scratch),
            _ => {}
        }
        // The channels go in stretches over which every operand is one piece.
        let mut first = 0;
        while first < region[0].end {
            let rest = |pieces: &Pieces<'_>| -> Option<(usize, Range<usize>)> {
                let spans = pieces.iter().map(|piece| 0..piece.view.shape()[0]).enumerate();
                narrowed(&spans.collect::<SmallVec<[_; 4]>>(), first..region[0].end).next()
            };
            let rests: SmallVec<[_; 3]> = operands.iter().filter_map(rest).collect();
            let Some(len) = rests.iter().map(|(_, rest)| rest.len()).min() else {
                fail!("its operands have too few channels");
            };
            let parts = operands.iter().zip(rests).map(|(pieces, (piece, rest))| {
                pieces[piece].channels(rest.start..rest.start + len)
            });
            let parts = parts.collect::<Result<SmallVec<[_; 3]>, _>>()?;
            self.by_rows(
                isa,
                &parts,
                region,
                out.reborrow().narrow(0, first..first + len)?,
                scratch,
            )?;
            first += len;
        }
        Ok(())
    }

    /// Goes in stretches of rows over which no operand wraps.
    fn by_rows(
        &self,
        isa: Isa,
        operands: &[Held],
        [_, rows, columns]: &Region,
        mut out: ViewMut<f32>,
        scratch: &mut [f32],
    ) -> Result<(), Fault> {
        let wraps = |rows: Range<usize>| {
            let needed = self.needs(0, 0, rows);
            !needed.is_empty()
                && operands.iter().any(|held| held.rows_from(needed.start) < needed.len())
        };
        let mut top = rows.start;
        while top < rows.end {
            let first_wrap =
                wraps(top..rows.end).then(|| (top..rows.end).find(|&row| wraps(top..row + 1)));
            let end = first_wrap.flatten().unwrap_or(rows.end);
            let bottom = end.max(top + 1);
            let needed = [self.needs(0, 0, top..bottom), self.needs(0, 1, columns.clone())];
            let mut inputs = SmallVec::<[_; 3]>::new();
            if end == top {
                inputs.push(operands[0].assemble(isa, &needed, scratch)?);
            } else {
                operands
                    .iter()
                    .try_for_each(|held| held.window(&needed).map(|it| inputs.push(it)))?;
            }
            let part = out.reborrow().narrow(1, top - rows.start..bottom - rows.start)?;
            self.apply(isa, &inputs, needed.map(|range| range.start), part, [top, columns.start])?;
            top = bottom;
        }
        Ok(())
    }

    fn apply(
        &self,
        isa: Isa,
        inputs: &[View<f32>],
        from: [usize; 2],
        out: ViewMut<f32>,
        to: [usize; 2],
    ) -> Result<(), Fault> {
        let input = |position: usize| inputs[position].clone();
        let origins = Origins::new(from, to);
        match self {
            Self::Pool { pool, input: size, .. } => {
                pool.region(*size, from, to).compute(isa, input(0), out)?
            }
            Self::Resize(resize) => {
                resize.compute(isa, input(0).insert_axis(0)?, out.insert_axis(0)?, origins)?
            }
            Self::Shuffle(shuffle) => {
                shuffle.compute(input(0).insert_axis(0)?, out.insert_axis(0)?, origins)?
            }
            Self::Pad(pad, value) => {
                let [from, to] = [from, to].map(|[row, column]| [0, 0, row, column]);
                pad.compute(
                    isa,
                    input(0).insert_axis(0)?,
                    &from,
                    out.insert_axis(0)?,
                    &to,
                    *value,
                )?;
            }
            Self::Map(function) => bandwise_ops::map(isa, *function, input(0), out)?,
            Self::Combine(function) => {
                bandwise_ops::combine(isa, *function, input(0), input(1), out)?
            }
            Self::ScaleShift => {
                bandwise_ops::scale_and_shift(isa, input(0), input(1), input(2), out)?
            }
            Self::Copy => bandwise_ops::copy(isa, input(0), out)?,
            Self::Conv(..) => fail!("a convolution reads its own patches"),
        }
        Ok(())
    }
}

fn convolve(
    conv: &Conv,
    isa: Isa,
    operands: &[Pieces],
    region: &Region,
    out: ViewMut<f32>,
    scratch: &mut [f32],
) -> Result<(), Fault> {
    let patches: SmallVec<[_; 4]> = operands[0].iter().cloned().map(Held::patch).collect();
    let mut target = Target::new(out).at(region.each_ref().map(|range| range.start));
    let [before, after] = conv.epilogue.residuals(operands);
    if let Some(residual) = before {
        target = target.residual(residual[0].channels(region[0].clone())?.patch());
    }
    if let Some(residual) = after {
        target = target.residual_after(residual[0].channels(region[0].clone())?.patch());
    }
    Ok(conv.convolution()?.compute(isa, &patches, target, scratch)?)
}

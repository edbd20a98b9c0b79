//! Plain views for stages that cannot read pieces, or round the end of a rolling buffer.
//!
//! Their regions are cut where a piece ends and where a buffer wraps. Only a window that lies
//! across a buffer's end is copied.

use std::ops::Range;

use bandwise_ops::raw::convert;
use bandwise_simd::Isa;
use bandwise_view::DynViewMut;
use smallvec::{SmallVec, smallvec};

use super::schedule::Placed;
use super::{Edge, Node};
use crate::call::{Input, Piece, ROWS};
use crate::executor::step::aligned;
use crate::{Call, Load, Result, Stage};

type Region = [Range<usize>; 4];

/// Gathers pieces, or writes a ring's rows to an output.
pub(super) struct CopyStage;

impl Stage for CopyStage {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn needs(&self, _: usize, _: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(1.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        Ok(convert(call.isa(), call.any_input(0)?, call.any_output()?)?)
    }
}

/// Whether an input may stay in pieces: the stage reads them itself, or keeps channels apart.
pub(super) fn takes_pieces(node: &Node<'_>, edge: &Edge) -> bool {
    if node.stage.reads_pieces() {
        return edge.input == 0;
    }
    let keeps =
        |channel: usize| node.needs(edge, 1, channel..channel + 1) == (channel..channel + 1);
    node.stage.granularity(1) == Some(1) && keeps(0) && keeps(node.shape[1] - 1)
}

/// The scratch for a node's windows that lie across the end of a ring.
pub(super) fn assembly_bytes(node: &Node<'_>, placed: &[Placed]) -> usize {
    let (unit, len) = (node.units[ROWS], node.shape[ROWS]);
    let room = |(edge, producer): (&Edge, usize)| {
        let Some(ring) = placed[producer].ring() else { return 0 };
        let tops = (0..len).step_by(unit);
        let rows = tops.map(|top| node.needs(edge, ROWS, top..len.min(top + unit)).len()).max();
        let rows = rows.filter(|&rows| rows > 1).map_or(0, |rows| rows.min(ring.shape()[ROWS]));
        aligned(rows * ring.shape()[3] * edge.image.channels.len() * edge.image.element_type.size())
    };
    node.producers().filter(|_| !node.stage.reads_pieces()).map(room).sum()
}

/// A node, with what one of its bands reads.
#[derive(Clone, Copy)]
pub(super) struct Band<'a> {
    pub(super) isa: Isa,
    pub(super) node: &'a Node<'a>,
    pub(super) inputs: &'a [Input<'a>],
}

/// The part of `output`, which holds `whole`, that holds `part`.
fn part_of<'a>(output: &'a mut DynViewMut<'_>, whole: &Region, part: &Region) -> DynViewMut<'a> {
    let within =
        |axis: usize, _| part[axis].start - whole[axis].start..part[axis].end - whole[axis].start;
    output.reborrow().crop(within)
}

impl Band<'_> {
    /// Writes `region` of the result to `output`, which holds just that.
    pub(super) fn compute(
        self,
        region: Region,
        mut output: DynViewMut,
        scratch: &mut [u8],
    ) -> Result<()> {
        if self.node.stage.reads_pieces() {
            return self.call(&region, output, scratch);
        } else if self.inputs.windows(2).all(|pair| pair[0].index != pair[1].index) {
            return self.by_rows(&region, output, scratch);
        }
        let mut part = region.clone();
        while part[1].start < region[1].end {
            let (mut inputs, mut end) = (SmallVec::<[Input; 3]>::new(), region[1].end);
            for pieces in self.inputs.chunk_by(|one, other| one.index == other.index) {
                let start = |input: &Input| input.piece.map_or(0, |piece| piece.origin[1]);
                let later = pieces.partition_point(|piece| start(piece) <= part[1].start);
                end = pieces.get(later).map_or(end, |next| end.min(start(next)));
                inputs.push(pieces[later - 1].clone());
            }
            part[1].end = end;
            let band = Band { inputs: &inputs, ..self };
            band.by_rows(&part, part_of(&mut output, &region, &part), scratch)?;
            part[1].start = end;
        }
        Ok(())
    }

    fn call(self, region: &Region, output: DynViewMut<'_>, scratch: &mut [u8]) -> Result<()> {
        let (stage, inputs, outputs) = (&*self.node.stage, self.inputs, smallvec![output]);
        stage.compute(Call { isa: self.isa, stage, region, inputs, outputs, scratch })
    }

    fn wraps(self, input: &Input<'_>, region: &Region) -> bool {
        let held = || input.held(ROWS, input.needed(&*self.node.stage, region, ROWS));
        input.piece.is_some() && held().end > input.view.shape()[ROWS]
    }

    fn by_rows(self, region: &Region, mut output: DynViewMut, scratch: &mut [u8]) -> Result<()> {
        let wraps = |part: &Region| self.inputs.iter().any(|input| self.wraps(input, part));
        let (unit, end, mut part) = (self.node.units[ROWS], region[ROWS].end, region.clone());
        while part[ROWS].start < end {
            part[ROWS].end = end;
            while wraps(&part) && part[ROWS].len() > unit {
                part[ROWS].end = (part[ROWS].end - 1) / unit * unit;
            }
            let target = part_of(&mut output, region, &part);
            match wraps(&part) {
                true => self.assembled(&part, target, scratch)?,
                false => self.call(&part, target, scratch)?,
            }
            part[ROWS].start = part[ROWS].end;
        }
        Ok(())
    }

    fn assembled(self, region: &Region, output: DynViewMut, mut scratch: &mut [u8]) -> Result<()> {
        let mut inputs: SmallVec<[Input; 3]> = self.inputs.iter().cloned().collect();
        for input in inputs.iter_mut().filter(|input| self.wraps(input, region)) {
            let Some(Piece { mut origin, whole }) = input.piece else { continue };
            let needed = input.needed(&*self.node.stage, region, ROWS);
            let (held, ring) = (input.held(ROWS, needed.clone()), input.view.shape());
            let (of, shape) = (input.view.element_type(), [1, ring[1], held.len(), ring[3]]);
            let bytes = aligned(shape.iter().product::<usize>() * of.size());
            let room = scratch.split_off_mut(..bytes).unwrap_or_default();
            let mut window = DynViewMut::dense(of, room, &shape, &[0, 2, 3, 1])?;
            let before = ring[ROWS] - held.start;
            let rows = |rows: Range<usize>| {
                move |axis, len| if axis == ROWS { rows.clone() } else { 0..len }
            };
            for (from, to) in
                [(held.clone(), 0..before), (0..held.len() - before, before..held.len())]
            {
                let from = input.view.clone().crop(rows(from));
                convert(self.isa, from, window.reborrow().crop(rows(to)))?;
            }
            origin[ROWS] = needed.start;
            (input.view, input.piece) = (window.into_view(), Some(Piece { origin, whole }));
        }
        Band { inputs: &inputs, ..self }.call(region, output, scratch)
    }
}

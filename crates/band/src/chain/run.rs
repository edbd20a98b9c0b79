//! A task's tiles, and how a thread group shares their bands.
//!
//! Every thread of a group goes through the same bands. It takes its own part of each, and then
//! waits on the group's counter, taking any part whose thread has not come.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use bandwise_simd::Isa;
use bandwise_storage::{Buffer, ScratchPool};
use bandwise_view::{DynView, DynViewMut};
use smallvec::SmallVec;

use super::Source;
use super::schedule::{Schedule, Target};
use super::windows::Band;
use crate::call::{Input, Piece, ROWS};
use crate::executor::step::{Task, run_independent, volume};
use crate::executor::tasks::{Counter, Stop, Worker, counters};
use crate::partition::share;
use crate::{Error, Result};

/// One tile of one image.
struct Tile<'a> {
    schedule: &'a Schedule<'a>,
    task: &'a Task<'a>,
    image: usize,
    rows: &'a [Range<usize>],
    columns: &'a [Range<usize>],
    rings: *mut u8,
}

impl Schedule<'_> {
    /// Computes the chain's outputs from its inputs, on the current rayon pool. Any strides will
    /// do.
    ///
    /// # Errors
    /// If the views are not of the number, types and shapes that the chain declares, if memory
    /// cannot be had, or with the error of a stage.
    pub fn run(
        &self,
        isa: Isa,
        inputs: &[DynView<'_>],
        outputs: &mut [DynViewMut<'_>],
    ) -> Result<()> {
        let mut read = Vec::new();
        for (index, image) in self.inputs.iter().enumerate() {
            let Source::Input(at) = image.source else { unreachable!("the chain is whole") };
            let fits = |view: &&DynView| {
                view.element_type() == image.element_type && view.shape() == image.shape
            };
            let problem = || format!("input {at} must be {} {:?}", image.element_type, image.shape);
            let view =
                inputs.get(at).filter(fits).ok_or_else(|| Error::invalid("chain", problem()))?;
            read.push(Input::new(index, view.clone()));
        }
        let wanted = self.chain.nodes.iter().filter(|node| node.is_output());
        let wanted: Vec<_> = wanted.map(|node| (node.element_type, &node.shape[..])).collect();
        let given = outputs.iter().map(|view| (view.element_type(), view.shape()));
        if !given.eq(wanted.iter().copied()) {
            return Err(Error::invalid("chain", format_args!("the outputs must be {wanted:?}")));
        }
        let mut shared = Buffer::<u8>::for_overwrite(self.shared_bytes())?;
        let mut written: Vec<_> = outputs.iter_mut().map(DynViewMut::reborrow).collect();
        written.push(bandwise_view::ViewMut::from(&mut shared[..]).into());
        let layouts = Vec::from_iter(written.iter().map(DynViewMut::layout));
        let given = Vec::from_iter(read.iter().map(|input| input.view.layout()));
        let ([tasks, workers], counters) = (self.size(), counters(self.counters()));
        let size = [tasks, workers, self.scratch_bytes(&given, &layouts)];
        run_independent(size, &ScratchPool::new(), &|_, number, worker, scratch| {
            let task =
                Task { isa, step: 0, number, inputs: &read, outputs: &written, observer: None };
            // SAFETY: the operands were checked and are borrowed, and each task is run once.
            unsafe { self.run_task(&task, (worker, &counters), scratch) }
        })
    }

    /// Each group counts the parts that it has done, and notes the last band taken from each seat.
    pub(crate) fn counters(&self) -> usize {
        if self.group_size == 1 { 0 } else { self.groups * (1 + self.group_size) }
    }

    /// # Safety
    /// The task's operands have the chain's shapes and types, and are followed by the shared
    /// memory if there is any. Only the tasks of this run use the outputs, the shared memory and
    /// `counters`, which started at zero. No task is run twice.
    pub(crate) unsafe fn run_task(
        &self,
        task: &Task<'_>,
        (worker, counters): (&Worker<'_>, &[Counter]),
        scratch: &mut [u8],
    ) -> Result<(), Stop> {
        let (size, group, seat) =
            (self.group_size, task.number / self.group_size, task.number % self.group_size);
        let (own_rings, scratch) =
            scratch.split_at_mut(if size == 1 { self.ring_bytes } else { 0 });
        let rings = match task.outputs.last().filter(|_| size > 1) {
            Some(shared) => shared.first().wrapping_add(group * self.ring_bytes),
            None => own_rings.as_mut_ptr(),
        };
        let (mut round, mut due) = (0, 0);
        for [image, down, across] in self.tiles(task.number) {
            let (rows, columns) = (&self.ranges[0][down], &self.ranges[1][across]);
            let tile = Tile { schedule: self, task, image, rows, columns, rings };
            let mut done: SmallVec<[usize; 16]> = rows.iter().map(|rows| rows.start).collect();
            for at in self.orders[down].iter().map(|&at| usize::from(at)) {
                let band = done[at]..rows[at].end.min(done[at] + self.placed[at].band);
                let parts = self.placed[at].split.iter().product();
                (done[at], round, due) = (band.end, round + 1, due + parts);
                // SAFETY: each part is computed once, and a band only after all before it. Tiles
                // have their own shares of the outputs, and groups their own rings.
                let mut compute = |part| unsafe { tile.compute([at, round], &band, part, scratch) };
                if size == 1 {
                    worker.wait(|_| Some(()))?;
                    compute(0)?;
                    continue;
                }
                let (finished, seats) =
                    (&counters[group * (size + 1)].0, &counters[group * (size + 1) + 1..]);
                let take = |&part: &usize| {
                    seats[part].0.load(SeqCst) < round
                        && seats[part].0.fetch_max(round, SeqCst) < round
                };
                let next = |may_steal: bool| {
                    let mut open =
                        (seat..parts).take(1).chain((0..parts).rev().filter(|_| may_steal));
                    let part = open.find(take);
                    (part.is_some() || finished.load(SeqCst) >= due).then_some(part)
                };
                while let Some(part) = worker.wait(next)? {
                    compute(part)?;
                    if finished.fetch_add(1, SeqCst) + 1 == due {
                        worker.notify();
                    }
                }
            }
        }
        Ok(())
    }
}

impl Tile<'_> {
    /// A node's rolling buffer, and where it lies in the image.
    ///
    /// # Safety
    /// The view may be used only where no other thread writes meanwhile.
    unsafe fn ring(&self, at: usize) -> Option<(DynViewMut<'_>, [usize; 4])> {
        let Target::Ring(offset, layout) = &self.schedule.placed[at].target else { return None };
        let (of, base) =
            (self.schedule.chain.nodes[at].element_type, self.rings.wrapping_add(*offset));
        // SAFETY: the rings lie apart, aligned, in the group's memory, and none holds `bool`.
        let view = unsafe { DynViewMut::from_raw(of, base, layout.clone()) };
        Some((view, [self.image, 0, self.rows[at].start, self.columns[at].start]))
    }

    /// # Safety
    /// Meanwhile, the group computes nothing but other parts of this band.
    unsafe fn compute(
        &self,
        [at, round]: [usize; 2],
        band: &Range<usize>,
        mut part: usize,
        scratch: &mut [u8],
    ) -> Result<(), Stop> {
        let (node, placed) = (&self.schedule.chain.nodes[at], &self.schedule.placed[at]);
        let mut region =
            [self.image..self.image + 1, 0..node.shape[1], band.clone(), self.columns[at].clone()];
        // Columns change most slowly, so that a thread keeps its part of the image from band to band.
        for (axis, count) in (1..4).zip(placed.split).filter(|&(_, count)| count > 1) {
            region[axis] = share(&region[axis], node.units[axis], part % count, count);
            part /= count;
        }
        if region.iter().any(Range::is_empty) {
            return Ok(());
        }
        let inputs = node.edges.iter().filter_map(|edge| {
            let (view, mut origin) = match edge.image.source {
                Source::Node(from) => {
                    // SAFETY: only this node's own ring is being written.
                    unsafe { self.ring(from) }.map(|(it, at)| (it.into_view(), at))?
                }
                Source::Input(input) => (self.task.inputs[input].view.clone(), [0; 4]),
            };
            if view.shape().len() < 4 {
                return Some(Input::new(edge.input, view));
            }
            origin[1] = edge.first_channel;
            let view =
                view.crop(|axis, len| if axis == 1 { edge.image.channels.clone() } else { 0..len });
            let piece = Some(Piece { origin, whole: edge.shape });
            Some(Input { index: edge.input, view, piece })
        });
        let inputs: SmallVec<[_; 3]> = inputs.collect();
        let output = match placed.target {
            // SAFETY: parts do not overlap.
            Target::Output(output) => unsafe { self.task.outputs[output].shared_region(&region) },
            Target::Ring(..) => {
                // SAFETY: nor do they in a ring, which holds whole bands.
                let Some((ring, origin)) = (unsafe { self.ring(at) }) else { return Ok(()) };
                ring.crop(|axis, len| {
                    let start = region[axis].start - origin[axis];
                    let start = if axis == ROWS { start % len } else { start };
                    start..start + region[axis].len()
                })
            }
        };
        let share = || {
            let outputs = self.schedule.chain.nodes.iter().filter(|node| node.is_output());
            let all =
                || outputs.map(|node| node.shape.iter().product::<usize>() as f64).sum::<f64>();
            if node.is_output() { volume(&region) / all() } else { 0.0 }
        };
        let band = Band { isa: self.task.isa, node, inputs: &inputs };
        self.task.observed([at, round], share, || band.compute(region.clone(), output, scratch))
    }
}

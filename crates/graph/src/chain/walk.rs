//! Which part of each stage a tile computes, and in what order.
//!
//! The planner sizes rings by the very walk that a run takes, so the two cannot disagree.

use std::convert::Infallible;
use std::ops::Range;

use super::stages::{Stage, Stages};

/// Part `index` of `count` nearly equal parts of `range`, cut at multiples of `unit`.
pub(super) fn share(range: &Range<usize>, unit: usize, index: usize, count: usize) -> Range<usize> {
    let (first, units) = (range.start / unit, range.end.div_ceil(unit) - range.start / unit);
    let cut = |index: usize| {
        let units = (units as u64 * index as u64).div_ceil(count as u64) as usize;
        ((first + units) * unit).clamp(range.start, range.end)
    };
    cut(index)..cut(index + 1)
}

impl Stage {
    /// The rows or columns of an output that belong to one of `count` tiles.
    pub(super) fn share(&self, axis: usize, index: usize, count: usize) -> Range<usize> {
        share(&(0..self.size[axis]), self.operation.tile(), index, count)
    }
}

impl Stages {
    /// The [`ranges`](Self::ranges) of the tile that stands for all when they are priced. It is one
    /// of the largest, since the others wait for those, and has both halos if any of those has.
    pub(super) fn typical_ranges(&self, axis: usize, count: usize) -> Vec<Range<usize>> {
        let len = |index| -> usize {
            self.sinks().map(|(_, sink)| sink.share(axis, index, count).len()).sum()
        };
        let index = (0..count).max_by_key(|&index| (len(index), index.min(count - 1 - index)));
        self.ranges(axis, index.unwrap_or(0), count)
    }

    /// For each stage, the rows or columns that one of `count` tiles computes: its share of the
    /// outputs, and all that those need.
    pub(super) fn ranges(&self, axis: usize, index: usize, count: usize) -> Vec<Range<usize>> {
        let mut ranges = vec![0..0; self.list.len()];
        for (at, stage) in self.list.iter().enumerate().rev() {
            let tile = stage.operation.tile();
            let Range { start, end } = ranges[at];
            ranges[at] = match stage.output {
                Some(_) => stage.share(axis, index, count),
                None => start / tile * tile..end.next_multiple_of(tile).min(stage.size[axis]),
            };
            if ranges[at].is_empty() {
                continue;
            }
            for (operand, producer) in stage.producers() {
                let needed = stage.operation.needs(operand, axis, ranges[at].clone());
                let held = &mut ranges[producer];
                if Range::is_empty(held) && !needed.is_empty() {
                    *held = needed;
                } else if !needed.is_empty() {
                    *held = held.start.min(needed.start)..held.end.max(needed.end);
                }
            }
        }
        ranges
    }
}

/// Takes a strip from top to bottom. Each stage computes a band only when a reader needs it.
pub(super) struct Walk<'a> {
    stages: &'a Stages,
    rows: &'a [Range<usize>],
    bands: &'a [usize],
    /// For each stage, the end of what it has computed.
    done: Vec<usize>,
    steps: usize,
}

impl<'a> Walk<'a> {
    pub(super) fn new(stages: &'a Stages, rows: &'a [Range<usize>], bands: &'a [usize]) -> Self {
        let steps = stages.sinks().map(|(at, _)| rows[at].len().div_ceil(bands[at])).max();
        let done = rows.iter().map(|rows| rows.start).collect();
        Self { stages, rows, bands, done, steps: steps.unwrap_or(0) }
    }

    /// The number of steps that finish the strip.
    pub(super) fn steps(&self) -> usize {
        self.steps
    }

    /// Moves all outputs on in proportion. `compute` gets a stage, its rows, and how far every
    /// stage has come.
    pub(super) fn step<E>(
        &mut self,
        step: usize,
        compute: &mut impl FnMut(usize, Range<usize>, &[usize]) -> Result<(), E>,
    ) -> Result<(), E> {
        for (sink, _) in self.stages.sinks() {
            let bands = self.rows[sink].len().div_ceil(self.bands[sink]);
            let due = share(&(0..bands), 1, step, self.steps).end;
            self.advance(sink, self.rows[sink].start + due * self.bands[sink], compute)?;
        }
        Ok(())
    }

    fn advance<E>(
        &mut self,
        at: usize,
        until: usize,
        compute: &mut impl FnMut(usize, Range<usize>, &[usize]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (stage, end) = (&self.stages.list[at], self.rows[at].end);
        while self.done[at] < until.min(end) {
            let band = self.done[at]..end.min(self.done[at] + self.bands[at]);
            for (operand, producer) in stage.producers() {
                let needed = stage.operation.needs(operand, 0, band.clone());
                if !needed.is_empty() {
                    self.advance(producer, needed.end, compute)?;
                }
            }
            compute(at, band.clone(), &self.done)?;
            self.done[at] = band.end;
        }
        Ok(())
    }

    /// Raises each of `heights` to the rows that its stage's ring needs over the first `steps`.
    pub(super) fn size_rings(mut self, steps: usize, heights: &mut [usize]) {
        let stages = self.stages;
        let mut measure = |at: usize, band: Range<usize>, done: &[usize]| {
            let stage = &stages.list[at];
            for (operand, producer) in stage.producers() {
                let needed = stage.operation.needs(operand, 0, band.clone());
                if !needed.is_empty() {
                    heights[producer] = heights[producer].max(done[producer] - needed.start);
                }
            }
            if stage.output.is_none() {
                heights[at] = heights[at].max(band.len());
            }
            Ok::<_, Infallible>(())
        };
        for step in 0..steps.min(self.steps) {
            let Ok(()) = self.step(step, &mut measure);
        }
    }
}

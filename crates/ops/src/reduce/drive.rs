//! The two ways to walk the fixed shape of a reduction: along each output's elements, or across
//! many outputs at once. Both give the same bits.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_storage::Element;

use super::lines::{Job, Line};
use crate::block::BlockMut;
use crate::fold::{BLOCK, Fold, Taps, Windows, pairwise, split_point};
use crate::nest::pieces;
use crate::stack::with_buffer;

/// How many scattered elements are gathered at a time: a power of two, so a whole subtree.
pub(super) const GATHERED: usize = 16384;
/// Room for the lanes and the pending subtrees of a strip of columns.
const PARTIALS: usize = 12288;
pub(super) const WIDEST_STRIP: usize = 512;

/// What to compute for each output of a job.
pub(super) struct Pass<'a, T> {
    pub(super) fold: &'a dyn Fold<T>,
    /// Which of its elements to fold.
    pub(super) elements: Range<usize>,
    /// Whether their order matters.
    pub(super) ordered: bool,
    /// Whether the output holds the centres beforehand.
    pub(super) centred: bool,
    /// The last step, on a run of results.
    pub(super) finish: &'a dyn Fn(&mut [T]),
}

impl<T: Element> Pass<'_, T> {
    pub(super) fn run(&self, job: Job<'_>) {
        job.for_each_line::<T, T>(self.ordered, &mut |line| {
            if !self.elements.is_empty() && line.is_better_across() {
                self.across(line);
            } else if line.is_contiguous() {
                self.along(line, usize::MAX, &mut []);
            } else {
                let len = self.elements.len().min(GATHERED);
                with_buffer::<T, GATHERED, _>(len, |buffer| self.along(line, GATHERED, buffer));
            }
        });
    }

    fn along(&self, line: &mut Line<'_, T, T>, leaf_len: usize, buffer: &mut [T]) {
        for columns in pieces(0..line.len(), LANES) {
            let results = &mut [T::default(); LANES][..columns.len()];
            let are_short = line.is_contiguous()
                && (1..=BLOCK).contains(&self.elements.len())
                && columns.len() > 4;
            if are_short {
                for (result, column) in
                    results.iter_mut().zip(columns.clone()).filter(|_| self.centred)
                {
                    *result = line.get(column);
                }
                self.fold.runs(&line.runs(columns.clone(), self.elements.clone()), results);
            }
            for (result, column) in results.iter_mut().zip(columns.clone()).filter(|_| !are_short) {
                let centre = if self.centred { line.get(column) } else { T::default() };
                let mut leaf = |elements| self.fold.run(line.run(column, elements, buffer), centre);
                *result = if self.elements.len() <= leaf_len {
                    leaf(self.elements.clone())
                } else {
                    let merge = |a, b| self.fold.merge(a, b);
                    pairwise(self.elements.clone(), leaf_len, &mut leaf, &merge)
                };
            }
            (self.finish)(results);
            line.set(columns.start, results);
        }
    }

    fn across(&self, line: &mut Line<'_, T, T>) {
        let count = self.elements.len();
        let pending = count.div_ceil(BLOCK).next_power_of_two().ilog2() as usize;
        let rows = usize::from(self.centred) + pending + count.min(LANES);
        let widest = if line.is_evenly_spaced() { WIDEST_STRIP } else { GATHERED / BLOCK };
        let width = line.len().min(widest).min(PARTIALS / rows / LANES * LANES);
        let mut strips = |gathered: &mut [T]| {
            with_buffer::<T, PARTIALS, _>(rows * width, |space| {
                for columns in pieces(0..line.len(), width) {
                    let (centres, partials) =
                        space.split_at_mut(if self.centred { columns.len() } else { 0 });
                    for (centre, at) in centres.iter_mut().zip(columns.clone()) {
                        *centre = line.get(at);
                    }
                    let fold = self.fold;
                    let mut strip =
                        Strip { fold, line, columns: columns.clone(), centres, gathered };
                    strip.subtree(self.elements.clone(), partials);
                    let results = &mut partials[..columns.len()];
                    (self.finish)(results);
                    line.set(columns.start, results);
                }
            });
        };
        if widest == WIDEST_STRIP {
            strips(&mut []);
        } else {
            with_buffer::<T, GATHERED, _>(count.min(BLOCK) * width, strips);
        }
    }
}

/// Neighbouring columns of a line, which are reduced together.
struct Strip<'a, T> {
    fold: &'a dyn Fold<T>,
    line: &'a Line<'a, T, T>,
    columns: Range<usize>,
    centres: &'a [T],
    gathered: &'a mut [T],
}

impl<T: Element> Strip<'_, T> {
    /// Leaves the results at the start of `space`.
    fn subtree(&mut self, elements: Range<usize>, space: &mut [T]) {
        if elements.len() <= BLOCK {
            return self.block(elements, space);
        }
        let (middle, width) = (elements.start + split_point(elements.len()), self.columns.len());
        self.subtree(elements.start..middle, space);
        let (earlier, later) = space.split_at_mut(width);
        self.subtree(middle..elements.end, later);
        self.fold.merge_all(earlier, &later[..width]);
    }

    /// Each logical lane is a row of `space`.
    fn block(&mut self, elements: Range<usize>, space: &mut [T]) {
        let (len, width) = (elements.len(), self.columns.len());
        let input = self.line.block(self.columns.clone(), elements, self.gathered);
        let mut used = len.min(LANES);
        let mut rows = BlockMut::dense(space, [1, used, width], [0, 1, 2]);
        for (lanes, count) in [(0..len % LANES, len / LANES + 1), (len % LANES..used, len / LANES)]
        {
            if !lanes.is_empty() {
                let windows =
                    Windows { axis: 1, first: lanes.start, stride: 1, dilation: LANES, count };
                self.fold.taps(&Taps::new(input, windows, self.centres, rows.narrow(1, lanes)));
            }
        }
        while used > 1 {
            let half = split_point(used);
            let (earlier, later) = space[..used * width].split_at_mut(half * width);
            self.fold.merge_all(&mut earlier[..later.len()], later);
            used = half;
        }
    }
}

//! Gathers the gradients of a value's slices, such as the queries, keys and values of one projection.
//!
//! Padding each to the whole shape and adding them up would take several passes over that shape.
//! Concatenating them takes at most one.

use std::collections::BTreeMap;
use std::ops::Range;

use bandwise_graph::{Op, Value};

use crate::builder::Builder;
use crate::error::Result;

/// The gradients of some slices along one axis, no two of which overlap.
pub(super) struct Slices {
    axis: usize,
    by_start: BTreeMap<usize, Slice>,
}

struct Slice {
    range: Range<usize>,
    gradient: Value,
}

impl Slices {
    pub(super) fn new(axis: usize) -> Self {
        Self { axis, by_start: BTreeMap::new() }
    }

    /// Whether another slice lies along the same axis, and overlaps none of these.
    pub(super) fn has_space_for(&self, axis: usize, range: &Range<usize>) -> bool {
        let last_before_end = self.by_start.range(..range.end).next_back();
        axis == self.axis && last_before_end.is_none_or(|(_, slice)| slice.range.end <= range.start)
    }

    pub(super) fn insert(&mut self, range: Range<usize>, gradient: Value) {
        self.by_start.insert(range.start, Slice { range, gradient });
    }

    /// A tensor of `shape` that has each gradient in its place, and zeros elsewhere.
    pub(super) fn join(self, builder: &mut Builder, shape: &[usize]) -> Result<Value> {
        let axis = self.axis;
        // Each part is padded to reach from the end of the one before, and the last to the end.
        let mut parts = Vec::new();
        let mut covered = 0;
        for (index, Slice { range, gradient }) in self.by_start.values().enumerate() {
            let is_last = index + 1 == self.by_start.len();
            let before = range.start - covered;
            let after = if is_last { shape[axis] - range.end } else { 0 };
            if before == 0 && after == 0 {
                parts.push(*gradient);
            } else {
                parts.push(builder.pad(*gradient, axis, before as i64, after as i64)?);
            }
            covered = range.end;
        }
        match parts[..] {
            [whole] => Ok(whole),
            _ => builder.apply(Op::Concat { axis: axis as isize }, &parts),
        }
    }
}

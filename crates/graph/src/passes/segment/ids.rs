//! The map from a graph's values to their ids in a net.

use std::num::NonZeroU32;

use crate::ir::{Graph, Id};

/// The id of each of a graph's values that is in a net.
///
/// Even a piece of a few nodes needs an entry for every value of its graph. So an entry is only
/// four bytes, which hold the id plus one, and a new map is just zeroed memory.
pub(super) struct NetIds(Vec<Option<NonZeroU32>>);

impl NetIds {
    pub(super) fn new(graph: &Graph) -> Self {
        Self(vec![None; graph.types.len()])
    }

    pub(super) fn get(&self, value: usize) -> Option<Id> {
        self.0[value].map(|entry| entry.get() as Id - 1)
    }

    pub(super) fn insert(&mut self, value: usize, id: Id) {
        let entry = u32::try_from(id + 1).expect("a net of 2³² values would not fit in memory");
        self.0[value] = NonZeroU32::new(entry);
    }
}

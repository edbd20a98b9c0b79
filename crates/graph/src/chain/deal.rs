//! Deals a chain's tiles to its crews.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use bandwise_matmul::raw::even_parts;
use smallvec::SmallVec;

/// A hand of neighbouring tiles for each crew. A crew so keeps to one part of the image from chain
/// to chain, and finds its input in its own cache.
pub(super) struct Hands<T>(SmallVec<[Mutex<VecDeque<T>>; 4]>);

impl<T> Hands<T> {
    pub(super) fn deal(tiles: Vec<T>, crews: usize) -> Self {
        let (len, mut tiles) = (tiles.len(), tiles.into_iter());
        let hands = even_parts(len, len.div_ceil(crews));
        Self(hands.map(|hand| Mutex::new(tiles.by_ref().take(hand.len()).collect())).collect())
    }

    /// The first tile of a crew's own hand, or else the last of another's.
    pub(super) fn next(&self, crew: usize) -> Option<T> {
        (crew..crew + self.0.len()).map(|at| at % self.0.len()).find_map(|at| {
            let mut hand = self.0[at].lock().unwrap_or_else(PoisonError::into_inner);
            if at == crew { hand.pop_front() } else { hand.pop_back() }
        })
    }
}

#[test]
fn a_crew_takes_its_own_tiles_and_then_the_far_ends_of_the_others() {
    let hands = Hands::deal((0..7).collect(), 3);
    assert_eq!(hands.next(0), Some(0));
    assert_eq!(std::iter::from_fn(|| hands.next(1)).collect::<Vec<_>>(), [3, 4, 6, 5, 2, 1]);
}

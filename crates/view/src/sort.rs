//! One compiled sort for all lists of axes and positions. Each other costs 10 KB of code.

use std::cmp::Ordering;

/// Sorts by a key, and keeps the order of equals.
pub fn sort_indices<K: Ord>(indices: &mut [usize], key: impl Fn(usize) -> K) {
    sort_indices_by(indices, &|one, other| key(one).cmp(&key(other)));
}

/// As [`sort_indices`], by a comparison.
pub fn sort_indices_by(indices: &mut [usize], compare: &dyn Fn(usize, usize) -> Ordering) {
    indices.sort_by(|&one, &other| compare(one, other));
}

//! A convolution with stride 2 or a large kernel, as the sum of several 3×3 ones with stride 1.
//!
//! Each phase takes up to three taps of each axis, a stride apart. Where it has fewer, some
//! transformed weights are zero, and those positions are left out. A 3×3 filter with stride 2 so
//! takes 81 multiplications for each tile, where direct takes 144, and a 5×5 one 121 for 400.

use std::ops::Range;

use smallvec::SmallVec;

use super::{POSITIONS, SIDE};

pub(super) type Positions = SmallVec<[u8; POSITIONS]>;
/// Some phases, and the positions that are live in just those.
pub(super) type Group = (Range<usize>, Positions);

/// The side of a square kernel and its stride: 3 to 9 and 1, or 3 to 7 and 2. Along an axis, only
/// the last component has fewer taps than the first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Phases {
    pub(super) size: usize,
    pub(super) stride: usize,
}

/// A polyphase component: one phase along one axis.
#[derive(Clone, Copy)]
pub(super) struct Polyphase {
    first_tap: usize,
    taps: usize,
    stride: usize,
}

impl Polyphase {
    /// The positions whose weights are not zero, which are also the inputs that they need. A lone
    /// tap stands in the middle of the three, where it spares both ends.
    #[inline]
    pub(super) fn live(self) -> Range<usize> {
        usize::from(self.taps == 1)..SIDE - usize::from(self.taps < 3)
    }

    /// How far one of the six inputs lies from the corner of the tile's window.
    #[inline]
    pub(super) fn offset(self, input: usize) -> isize {
        (self.first_tap + self.stride * input) as isize - (self.stride * self.live().start) as isize
    }

    /// The kernel's tap in one of the three places.
    fn tap(self, place: usize) -> Option<usize> {
        let index = place.checked_sub(self.live().start).filter(|&index| index < self.taps)?;
        Some(self.first_tap + self.stride * index)
    }
}

impl Phases {
    /// The components along one axis.
    #[inline]
    fn per_axis(self) -> usize {
        self.size.div_ceil(3).max(self.stride)
    }

    #[inline]
    pub(super) fn count(self) -> usize {
        self.per_axis().pow(2)
    }

    /// The rows and columns of a phase. In this order, those that share a position are neighbours.
    #[inline]
    pub(super) fn components(self, phase: usize) -> [Polyphase; 2] {
        let (Self { size, stride }, last) = (self, self.per_axis() - 1);
        let indices = match phase.checked_sub(last) {
            None => [phase, last],
            Some(at) if at < last * last => [at / last, at % last],
            Some(at) => [last, at - last * last],
        };
        indices.map(|index| {
            let first_tap = if index < stride { index } else { 3 * index };
            Polyphase { first_tap, taps: (size - first_tap).div_ceil(stride).min(3), stride }
        })
    }

    /// The phases in an order that ends with one that has every live position.
    pub(super) fn widest_last(self) -> SmallVec<[usize; 9]> {
        let (last, wide) = (self.count() - 1, self.count() - self.per_axis());
        [last].into_iter().chain(wide..last).chain(0..wide).collect()
    }

    /// The kernel's tap in each of the nine places of a phase.
    pub(super) fn taps(self, phase: usize) -> [Option<usize>; 9] {
        let [rows, columns] = self.components(phase);
        std::array::from_fn(|at| Some(rows.tap(at / 3)? * self.size + columns.tap(at % 3)?))
    }

    /// The live positions of a phase, in row-major order.
    pub(super) fn positions(self, phase: usize) -> Positions {
        let [rows, columns] = self.components(phase);
        rows.live().flat_map(|y| columns.live().map(move |x| (y * SIDE + x) as u8)).collect()
    }

    /// All positions, grouped by the phases in which they are live. The most phases come first.
    pub(super) fn groups(self) -> Vec<Group> {
        let mut phases = [const { 0..0 }; POSITIONS];
        for phase in 0..self.count() {
            for position in self.positions(phase) {
                let live = &mut phases[usize::from(position)];
                *live = phase - live.len()..phase + 1;
            }
        }
        let mut groups: Vec<Group> = Vec::new();
        for (position, live) in (0..).zip(phases) {
            match groups.iter_mut().find(|(other, _)| *other == live) {
                Some((_, positions)) => positions.push(position),
                None => {
                    let at = groups.partition_point(|(other, _)| other.len() >= live.len());
                    groups.insert(at, (live, Positions::from_slice(&[position])));
                }
            }
        }
        groups
    }

    /// The multiplications of one tile, for each pair of channels.
    pub(super) fn products(self) -> usize {
        (self.size + (super::TILE - 1) * self.per_axis()).pow(2)
    }
}

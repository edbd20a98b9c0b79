//! A convolution with stride 2, as the sum of four with stride 1.
//!
//! Each phase reads every other row and column, through every other tap. Where it has fewer than
//! three taps, some transformed weights are zero, and those positions are left out. A 3×3 filter so
//! takes 81 multiplications for each tile, where direct takes 144.

use std::ops::Range;

use smallvec::SmallVec;

use super::{POSITIONS, SIDE};

pub(super) type Positions = SmallVec<[u8; POSITIONS]>;
/// Some phases, and the positions that are live in just those.
pub(super) type Group = (Range<usize>, Positions);

/// The side of a square kernel and its stride: 3 and 1, or 3 to 6 and 2.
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
    pub(super) fn count(self) -> usize {
        self.stride * self.stride
    }

    /// The rows and columns of a phase. In this order, those that share a position are neighbours.
    #[inline]
    pub(super) fn components(self, phase: usize) -> [Polyphase; 2] {
        let firsts =
            if self.stride == 1 { [0, 0] } else { [[0, 1], [0, 0], [1, 0], [1, 1]][phase] };
        let component = |first_tap: usize| {
            let taps =
                if self.stride == 1 { self.size } else { (self.size - first_tap).div_ceil(2) };
            Polyphase { first_tap, taps, stride: self.stride }
        };
        [component(firsts[0]), component(firsts[1])]
    }

    /// The phases in an order that ends with the one that has every live position.
    pub(super) fn widest_last(self) -> &'static [usize] {
        if self.stride == 1 { &[0] } else { &[3, 2, 0, 1] }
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
                None => groups.push((live, Positions::from_slice(&[position]))),
            }
        }
        groups.sort_by_key(|(live, _)| std::cmp::Reverse(live.len()));
        groups
    }

    /// The multiplications of one tile, for each pair of channels.
    pub(super) fn products(self) -> usize {
        (self.size + (super::TILE - 1) * self.stride).pow(2)
    }
}

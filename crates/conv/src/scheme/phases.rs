//! A convolution with stride 2 or a large kernel, as the sum of several 3×3 ones with stride 1.
//!
//! Each such *phase* takes up to three taps of each axis, a stride apart. Where it has fewer, some
//! transformed weights are zero. Those positions are left out, and the others are called *live*.
//! For each tile, a 3×3 filter with stride 2 then takes 81 multiplications in place of 144, and a
//! 5×5 filter with stride 1 takes 121 in place of 400.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{POSITIONS, SIDE, TILE};

/// Some of the 36 positions, by their row-major indices.
pub(crate) type Positions = SmallVec<[u8; POSITIONS]>;

/// The positions that are live in just some phases.
#[derive(Debug)]
pub(crate) struct PositionGroup {
    pub(crate) phases: Range<usize>,
    pub(crate) positions: Positions,
}

/// A polyphase component: the taps that one phase takes along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Polyphase {
    pub(super) first_tap: usize,
    /// The number of taps: one, two or three.
    pub(super) taps: usize,
    pub(super) stride: usize,
}

impl Polyphase {
    /// The positions whose weights are not zero, which are also the inputs that they need. A lone
    /// tap stands in the middle of the three places, where it spares both ends.
    #[inline]
    pub(crate) fn live(self) -> Range<usize> {
        match self.taps {
            1 => 1..SIDE - 1,
            2 => 0..SIDE - 1,
            3 => 0..SIDE,
            taps => unreachable!("no component has {taps} taps"),
        }
    }

    /// How far one of the six inputs lies from the corner of the tile's window.
    #[inline]
    pub(crate) fn offset(self, input: usize) -> isize {
        let empty_places = self.live().start;
        (self.first_tap + self.stride * input) as isize - (self.stride * empty_places) as isize
    }

    /// The kernel's tap in one of the three places, if that has one.
    pub(crate) fn tap(self, place: usize) -> Option<usize> {
        let index = place.checked_sub(self.live().start)?;
        (index < self.taps).then_some(self.first_tap + self.stride * index)
    }
}

/// The phases of a square kernel: one of side 3 to 9 with stride 1, or of side 3 to 7 with stride
/// 2. Along an axis, only the last component has fewer taps than the first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phases {
    pub(crate) size: usize,
    pub(crate) stride: usize,
}

impl Phases {
    /// The number of components along one axis.
    #[inline]
    fn per_axis(self) -> usize {
        self.size.div_ceil(3).max(self.stride)
    }

    /// The number of phases.
    #[inline]
    pub(crate) fn count(self) -> usize {
        self.per_axis().pow(2)
    }

    /// Component `index` along either axis.
    #[inline]
    fn component(self, index: usize) -> Polyphase {
        let Self { size, stride } = self;
        let first_tap = if index < stride { index } else { 3 * index };
        Polyphase { first_tap, taps: (size - first_tap).div_ceil(stride).min(3), stride }
    }

    /// A phase's components along the rows and along the columns.
    ///
    /// Phases are numbered so that those in which a position is live are neighbours. First come
    /// those with the last, short component along the columns alone; then those with no short
    /// component; and then those with the short one along the rows.
    #[inline]
    pub(crate) fn components(self, phase: usize) -> [Polyphase; 2] {
        let last = self.per_axis() - 1;
        let [row, column] = if phase < last {
            [phase, last]
        } else if phase - last < last * last {
            [(phase - last) / last, (phase - last) % last]
        } else {
            [last, phase - last - last * last]
        };
        [self.component(row), self.component(column)]
    }

    /// The phases in an order that ends with one that has every live position.
    pub(crate) fn widest_last(self) -> SmallVec<[usize; 9]> {
        let last = self.count() - 1;
        let first_with_short_rows = self.count() - self.per_axis();
        [last]
            .into_iter()
            .chain(first_with_short_rows..last)
            .chain(0..first_with_short_rows)
            .collect()
    }

    /// The kernel's tap in each of the nine places of a phase.
    pub(crate) fn taps(self, phase: usize) -> [Option<usize>; 9] {
        let [rows, columns] = self.components(phase);
        std::array::from_fn(|place| {
            let row = rows.tap(place / 3)?;
            let column = columns.tap(place % 3)?;
            Some(row * self.size + column)
        })
    }

    /// The live positions of a phase, in row-major order.
    pub(crate) fn positions(self, phase: usize) -> Positions {
        let [rows, columns] = self.components(phase);
        let mut positions = Positions::new();
        for row in rows.live() {
            positions.extend(columns.live().map(|column| (row * SIDE + column) as u8));
        }
        positions
    }

    /// All positions, grouped by the phases in which they are live. The most phases come first.
    pub(crate) fn position_groups(self) -> Vec<PositionGroup> {
        let mut live_phases = [const { 0..0 }; POSITIONS];
        for phase in 0..self.count() {
            for position in self.positions(phase) {
                let phases = &mut live_phases[usize::from(position)];
                // The position's earlier phases, if it has any, lie just before this one.
                *phases = phase - phases.len()..phase + 1;
            }
        }

        let mut groups: Vec<PositionGroup> = Vec::new();
        for (position, phases) in (0..).zip(live_phases) {
            match groups.iter_mut().find(|group| group.phases == phases) {
                Some(group) => group.positions.push(position),
                None => groups.push(PositionGroup { phases, positions: smallvec![position] }),
            }
        }
        groups.sort_by_key(|group| Reverse(group.phases.len()));
        groups
    }

    /// The multiplications of one tile, for each pair of channels.
    pub(crate) fn products(self) -> usize {
        // Along an axis, a component of `n` taps has `n + TILE - 1` live positions.
        let live_per_axis = self.size + (TILE - 1) * self.per_axis();
        live_per_axis.pow(2)
    }
}

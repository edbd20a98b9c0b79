//! A narrow right operand, laid out for one dot-product unit.

use bandwise_simd::dot::{Lane, TILE, TileUnit, Unit};
use bandwise_simd::{Isa, LANES};
use bandwise_storage::{Buffer, ElementType};
use bandwise_view::{DynView, element_count};

use super::left::{to_bf16, to_wide_bf16};
use crate::error::{Error, require};

/// `[panel][run][step][column of 16][depth of a step]`. A run is filled up with zeros, to whole steps
/// and to whole tiles.
#[derive(Debug)]
pub struct Panels {
    pub(super) isa: Isa,
    pub(super) unit: Unit,
    /// With the steps of a tile.
    pub(super) tiles: Option<(TileUnit, usize)>,
    data: Buffer<u8>,
    pub(super) columns: usize,
    pub(super) runs: usize,
    pub(super) run_steps: usize,
    pub(super) run_len: usize,
    /// For each column of bytes, the sum of `weight - zero`, and the zero point of the signed weights.
    pub(super) sums: Vec<i32>,
    pub(super) zeros: Vec<i32>,
    /// A panel of ones, unless all the zero points are 0.
    pub(super) ones: Option<Buffer<u8>>,
}

impl Panels {
    /// Packs `[columns, ..]` weights of `u8` or `i8`, or of `f32` to be rounded to `bf16`. Their
    /// depth is their other axes in row-major order, cut into runs of `run_len`. Bytes have a zero
    /// point for each column. `is_depthwise` says that each column will have words of its own.
    ///
    /// # Errors
    /// If the type or the lengths do not suit, a sum could overflow `i32`, or there is no memory.
    pub fn new(
        isa: Isa,
        weights: &DynView<'_>,
        run_len: usize,
        zeros: &[i32],
        is_depthwise: bool,
    ) -> Result<Self, Error> {
        let (of, shape, strides) =
            (weights.element_type(), weights.shape(), weights.layout().strides());
        let is_float = of == ElementType::F32;
        require!(
            is_float || matches!(of, ElementType::U8 | ElementType::I8),
            "weights of {of} are not bytes"
        );
        let depth = element_count(shape.get(1..).unwrap_or_default()).unwrap_or(usize::MAX);
        let fits =
            !shape.is_empty() && run_len != 0 && depth.is_multiple_of(run_len) && depth <= 1 << 30;
        require!(fits, "weights {shape:?} are not columns of runs of {run_len}, at most 2^30 deep");
        let (columns, range) = (shape[0], if of == ElementType::U8 { 0..=255 } else { -128..=127 });
        let are_zeros = zeros.len() == columns && zeros.iter().all(|zero| range.contains(zero));
        require!(is_float || are_zeros, "each of {columns} columns needs a zero point of {of}");

        let unit = if is_float { Unit::of_bf16(isa) } else { Unit::of_bytes(isa) };
        let (lane, runs) = (unit.lane(), depth / run_len);
        let swap = usize::from(lane == Lane::WideBf16);
        let steps = run_len.div_ceil(lane.group()).next_multiple_of(1 + swap);
        let tiles = (!is_float && !is_depthwise).then(|| TileUnit::of(isa)).flatten();
        let tiles = tiles.map(|unit| (unit, steps.div_ceil(steps.div_ceil(TILE))));
        let run_steps = tiles.map_or(steps, |(_, tile)| steps.next_multiple_of(tile));
        let panel_bytes = runs * run_steps * lane.step_bytes();
        let mut data = Buffer::zeroed(columns.div_ceil(LANES).saturating_mul(panel_bytes))?;
        let mut offsets = vec![0isize; usize::from(columns != 0)];
        for (&len, &stride) in shape.iter().zip(strides).skip(1) {
            let along = |&outer: &isize| (0..len as isize).map(move |at| outer + at * stride);
            offsets = offsets.iter().flat_map(along).collect();
        }
        let (first, across) = (weights.first().cast_const(), strides[0]);
        let flip = if of == ElementType::U8 { 0x80 } else { 0 };
        // SAFETY: each is given the offset of an element of the view, which has that type.
        let (float, byte) =
            unsafe { (|at| *first.cast::<f32>().offset(at), |at| [*first.offset(at) ^ flip]) };
        let source = Walk { offsets: &offsets, run_len, run_steps, swap, columns, across };
        match lane {
            Lane::Bf16 => source.pack::<2, 2>(&mut data, |at| to_bf16(float(at)).to_ne_bytes()),
            Lane::WideBf16 => {
                source.pack::<1, 4>(&mut data, |at| to_wide_bf16(float(at)).to_ne_bytes())
            }
            Lane::I16 => source.pack::<2, 1>(&mut data, byte),
            Lane::U8 | Lane::I8 => source.pack::<4, 1>(&mut data, byte),
        }
        let (sums, mut zeros) =
            (Vec::new(), Vec::from_iter(zeros.iter().map(|zero| zero - i32::from(flip))));
        zeros.resize(zeros.len().next_multiple_of(LANES), 0);
        let mut panels = Self {
            isa,
            unit,
            tiles,
            data,
            columns,
            runs,
            run_steps,
            run_len,
            sums,
            zeros,
            ones: None,
        };
        if panels.zeros.iter().any(|&zero| zero != 0) {
            let (mut ones, source) =
                (Buffer::zeroed(panel_bytes)?, Walk { columns: LANES, across: 0, ..source });
            match lane.group() {
                2 => source.pack::<2, 1>(&mut ones, |_| [1]),
                _ => source.pack::<4, 1>(&mut ones, |_| [1]),
            }
            panels.ones = Some(ones);
        }
        if !is_float {
            panels.add_up(depth)?;
        }
        Ok(panels)
    }

    /// Sums each column, and checks that no left operand can take it out of `i32`.
    fn add_up(&mut self, depth: usize) -> Result<(), Error> {
        let (lane, mut sums) = (self.unit.lane(), Vec::with_capacity(self.columns));
        let padding = (self.runs * self.run_steps * lane.group() - depth) as i64;
        for first in (0..self.columns).step_by(LANES) {
            let panel = &self.from(first)[..self.panel_bytes()];
            let mut totals = [0i64; 4 * LANES];
            for steps in panel.chunks(lane.step_bytes() << 8) {
                let mut short = [0i16; 4 * LANES];
                for step in steps.chunks_exact(lane.step_bytes()) {
                    short
                        .iter_mut()
                        .zip(step)
                        .for_each(|(sum, &byte)| *sum += i16::from(byte as i8));
                }
                totals.iter_mut().zip(short).for_each(|(total, sum)| *total += i64::from(sum));
            }
            for (at, totals) in totals.chunks(lane.group()).take(LANES).enumerate() {
                let zero = i64::from(self.zeros[first + at]);
                sums.push((totals.iter().sum::<i64>() - zero * depth as i64) as i32);
                if depth > Self::SAFE_DEPTH && first + at < self.columns {
                    let own = panel.chunks(lane.group()).skip(at).step_by(LANES).flatten();
                    let size = own.map(|&byte| (i64::from(byte as i8) - zero).abs()).sum::<i64>();
                    let fits = 255 * (size - padding * zero.abs()) <= i32::MAX.into();
                    require!(
                        fits,
                        "a sum of {depth} products with these weights could overflow i32"
                    );
                }
            }
        }
        self.sums = sums;
        Ok(())
    }

    /// No sum of this many products of bytes overflows, whatever the zero points.
    pub const SAFE_DEPTH: usize = i32::MAX as usize / (255 * 255);

    pub fn isa(&self) -> Isa {
        self.isa
    }

    #[inline]
    pub fn lane(&self) -> Lane {
        self.unit.lane()
    }

    /// Whether the words of a depthwise product can be made on the way.
    #[inline]
    pub fn can_slide(&self) -> bool {
        (self.runs, self.run_len, self.run_steps) == (3, 3, 1) && self.unit.slider().is_some()
    }

    pub fn has_tiles(&self) -> bool {
        self.tiles.is_some()
    }

    /// `[depth, columns]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.runs * self.run_len, self.columns]
    }

    #[inline]
    pub(super) fn panel_bytes(&self) -> usize {
        self.runs * self.run_steps * self.lane().step_bytes()
    }

    /// The panels from the one that holds this column on.
    #[inline]
    pub(super) fn from(&self, column: usize) -> &[u8] {
        &self.data[column / LANES * self.panel_bytes()..]
    }
}

/// The offsets of weights: one for each depth, plus `across` for each column.
#[derive(Clone, Copy)]
struct Walk<'a> {
    offsets: &'a [isize],
    run_len: usize,
    run_steps: usize,
    /// 1 if the steps of each pair change places.
    swap: usize,
    columns: usize,
    across: isize,
}

impl Walk<'_> {
    fn pack<const GROUP: usize, const SIZE: usize>(
        self,
        data: &mut [u8],
        read: impl Fn(isize) -> [u8; SIZE],
    ) {
        let groups = data.as_chunks_mut::<SIZE>().0.as_chunks_mut::<GROUP>().0;
        let mut runs = groups.as_chunks_mut::<LANES>().0.chunks_mut(self.run_steps);
        for first in (0..self.columns).step_by(LANES) {
            let (lanes, corner) = (LANES.min(self.columns - first), first as isize * self.across);
            for (run, steps) in self.offsets.chunks(self.run_len).zip(&mut runs) {
                for (at, offsets) in run.chunks(GROUP).enumerate() {
                    let step = &mut steps[at ^ self.swap];
                    match <&[isize; GROUP]>::try_from(offsets) {
                        // Its constant bounds let this be a few shuffles.
                        Ok(offsets) if lanes == LANES && self.across == 1 => {
                            *step = std::array::from_fn(|lane| {
                                offsets.map(|at| read(corner + at + lane as isize))
                            });
                        }
                        _ => {
                            for (lane, group) in (0..).zip(&mut step[..lanes]) {
                                for (weight, at) in group.iter_mut().zip(offsets) {
                                    *weight = read(corner + at + lane * self.across);
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

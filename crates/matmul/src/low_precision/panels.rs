//! A low-precision right operand, laid out for one dot-product unit.

use std::ops::RangeInclusive;

use bandwise_simd::dot::{Lane, TILE, TileUnit, Unit};
use bandwise_simd::{Isa, LANES};
use bandwise_storage::{Buffer, ElementType};
use bandwise_view::{DynView, element_count};

use super::outliers::{Grouping, Outliers};
use super::packing::{Packer, depth_offsets, read_column};
use super::{SIGN_BIT, WORD_BYTES};
use crate::error::{Error, require};

/// The greatest depth of any weights.
const MAX_DEPTH: usize = 1 << 30;
/// The greatest distance between an int8 value and its zero point.
const MAX_CENTRED: usize = 255;
/// The most bytes of the right operand in one step.
const MAX_STEP_BYTES: usize = WORD_BYTES * LANES;
/// The number of `i8` values whose sum always fits an `i16`.
const I16_SUM_LEN: usize = 256;

/// Which left values each column of weights is multiplied by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connectivity {
    /// All columns read the same values, as in a matrix product.
    Dense,
    /// All columns read the same values, and the panels keep every weight in the lane of the
    /// instruction set's [`Unit`]. Several such panels can share a staged operand, and other
    /// kernels can [read their weights](Panels::panel_of).
    DenseUnsplit,
    /// Each column reads values of its own, as in a depthwise convolution.
    Depthwise,
}

/// Constant int8 or `bf16` weights, packed for one instruction set.
///
/// The layout is `[panel][run][step][column of 16][weight within the step]`. Each run is padded
/// with zeros to whole steps, and to whole AMX tiles. Int8 weights are stored signed.
///
/// On AVX2 without VNNI, dense int8 weights are *split* if that is faster: into panels for
/// [short sums](bandwise_simd::dot::short_sums), and a list of outliers.
#[derive(Debug)]
pub struct Panels {
    pub(super) isa: Isa,
    /// The dot product that the weights are laid out for, unless they are split.
    pub(super) unit: Unit,
    lane: Lane,
    /// The weights that the panels lack, if they are split.
    pub(super) outliers: Option<Outliers>,
    pub(super) amx: Option<AmxLayout>,
    data: Buffer<u8>,
    pub(super) columns: usize,
    /// The runs of each column.
    pub(super) runs: usize,
    /// The weights of one column in a run, without its padding.
    run_len: usize,
    /// The steps of a run, with its padding.
    pub(super) run_steps: usize,
    /// For each int8 column, the sum of `weight - zero_point`. It is empty for `bf16`.
    pub(super) column_sums: Vec<i32>,
    /// For each int8 column, the zero point of its signed weights, padded to whole panels.
    pub(super) zero_points: Vec<i32>,
    /// A panel of ones, unless all the zero points are 0.
    pub(super) ones: Option<Buffer<u8>>,
}

/// How AMX multiplies some panels.
#[derive(Clone, Copy, Debug)]
pub(super) struct AmxLayout {
    pub(super) unit: TileUnit,
    /// The depth of one tile, in steps.
    pub(super) tile_steps: usize,
}

impl AmxLayout {
    /// Cuts a run of `steps` steps into the fewest tiles of one depth, if `isa` has AMX.
    fn new(isa: Isa, steps: usize) -> Option<Self> {
        let unit = TileUnit::of(isa)?;
        let tiles = steps.div_ceil(TILE);
        Some(Self { unit, tile_steps: steps.div_ceil(tiles) })
    }
}

/// A few neighbouring panels, which are multiplied together.
#[derive(Clone, Copy)]
pub(super) struct PanelGroup<'a> {
    /// The weights whose layout the panels have.
    pub(super) panels: &'a Panels,
    /// The bytes from the first panel on, with any panels that follow the group.
    pub(super) data: &'a [u8],
    /// The group's first column, counted from the first of its block.
    pub(super) first_column: usize,
    /// The columns whose sums are wanted. The others pad the last panel.
    pub(super) columns: usize,
    /// The value that each column's sums start from. Its length is the width of the group.
    pub(super) starts: &'a [i32],
}

impl Panels {
    /// The greatest depth at which no int8 sum overflows, whatever the weights and zero points.
    pub const SAFE_DEPTH: usize = i32::MAX as usize / (MAX_CENTRED * MAX_CENTRED);

    /// Packs `[columns, ..]` weights of `u8` or `i8`, or of `f32` to be rounded to `bf16`.
    ///
    /// The depth is all the other axes in row-major order, and is cut into runs of `run_len`. Int8
    /// weights have a zero point for each column. For `f32` weights, any zero points must be 0.
    ///
    /// # Errors
    /// If the type, the lengths or the zero points do not suit, a sum could overflow `i32`, or
    /// there is no memory.
    pub fn new(
        isa: Isa,
        weights: &DynView<'_>,
        run_len: usize,
        zero_points: &[i32],
        connectivity: Connectivity,
    ) -> Result<Self, Error> {
        let [depth, columns] = check_weights(weights, run_len, zero_points)?;
        let is_int8 = weights.element_type() != ElementType::F32;
        let unit = if is_int8 { Unit::of_int8(isa) } else { Unit::of_bf16(isa) };
        let depth_offsets = depth_offsets(weights);

        let mut grouping = None;
        if connectivity == Connectivity::Dense
            && let Some(short_sums) = unit.short_sums()
        {
            // SAFETY: only a unit for int8 has short sums, and `choose` reads no other columns.
            let read = |column| unsafe { read_column(weights, column, &depth_offsets) };
            grouping = Grouping::choose(short_sums, [depth, columns], run_len, read);
        }
        let lane = if grouping.is_some() { Lane::U8 } else { unit.lane() };

        let mut run_steps = run_len.div_ceil(lane.group());
        if let Some(grouping) = grouping {
            run_steps = run_steps.next_multiple_of(grouping.steps as usize);
        }
        if lane == Lane::WideBf16 {
            // Its steps come in pairs.
            run_steps = run_steps.next_multiple_of(2);
        }
        let may_use_amx = is_int8 && connectivity != Connectivity::Depthwise;
        let amx = if may_use_amx { AmxLayout::new(isa, run_steps) } else { None };
        if let Some(amx) = amx {
            run_steps = run_steps.next_multiple_of(amx.tile_steps);
        }

        let runs = depth / run_len;
        let panel_bytes = runs * run_steps * lane.step_bytes();
        let mut data = Buffer::zeroed(columns.div_ceil(LANES).saturating_mul(panel_bytes))?;
        let packer = Packer {
            lane,
            columns,
            column_stride: weights.layout().strides()[0],
            depth_offsets: &depth_offsets,
            run_len,
            run_steps,
        };
        // SAFETY: the packer describes these weights, and the lane was chosen for their type.
        unsafe { packer.pack_weights(weights, &mut data) };

        let zero_points = signed_zero_points(weights.element_type(), zero_points);
        let mut ones = None;
        if zero_points.iter().any(|&zero_point| zero_point != 0) {
            let mut panel = Buffer::zeroed(panel_bytes)?;
            packer.pack_ones(&mut panel);
            ones = Some(panel);
        }

        let mut panels = Self {
            isa,
            unit,
            lane,
            outliers: None,
            amx,
            data,
            columns,
            runs,
            run_len,
            run_steps,
            column_sums: Vec::new(),
            zero_points,
            ones,
        };
        if is_int8 {
            panels.check_no_sum_overflows()?;
            panels.column_sums = panels.sum_columns();
        }
        if let Some(grouping) = grouping {
            panels.outliers = Some(Outliers::extract(grouping, &mut panels.data, panel_bytes));
        }
        Ok(panels)
    }

    /// The instruction set that the weights were packed for.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// The form in which a left operand must be staged.
    #[inline]
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// The multiply-adds that take the time of one in `f32`.
    pub fn speedup(&self) -> f64 {
        let unsplit = self.unit.lane().group() as f64;
        match &self.outliers {
            Some(outliers) => unsplit / outliers.grouping.cost,
            None => unsplit,
        }
    }

    /// For each int8 column, the zero point of its signed weights, padded to whole panels.
    #[inline]
    pub fn zero_points(&self) -> &[i32] {
        &self.zero_points
    }

    /// For each int8 column, the sum of `weight - zero_point`, padded to whole panels.
    #[inline]
    pub fn column_sums(&self) -> &[i32] {
        &self.column_sums
    }

    /// Whether a depthwise product can take [`Words::Sliding`](super::Words::Sliding). That needs
    /// a 3×3 window, and a CPU that can make the words in its registers.
    #[inline]
    pub fn can_slide(&self) -> bool {
        let is_3x3 = self.runs == 3 && self.run_len == 3;
        is_3x3 && self.run_steps == 1 && self.unit.slider().is_some()
    }

    /// Whether a depthwise product can take [`Words::TapPairs`](super::Words::TapPairs). That needs
    /// all taps in one run, and a CPU that can make the words in its registers.
    #[inline]
    pub fn pairs_taps(&self) -> bool {
        self.runs <= 1 && self.unit.tap_pairs().is_some()
    }

    /// Whether AMX tiles multiply these weights, in blocks that have enough rows.
    pub fn has_tiles(&self) -> bool {
        self.amx.is_some()
    }

    /// The shape of the weights as a matrix: `[depth, columns]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.depth(), self.columns]
    }

    pub(super) fn depth(&self) -> usize {
        self.runs * self.run_len
    }

    /// The bytes of one panel.
    #[inline]
    pub(super) fn panel_bytes(&self) -> usize {
        self.runs * self.run_steps * self.lane().step_bytes()
    }

    /// The bytes of the panel that holds `column`, and of all panels after it.
    #[inline]
    pub(super) fn data_from(&self, column: usize) -> &[u8] {
        &self.data[column / LANES * self.panel_bytes()..]
    }

    /// The bytes of the panel that holds `column`. Split panels have zeros for their outliers.
    ///
    /// # Panics
    /// If no panel holds the column.
    #[inline]
    pub fn panel_of(&self, column: usize) -> &[u8] {
        &self.data_from(column)[..self.panel_bytes()]
    }

    /// Returns the sum of `weight - zero_point` for each int8 column, padded to whole panels.
    fn sum_columns(&self) -> Vec<i32> {
        let lane = self.lane();
        let depth = self.depth() as i64;
        let mut column_sums = Vec::with_capacity(self.columns.next_multiple_of(LANES));
        for first_column in (0..self.columns).step_by(LANES) {
            let totals = sum_steps(self.panel_of(first_column), lane.step_bytes());
            let zero_points = &self.zero_points[first_column..first_column + LANES];
            for (group, &zero_point) in totals.chunks(lane.group()).zip(zero_points) {
                let total: i64 = group.iter().sum();
                column_sums.push((total - i64::from(zero_point) * depth) as i32);
            }
        }
        column_sums
    }

    /// Checks that no left operand can take the sum of an int8 column out of `i32`.
    fn check_no_sum_overflows(&self) -> Result<(), Error> {
        let depth = self.depth();
        if depth <= Self::SAFE_DEPTH {
            return Ok(());
        }

        let group_len = self.lane().group();
        let padding = (self.runs * self.run_steps * group_len - depth) as i64;
        for column in 0..self.columns {
            let zero_point = i64::from(self.zero_points[column]);
            let groups = self.panel_of(column).chunks(group_len);
            let weights = groups.skip(column % LANES).step_by(LANES).flatten();
            let padded_magnitude: i64 =
                weights.map(|&weight| (i64::from(weight as i8) - zero_point).abs()).sum();
            // The zeros of the padding were counted as weights.
            let magnitude = padded_magnitude - padding * zero_point.abs();
            require!(
                MAX_CENTRED as i64 * magnitude <= i64::from(i32::MAX),
                "a sum of {depth} products with these weights could overflow i32"
            );
        }
        Ok(())
    }
}

/// The values of an int8 type: `i8`, or else `u8`.
pub(super) fn int8_range(element_type: ElementType) -> RangeInclusive<i32> {
    if element_type == ElementType::I8 { -128..=127 } else { 0..=255 }
}

/// Checks the arguments of [`Panels::new`], and returns the shape `[depth, columns]`.
fn check_weights(
    weights: &DynView<'_>,
    run_len: usize,
    zero_points: &[i32],
) -> Result<[usize; 2], Error> {
    let element_type = weights.element_type();
    let is_int8 = matches!(element_type, ElementType::U8 | ElementType::I8);
    require!(
        is_int8 || element_type == ElementType::F32,
        "weights of {element_type} are not bytes"
    );

    let shape = weights.shape();
    let Some([depth, columns]) = matrix_shape(shape, run_len) else {
        return Err(Error::Invalid(format!(
            "weights {shape:?} are not columns of runs of {run_len}, at most 2^30 deep"
        )));
    };

    if is_int8 {
        let range = int8_range(element_type);
        let are_in_range = zero_points.iter().all(|zero_point| range.contains(zero_point));
        require!(
            zero_points.len() == columns && are_in_range,
            "each of {columns} columns needs a zero point of {element_type}"
        );
    } else {
        let are_all_zero = zero_points.iter().all(|&zero_point| zero_point == 0);
        require!(are_all_zero, "weights of {element_type} cannot have a zero point other than 0");
    }
    Ok([depth, columns])
}

/// Returns `[depth, columns]` for weights of this shape, if the depth is whole runs and within its
/// limit.
fn matrix_shape(shape: &[usize], run_len: usize) -> Option<[usize; 2]> {
    let (&columns, depth_axes) = shape.split_first()?;
    let depth = element_count(depth_axes).ok()?;
    let fits = run_len != 0 && depth.is_multiple_of(run_len) && depth <= MAX_DEPTH;
    fits.then_some([depth, columns])
}

/// Returns the zero points that the weights have once they are signed, padded to whole panels.
fn signed_zero_points(element_type: ElementType, zero_points: &[i32]) -> Vec<i32> {
    let shift = if element_type == ElementType::U8 { i32::from(SIGN_BIT) } else { 0 };
    let mut signed: Vec<i32> = zero_points.iter().map(|zero_point| zero_point - shift).collect();
    signed.resize(signed.len().next_multiple_of(LANES), 0);
    signed
}

/// Adds up the steps of an int8 panel, to one total for each byte of a step.
///
/// It sums in `i16` for as long as that cannot overflow, which fits more lanes in a vector.
fn sum_steps(panel: &[u8], step_bytes: usize) -> [i64; MAX_STEP_BYTES] {
    let mut totals = [0i64; MAX_STEP_BYTES];
    for steps in panel.chunks(I16_SUM_LEN * step_bytes) {
        let mut partial_sums = [0i16; MAX_STEP_BYTES];
        for step in steps.chunks_exact(step_bytes) {
            for (sum, &weight) in partial_sums.iter_mut().zip(step) {
                *sum += i16::from(weight as i8);
            }
        }
        for (total, sum) in totals.iter_mut().zip(partial_sums) {
            *total += i64::from(sum);
        }
    }
    totals
}

//! Makes int8 weights safe for [short sums](bandwise_simd::dot::short_sums), by moving the few
//! that could overflow one to a sparse list.

use bandwise_simd::LANES;
use bandwise_simd::dot::Lane;
use bandwise_simd::dot::short_sums::{GroupSteps, MAX_GROUP_TOTAL, OutlierPair, ShortSums};

use super::WORD_BYTES;

/// The greatest depth that is split, with its padding. It bounds the transposed stripe.
const MAX_DEPTH: usize = 1 << 13;
/// The most columns from which the share of outliers is estimated.
const SAMPLED_COLUMNS: usize = 16;
/// The greatest share of outliers. Each takes three bytes.
const MAX_OUTLIER_SHARE: f64 = 1.0 / 16.0;

// The costs of the parts of a product, for each row. Their unit is a multiply-add of widened bytes.
/// The cost of a weight in a short sum, without the widening.
const SHORT_SUM_COST: f64 = 0.56;
/// The cost of widening a short sum.
const WIDENING_COST: f64 = 0.56;
/// The cost of an outlier.
const OUTLIER_COST: f64 = 2.9;
/// The cost of adding the outliers' products to one sum.
const MERGING_COST: f64 = 7.0;
/// The cost of transposing one left value.
const TRANSPOSING_COST: f64 = 4.0;

const STEP_BYTES: usize = Lane::U8.step_bytes();
/// The groups that lie side by side in a step: two for each column.
const STEP_GROUPS: usize = 2 * LANES;
/// The weights of the longest group.
const MAX_GROUP_LEN: usize = 2 * GroupSteps::Four as usize;

/// The length of groups that suits some weights, and what a product then costs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grouping {
    pub(super) unit: ShortSums,
    pub(super) steps: GroupSteps,
    /// The time of a product, as a share of its time with widened bytes.
    pub(super) cost: f64,
}

impl Grouping {
    /// Chooses the cheapest groups for weights of `[depth, columns]`, from a sample of the columns.
    /// There are none if widened bytes are cheaper. `read_column` gives a column's signed weights.
    pub(super) fn choose(
        unit: ShortSums,
        [depth, columns]: [usize; 2],
        run_len: usize,
        read_column: impl Fn(usize) -> Vec<i8>,
    ) -> Option<Self> {
        if depth == 0 || depth > MAX_DEPTH || columns == 0 {
            return None;
        }
        let sampled_columns = (0..columns).step_by(columns.div_ceil(SAMPLED_COLUMNS));
        let sample: Vec<Vec<i8>> = sampled_columns.map(read_column).collect();

        let widened_depth = depth / run_len * run_len.next_multiple_of(Lane::I16.group());
        let mut cheapest = None;
        let mut least_cost = 1.0;
        for steps in [GroupSteps::Two, GroupSteps::Four] {
            let group_depth = WORD_BYTES * steps as usize;
            let padded_depth = depth / run_len * run_len.next_multiple_of(group_depth);
            let runs = sample.iter().flat_map(|column| column.chunks(run_len));
            let outliers: usize = runs.map(|run| count_outliers(run, steps)).sum();
            let column_outliers = outliers as f64 / sample.len() as f64;
            if padded_depth > MAX_DEPTH || column_outliers > MAX_OUTLIER_SHARE * depth as f64 {
                break;
            }

            let groups = padded_depth / (2 * steps as usize);
            let dense = SHORT_SUM_COST * padded_depth as f64 + WIDENING_COST * groups as f64;
            let sparse = OUTLIER_COST * column_outliers
                + MERGING_COST
                + TRANSPOSING_COST * padded_depth as f64 / columns as f64;
            let cost = (dense + sparse) / widened_depth as f64;
            if cost < least_cost {
                least_cost = cost;
                cheapest = Some(Self { unit, steps, cost });
            }
        }
        cheapest
    }
}

/// The outliers in one run of a column.
fn count_outliers(run: &[i8], steps: GroupSteps) -> usize {
    let mut count = 0;
    for words in run.chunks(WORD_BYTES * steps as usize) {
        let mut groups = [[0; MAX_GROUP_LEN]; 2];
        for (index, &weight) in words.iter().enumerate() {
            let step = index / WORD_BYTES;
            let half = index % WORD_BYTES / 2;
            groups[half][2 * step + index % 2] = weight;
        }
        for group in &mut groups {
            while take_outlier(&mut group[..2 * steps as usize]).is_some() {
                count += 1;
            }
        }
    }
    count
}

/// If a group could overflow a short sum, zeroes the weight that adds most to that, and returns its
/// index and its value.
#[inline(always)]
fn take_outlier(group: &mut [i8]) -> Option<(usize, i8)> {
    let positive: i16 = group.iter().map(|&weight| i16::from(weight.max(0))).sum();
    let negative: i16 = group.iter().map(|&weight| i16::from(weight.min(0))).sum();
    let weights = group.iter().copied().enumerate();
    let (index, weight) = if positive > MAX_GROUP_TOTAL {
        weights.max_by_key(|&(_, weight)| weight)?
    } else if negative < -MAX_GROUP_TOTAL {
        weights.min_by_key(|&(_, weight)| weight)?
    } else {
        return None;
    };
    group[index] = 0;
    Some((index, weight))
}

/// The weights that were taken out of some panels, so that short sums of the rest are exact.
#[derive(Debug)]
pub(super) struct Outliers {
    pub(super) grouping: Grouping,
    /// The outliers, column by column. A weight of zero completes a column's last pair.
    pub(super) pairs: Vec<OutlierPair>,
    /// Column `c` has the pairs `bounds[c]..bounds[c + 1]`. The columns are whole panels.
    pub(super) bounds: Vec<usize>,
}

/// One weight of a column.
#[derive(Clone, Copy, Default)]
struct Outlier {
    depth: u16,
    weight: i8,
}

impl Outliers {
    /// Takes the outliers out of panels of [`Lane::U8`], whose runs are whole groups.
    pub(super) fn extract(grouping: Grouping, panels: &mut [u8], panel_bytes: usize) -> Self {
        let mut pairs = Vec::new();
        let mut bounds = vec![0];
        let mut columns: [Vec<Outlier>; LANES] = Default::default();
        for panel in panels.chunks_mut(panel_bytes) {
            let (steps, _) = panel.as_chunks_mut();
            match grouping.steps {
                GroupSteps::Two => extract_from_panel::<2>(steps, &mut columns),
                GroupSteps::Four => extract_from_panel::<4>(steps, &mut columns),
            }

            for column in &mut columns {
                column.resize(column.len().next_multiple_of(2), Outlier::default());
                pairs.extend(column.as_chunks().0.iter().map(|[first, second]| OutlierPair {
                    depths: [first.depth, second.depth],
                    weights: [first.weight, second.weight],
                }));
                bounds.push(pairs.len());
                column.clear();
            }
        }
        pairs.shrink_to_fit();
        Self { grouping, pairs, bounds }
    }
}

/// Moves the outliers of a panel, whose groups have `STEPS` steps, to the lists of their columns.
fn extract_from_panel<const STEPS: usize>(
    panel: &mut [[u8; STEP_BYTES]],
    columns: &mut [Vec<Outlier>; LANES],
) {
    for (index, steps) in panel.as_chunks_mut::<STEPS>().0.iter_mut().enumerate() {
        let mut remaining = unsafe_groups(steps);
        while remaining != 0 {
            let group = remaining.trailing_zeros() as usize;
            remaining &= remaining - 1;

            let mut weights = [[0; 2]; STEPS];
            for step in 0..STEPS {
                weights[step] = [steps[step][2 * group] as i8, steps[step][2 * group + 1] as i8];
            }
            while let Some((position, weight)) = take_outlier(weights.as_flattened_mut()) {
                let step = position / 2;
                let byte = 2 * group + position % 2;
                steps[step][byte] = 0;
                let depth = WORD_BYTES * (index * STEPS + step) + byte % WORD_BYTES;
                columns[byte / WORD_BYTES].push(Outlier { depth: depth as u16, weight });
            }
        }
    }
}

/// Returns a bit for each group of these steps, which is set if the group could overflow. The
/// optimiser makes vectors of these loops.
#[inline]
fn unsafe_groups<const STEPS: usize>(steps: &[[u8; STEP_BYTES]; STEPS]) -> u32 {
    let mut positive = [0i16; STEP_GROUPS];
    let mut negative = [0i16; STEP_GROUPS];
    for step in steps {
        let (pairs, _) = step.as_chunks::<2>();
        for group in 0..STEP_GROUPS {
            let pair = i16::from_le_bytes(pairs[group]);
            let first = (pair << 8) >> 8;
            let second = pair >> 8;
            positive[group] += first.max(0) + second.max(0);
            negative[group] += first.min(0) + second.min(0);
        }
    }

    let mut bits = 0;
    for group in 0..STEP_GROUPS {
        let could_overflow = positive[group].max(-negative[group]) > MAX_GROUP_TOTAL;
        bits |= u32::from(could_overflow) << group;
    }
    bits
}

//! Exact int8 products with AVX2's `vpmaddubsw`, for weights that are proved not to saturate it.
//!
//! The instruction multiplies 32 unsigned bytes by signed ones, and adds neighbouring products into
//! 16 bits. The results of a few steps are added in 16 bits too, as *short sums*, and only then
//! widened. That takes little more than half the multiplications of widened bytes.
//!
//! One short sum thus takes a *group* of weights: the same half of a column's word in each of those
//! steps. It is exact for all inputs if the group's positive weights add up to at most
//! [`MAX_GROUP_TOTAL`], and so do the magnitudes of its negative ones. The weights that break this
//! bound are *outliers*. They are zero in the panels, and their products are added afterwards.
//!
//! The outliers of each column lie at other depths, so their vectors run along the rows. They read
//! a transposed copy of a *stripe* of rows, in which each depth has an `i16` for each row. Up to
//! four rows are instead [streamed](ShortSums::stream), from a smaller copy.

#[cfg(target_arch = "x86_64")]
mod dense;
#[cfg(target_arch = "x86_64")]
mod sparse;
#[cfg(target_arch = "x86_64")]
mod streaming;

#[cfg(target_arch = "x86_64")]
use super::x86::Pairs256;

/// The most that the weights of one sign in a group may add up to, since 255 × 128 < 2¹⁵.
pub const MAX_GROUP_TOTAL: i16 = 128;
/// The most rows of a stripe.
pub const STRIPE_ROWS: usize = 48;
/// The most rows that can be [streamed](ShortSums::stream).
pub const MAX_STREAMED_ROWS: usize = 4;
/// The places from which weights are prefetched while rows are streamed.
pub const STREAMS: usize = 4;
/// The steps that are transposed together. Each run is read up to a multiple of this many.
pub const TRANSPOSED_STEPS: usize = 8;

/// The number of steps whose products are added in 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupSteps {
    /// Groups of four weights.
    Two = 2,
    /// Groups of eight weights.
    Four = 4,
}

/// Two outliers of one column.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutlierPair {
    /// The index of each outlier among its column's packed weights.
    pub depths: [u16; 2],
    /// The value of each outlier.
    pub weights: [i8; 2],
}

/// The values that the rows of a stripe have at one depth, in an order of the kernels' own.
pub type StripeDepth = [i16; STRIPE_ROWS];

/// Up to [`STRIPE_ROWS`] rows of unsigned bytes.
#[derive(Clone, Copy, Debug)]
pub struct Stripe<'a> {
    /// The address from which the rows are counted.
    pub left: *const u8,
    /// The offset in bytes of each row from `left`.
    pub row_offsets: &'a [usize],
    /// The offset in bytes of each run within a row.
    pub runs: &'a [usize],
    /// The steps of each run.
    pub run_steps: usize,
}

/// The values that streamed rows have at one depth: 16 bits for each row, from the lowest on.
pub type StreamedDepth = u64;

/// From 1 to [`MAX_STREAMED_ROWS`] rows of unsigned bytes, in two forms.
#[derive(Clone, Copy, Debug)]
pub struct StreamedRows<'a> {
    /// The number of rows.
    pub count: usize,
    /// One whole row after another.
    pub bytes: &'a [u8],
    /// The same values, depth by depth.
    pub transposed: &'a [StreamedDepth],
}

/// One panel of [`Lane::U8`](super::Lane::U8), and the outliers that were taken out of it.
#[derive(Clone, Copy, Debug)]
pub struct SplitPanel<'a> {
    /// The panel's first step.
    pub dense: *const u8,
    /// The outliers of this panel, and perhaps of others.
    pub pairs: &'a [OutlierPair],
    /// Column `c` has the pairs `bounds[c]..bounds[c + 1]`.
    pub bounds: &'a [usize],
    /// Where to prefetch while the panel is multiplied. The streams share one panel's bytes evenly.
    pub upcoming: [*const u8; STREAMS],
}

/// The `i32` sums of a stripe and one panel.
#[derive(Clone, Copy, Debug)]
pub struct PanelSums {
    /// The 16 sums of the first row.
    pub first: *mut i32,
    /// The sums from one row to the next.
    pub pitch: usize,
}

/// The kernels for short sums, from [`Unit::short_sums`](super::Unit::short_sums). Holding one
/// proves that the CPU has their instructions.
#[derive(Clone, Copy, Debug)]
pub struct ShortSums(());

#[allow(unused_variables, reason = "only x86-64 has the kernels")]
impl ShortSums {
    #[cfg(target_arch = "x86_64")]
    pub(super) fn new(_: Pairs256) -> Self {
        Self(())
    }

    /// Writes `starts` plus the products of a stripe and a panel of [`Lane::U8`](super::Lane::U8),
    /// and prefetches the panel that follows it.
    ///
    /// # Safety
    /// A run is whole groups. The stripe's runs, the panel and 16 starts are readable, and the sums
    /// of each row are writable.
    #[inline]
    pub unsafe fn multiply(
        self,
        stripe: Stripe<'_>,
        group_steps: GroupSteps,
        panel: *const u8,
        starts: *const i32,
        sums: PanelSums,
    ) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` proves AVX2, and the caller vouches for the rest.
        unsafe {
            match group_steps {
                GroupSteps::Two => dense::multiply::<2>(stripe, panel, starts, sums),
                GroupSteps::Four => dense::multiply::<4>(stripe, panel, starts, sums),
            }
        }
    }

    /// Writes `starts` plus the products of a few rows and a panel with its outliers.
    ///
    /// # Safety
    /// A row is whole groups, and has the depth of the panel and of every outlier. The panel and
    /// 16 starts are readable, and the sums of each row are aligned and writable.
    ///
    /// # Panics
    /// Unless there are from 1 to [`MAX_STREAMED_ROWS`] rows.
    #[inline]
    pub unsafe fn stream(
        self,
        rows: StreamedRows<'_>,
        group_steps: GroupSteps,
        panel: SplitPanel<'_>,
        starts: *const i32,
        sums: PanelSums,
    ) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` proves AVX2, and the caller vouches for the rest.
        unsafe {
            match (rows.count, group_steps) {
                (1, GroupSteps::Two) => streaming::multiply::<1, 2>(rows, panel, starts, sums),
                (1, GroupSteps::Four) => streaming::multiply::<1, 4>(rows, panel, starts, sums),
                (2, GroupSteps::Two) => streaming::multiply::<2, 2>(rows, panel, starts, sums),
                (2, GroupSteps::Four) => streaming::multiply::<2, 4>(rows, panel, starts, sums),
                (3, GroupSteps::Two) => streaming::multiply::<3, 2>(rows, panel, starts, sums),
                (3, GroupSteps::Four) => streaming::multiply::<3, 4>(rows, panel, starts, sums),
                (4, GroupSteps::Two) => streaming::multiply::<4, 2>(rows, panel, starts, sums),
                (4, GroupSteps::Four) => streaming::multiply::<4, 4>(rows, panel, starts, sums),
                (count, _) => panic!("{count} rows cannot be streamed"),
            }
        }
    }

    /// Transposes a stripe for [`add_outliers`](Self::add_outliers).
    ///
    /// # Safety
    /// Each run is readable up to a multiple of [`TRANSPOSED_STEPS`].
    ///
    /// # Panics
    /// If `transposed` lacks the depths of all steps, and of [`TRANSPOSED_STEPS`] more.
    #[inline]
    pub unsafe fn transpose(self, stripe: Stripe<'_>, transposed: &mut [StripeDepth]) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` proves AVX2, and the caller vouches for the rest.
        unsafe {
            sparse::transpose(stripe, transposed);
        }
    }

    /// Adds the products of a panel's outliers to the sums of `rows` rows. Column `c` has the pairs
    /// `bounds[c]..bounds[c + 1]`.
    ///
    /// # Safety
    /// `transposed` has the depth of every outlier, and the sums of each row are writable.
    #[inline]
    pub unsafe fn add_outliers(
        self,
        transposed: &[StripeDepth],
        rows: usize,
        pairs: &[OutlierPair],
        bounds: &[usize],
        sums: PanelSums,
    ) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` proves AVX2, and the caller vouches for the rest.
        unsafe {
            sparse::add_outliers(transposed, rows, pairs, bounds, sums);
        }
    }
}

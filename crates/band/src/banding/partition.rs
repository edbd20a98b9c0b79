//! The partition of one axis into bands, and the tree that joins them.

use std::fmt;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::ranges::even_cut;
use crate::error::{Result, require};

const NAME: &str = "partition";

/// The boundaries of some bands. Up to four bands need no allocation.
type Bounds = SmallVec<[usize; 5]>;

/// A cut of the rows `0..len` into consecutive bands, which are the leaves of a balanced tree.
///
/// "Rows" is the usual case; the axis can be any. There is always at least one band, and a band is
/// empty only when the whole axis is.
///
/// ```
/// use bandwise_band::Partition;
///
/// let partition = Partition::even(10, 3);
/// assert_eq!(partition.bands().collect::<Vec<_>>(), [0..4, 4..7, 7..10]);
/// assert_eq!(partition.to_string(), "(0..4 | (4..7 | 7..10))");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    /// The bands' boundaries: zero, and then the end of each band.
    bounds: Bounds,
}

impl Partition {
    /// The most bands that a partition holds.
    pub const MAX_BANDS: usize = 1 << 20;

    /// One band that holds every row.
    pub fn whole(len: usize) -> Self {
        Self { bounds: smallvec![0, len] }
    }

    /// Up to `bands` bands whose heights differ by at most one row.
    pub fn even(len: usize, bands: usize) -> Self {
        Self::aligned(len, bands, 1)
    }

    /// Up to `bands` bands, as even as they can be when each starts at a multiple of `multiple`.
    ///
    /// Zero counts as one, for either argument.
    pub fn aligned(len: usize, bands: usize, multiple: usize) -> Self {
        let multiple = multiple.max(1);
        let units = len.div_ceil(multiple);
        let bands = bands.min(units).clamp(1, Self::MAX_BANDS);
        let bound = |band: usize| even_cut(units, band, bands).saturating_mul(multiple).min(len);
        Self { bounds: (0..=bands).map(bound).collect() }
    }

    /// Bands of `height` rows, the last of which takes what is left.
    ///
    /// # Errors
    /// If `height` is zero or gives more than [`MAX_BANDS`](Self::MAX_BANDS) bands.
    pub fn with_height(len: usize, height: usize) -> Result<Self> {
        let max_bands = Self::MAX_BANDS;
        require!(
            height != 0 && len.div_ceil(height) <= max_bands,
            NAME,
            "a height of {height} does not cut {len} rows into at most {max_bands} bands"
        );
        Self::from_cuts(len, (height..len).step_by(height))
    }

    /// Bands that start at row 0 and at each of `cuts`.
    ///
    /// # Errors
    /// Unless the cuts increase, lie strictly between 0 and `len`, and give at most
    /// [`MAX_BANDS`](Self::MAX_BANDS) bands.
    pub fn from_cuts(len: usize, cuts: impl IntoIterator<Item = usize>) -> Result<Self> {
        let max_bands = Self::MAX_BANDS;
        let mut bounds: Bounds = smallvec![0];
        let mut previous = 0;
        for cut in cuts {
            let is_between = previous < cut && cut < len;
            require!(is_between, NAME, "the cut at {cut} must lie between {previous} and {len}");
            require!(bounds.len() < max_bands, NAME, "the cuts give more than {max_bands} bands");
            bounds.push(cut);
            previous = cut;
        }
        bounds.push(len);
        Ok(Self { bounds })
    }

    /// The same bands after upsampling: rows `a..b` become `a * factor..b * factor`.
    ///
    /// # Errors
    /// If `factor` is zero or the length overflows.
    pub fn upsampled(&self, factor: usize) -> Result<Self> {
        let len = self.rows().end;
        let fits = factor != 0 && len.checked_mul(factor).is_some();
        require!(fits, NAME, "{len} rows cannot be upsampled by {factor}");
        Ok(Self { bounds: self.bounds.iter().map(|bound| bound * factor).collect() })
    }

    /// All the rows.
    pub fn rows(&self) -> Range<usize> {
        self.tree().rows()
    }

    /// The bands, from the top down.
    pub fn bands(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone + '_ {
        self.bounds.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// The root of the tree.
    pub fn tree(&self) -> Tree<'_> {
        Tree { bounds: &self.bounds }
    }

    /// The rows of one band.
    pub(super) fn band(&self, index: usize) -> Range<usize> {
        self.bounds[index]..self.bounds[index + 1]
    }

    /// Checks that the partition is as long as `axis` of `shape`.
    pub(super) fn check_fits(&self, shape: &[usize], axis: usize) -> Result<()> {
        let len = self.rows().end;
        require!(
            shape.get(axis) == Some(&len),
            "walk",
            "a partition of {len} rows does not fit axis {axis} of shape {shape:?}"
        );
        Ok(())
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tree().fmt(formatter)
    }
}

/// A node of a [`Partition`]: one band, or two halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tree<'a> {
    /// The boundaries of the bands under this node.
    bounds: &'a [usize],
}

impl Tree<'_> {
    /// The rows of all the bands under this node.
    pub fn rows(self) -> Range<usize> {
        self.bounds[0]..self.bounds[self.bounds.len() - 1]
    }

    /// The upper and the lower subtree, or `None` at a leaf.
    pub fn halves(self) -> Option<(Self, Self)> {
        let band_count = self.bounds.len() - 1;
        if band_count < 2 {
            return None;
        }
        let middle = band_count / 2;
        let upper = Self { bounds: &self.bounds[..=middle] };
        let lower = Self { bounds: &self.bounds[middle..] };
        Some((upper, lower))
    }
}

impl fmt::Display for Tree<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.halves() {
            Some((upper, lower)) => write!(formatter, "({upper} | {lower})"),
            None => write!(formatter, "{:?}", self.rows()),
        }
    }
}

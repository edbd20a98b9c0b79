//! The partition of one axis into bands, and the tree that joins them.

use std::fmt;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::Result;
use crate::error::require;

const NAME: &str = "partition";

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
    /// Zero, then the end of each band.
    bounds: SmallVec<[usize; 5]>,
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
        let most = Self::MAX_BANDS;
        require!(
            height != 0 && len.div_ceil(height) <= most,
            NAME,
            "a height of {height} does not cut {len} rows into at most {most} bands"
        );
        Self::from_cuts(len, (height..len).step_by(height))
    }

    /// Bands that start at row 0 and at each of `cuts`.
    ///
    /// # Errors
    /// Unless the cuts increase, lie strictly between 0 and `len`, and give at most
    /// [`MAX_BANDS`](Self::MAX_BANDS) bands.
    pub fn from_cuts(len: usize, cuts: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (mut bounds, most) = (SmallVec::from_elem(0, 1), Self::MAX_BANDS);
        for cut in cuts {
            let previous = bounds[bounds.len() - 1];
            let is_between = previous < cut && cut < len;
            require!(is_between, NAME, "the cut at {cut} must lie between {previous} and {len}");
            require!(bounds.len() < most, NAME, "the cuts give more than {most} bands");
            bounds.push(cut);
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

    pub(crate) fn band(&self, index: usize) -> Range<usize> {
        self.bounds[index]..self.bounds[index + 1]
    }

    /// The root of the tree.
    pub fn tree(&self) -> Tree<'_> {
        Tree { bounds: &self.bounds }
    }
}

/// Where part `index` of `count` nearly equal parts of `len` starts. The longer parts are spread
/// out, so that runs of neighbouring parts are nearly equal too.
#[inline]
pub(crate) fn even_cut(len: usize, index: usize, count: usize) -> usize {
    len / count * index + ((len % count) as u64 * index as u64).div_ceil(count as u64) as usize
}

/// Part `index` of `count` nearly equal parts of `range`, cut at multiples of `unit`.
#[inline]
pub(crate) fn share(range: &Range<usize>, unit: usize, index: usize, count: usize) -> Range<usize> {
    if count == 1 {
        return range.clone();
    }
    let (first, units) = (range.start / unit, range.end.div_ceil(unit) - range.start / unit);
    let cut =
        |index| ((first + even_cut(units, index, count)) * unit).clamp(range.start, range.end);
    cut(index)..cut(index + 1)
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tree().fmt(f)
    }
}

/// A node of a [`Partition`]: one band, or two halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tree<'a> {
    bounds: &'a [usize],
}

impl Tree<'_> {
    /// The rows of all the bands under this node.
    pub fn rows(self) -> Range<usize> {
        self.bounds[0]..self.bounds[self.bounds.len() - 1]
    }

    /// The upper and the lower subtree, or `None` at a leaf.
    pub fn halves(self) -> Option<(Self, Self)> {
        let middle = (self.bounds.len() - 1) / 2;
        (middle > 0).then(|| {
            (Self { bounds: &self.bounds[..=middle] }, Self { bounds: &self.bounds[middle..] })
        })
    }
}

impl fmt::Display for Tree<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.halves() {
            Some((upper, lower)) => write!(f, "({upper} | {lower})"),
            None => write!(f, "{:?}", self.rows()),
        }
    }
}

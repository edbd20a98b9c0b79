//! Arithmetic on ranges of indices.

use std::ops::Range;

use smallvec::SmallVec;

/// A box in a tensor: a range for each axis.
pub(super) type Region = SmallVec<[Range<usize>; 5]>;

/// The region that holds all of a tensor of this shape.
#[inline]
pub(super) fn whole_region(shape: &[usize]) -> Region {
    let mut region = Region::new();
    for &len in shape {
        region.push(0..len);
    }
    region
}

/// The number of elements in a region.
pub(super) fn volume(region: &[Range<usize>]) -> f64 {
    region.iter().map(|range| range.len() as f64).product()
}

/// The smallest range that holds both ranges. An empty one adds nothing, wherever it lies.
pub(super) fn hull(one: Range<usize>, other: Range<usize>) -> Range<usize> {
    if one.is_empty() {
        other
    } else if other.is_empty() {
        one
    } else {
        one.start.min(other.start)..one.end.max(other.end)
    }
}

/// Where part `index` starts, if `len` is cut into `count` nearly equal parts.
///
/// The longer parts are spread out, so that runs of neighbouring parts are nearly equal too.
#[inline]
pub(super) fn even_cut(len: usize, index: usize, count: usize) -> usize {
    // This is `(len * index).div_ceil(count)`, taken apart so that the product cannot overflow.
    let remainder = (len % count) as u64;
    let extra = (remainder * index as u64).div_ceil(count as u64);
    len / count * index + extra as usize
}

/// Part `index` of `count` nearly equal parts of `range`, which are cut at multiples of `unit`.
#[inline]
pub(super) fn share(range: &Range<usize>, unit: usize, index: usize, count: usize) -> Range<usize> {
    if count == 1 {
        return range.clone();
    }
    let first_unit = range.start / unit;
    let units = range.end.div_ceil(unit) - first_unit;
    let start_of = |part: usize| {
        let start = (first_unit + even_cut(units, part, count)) * unit;
        start.clamp(range.start, range.end)
    };
    start_of(index)..start_of(index + 1)
}

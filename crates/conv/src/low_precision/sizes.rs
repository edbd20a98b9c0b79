//! The form and size of staged input, the scratch for it, and the rectangles that fit in that.

use bandwise_matmul::low_precision::{MAX_ROWS, block_scratch_len};
use bandwise_simd::LANES;
use bandwise_simd::dot::TILE;

use super::filter::{LowPrecisionFilter, RunKind};
use super::request::MAX_HEIGHT;
use crate::geometry::{Geometry, HORIZONTAL, VERTICAL};

/// The usual budget for the staged input of a rectangle, in bytes.
const USUAL_BUDGET: usize = 64 << 10;
/// The budget for a filter whose weights are slow to read, in bytes.
const LARGE_BUDGET: usize = 512 << 10;
/// Enough rows and columns to repay the reading of the weights. The budget grows to allow them.
const MIN_RECTANGLE: [usize; 2] = [7, 8];
/// The bytes that the microkernel may read past the staged pixels, to multiply them by zeros.
const SLACK: usize = 64;
/// The elements that are added to a staged pixel whose size would crowd the cache.
const PITCH_PADDING: usize = 64;

/// Pixels that lie a multiple of this many bytes apart share a few sets of the cache.
const CROWDING_BYTES: usize = 512;
/// The rows of a rectangle while its width is chosen, if neighbouring rows share their inputs.
const START_HEIGHT: usize = 4;

/// Where a depthwise layer gets its *words*: the 32 bits of neighbouring inputs of one channel that
/// a step of the dot product takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DepthwiseWords {
    /// The microkernel makes them in registers, as it slides along the staged bytes of a row.
    Sliding,
    /// The microkernel makes them in registers, from the staged bytes of any two taps.
    TapPairs,
    /// They are staged for every other pixel, which is all that a stride of 2 reads.
    EveryOtherPixel,
    /// They are staged for every pixel.
    EveryPixel,
}

impl DepthwiseWords {
    pub(super) fn choose(filter: &LowPrecisionFilter) -> Self {
        let Geometry { stride, dilation, transposed, .. } = filter.layout.geometry;
        let has_adjacent_taps = !transposed && dilation[HORIZONTAL] == 1;
        if filter.run_kind == RunKind::DepthwiseTap {
            Self::TapPairs
        } else if has_adjacent_taps && stride[HORIZONTAL] <= 2 && filter.panels[0].can_slide() {
            Self::Sliding
        } else if has_adjacent_taps
            && stride[HORIZONTAL] == 2
            && filter.layout.kernel[HORIZONTAL] > 1
        {
            Self::EveryOtherPixel
        } else {
            Self::EveryPixel
        }
    }

    /// The channels that are staged together.
    pub(super) fn max_channels(self) -> usize {
        match self {
            // Whole pixels are the quickest to copy. Three cache lines do not crowd the cache.
            Self::TapPairs => 192,
            Self::Sliding | Self::EveryOtherPixel | Self::EveryPixel => 64,
        }
    }

    /// The scratch for each staged byte: the byte itself, and its share of the words.
    fn scratch_per_byte(self) -> usize {
        match self {
            // No words are staged. Each byte counts twice, which keeps the rectangle within L1.
            Self::Sliding => 2,
            Self::TapPairs => 1,
            Self::EveryOtherPixel => 1 + 2,
            Self::EveryPixel => 1 + 4,
        }
    }
}

/// The elements from one staged pixel to the next, in a layer that is not depthwise.
pub(super) fn pixel_pitch(filter: &LowPrecisionFilter, channels: usize) -> usize {
    let may_have_gaps = filter.run_kind == RunKind::Tap || filter.layout.kernel[HORIZONTAL] == 1;
    let crowds_cache = (channels * filter.lane().size()).is_multiple_of(CROWDING_BYTES);
    if may_have_gaps && crowds_cache { channels + PITCH_PADDING } else { channels }
}

/// The most bytes that the staged input takes, for a rectangle of outputs of one phase.
fn staged_bytes(filter: &LowPrecisionFilter, [rows, columns]: [usize; 2]) -> usize {
    let height = filter.taps[VERTICAL].max_span(rows);
    let width = filter.taps[HORIZONTAL].max_span(columns);
    let channels = filter.layout.inputs;

    let bytes = if filter.is_depthwise() {
        // The width may be rounded up to an even number.
        let pixels = height.saturating_mul(width.saturating_add(1));
        let words = DepthwiseWords::choose(filter);
        let pitch = channels.min(words.max_channels()).next_multiple_of(LANES);
        pixels.saturating_mul(words.scratch_per_byte()).saturating_mul(pitch)
    } else {
        // The last tile of the matrix unit reads on past the last pixel.
        let overrun = filter.taps[HORIZONTAL].max_span(TILE).min(4 * TILE);
        let pixels = height.saturating_mul(width).saturating_add(overrun);
        // Only a pixel of 256 elements or more is padded, which adds at most a quarter.
        let max_pitch = (channels + PITCH_PADDING).min(channels * 5 / 4);
        pixels.saturating_mul(max_pitch * filter.lane().size())
    };
    bytes.saturating_add(2 * SLACK)
}

/// The bytes of scratch for an output region of up to `[rows, columns]`: first the budget for
/// staged input, and then what the microkernel needs.
pub(super) fn scratch_len(filter: &LowPrecisionFilter, region: [usize; 2]) -> usize {
    // The matrix unit uses weights faster than memory gives them, so it takes more pixels to hide that.
    let wanted = if filter.panels[0].has_tiles() {
        (2 * filter.weight_count()).clamp(USUAL_BUDGET, LARGE_BUDGET)
    } else {
        USUAL_BUDGET
    };
    let budget = wanted.max(staged_bytes(filter, MIN_RECTANGLE));
    budget.min(staged_bytes(filter, region)).saturating_add(block_scratch_len(&filter.panels[0]))
}

/// The size of the rectangles into which `[rows, columns]` outputs of a phase are cut, so that each
/// is staged within `budget` bytes. A rectangle starts a few rows high. It is then made as wide as
/// the budget allows, and after that as high as the budget allows.
pub(super) fn rectangle_size(
    filter: &LowPrecisionFilter,
    [rows, columns]: [usize; 2],
    budget: usize,
) -> [usize; 2] {
    let fits = |size: [usize; 2]| staged_bytes(filter, size) <= budget;
    // Rows share their inputs, unless the kernel has only one.
    let min_height = if filter.layout.kernel[VERTICAL] == 1 { 1 } else { rows.min(START_HEIGHT) };

    let max_width = columns.min(MAX_ROWS / min_height);
    let widest = largest_fitting(max_width, |width| fits([min_height, width]));
    let rectangles_per_row = columns.div_ceil(widest);
    let width = columns.div_ceil(rectangles_per_row);

    let max_height = rows.min(MAX_ROWS / width).min(MAX_HEIGHT);
    let height = largest_fitting(max_height, |height| fits([height, width]));
    [height, width]
}

/// The largest length up to `max_len` that `fits`, by bisection. It is at least 1.
fn largest_fitting(max_len: usize, fits: impl Fn(usize) -> bool) -> usize {
    if max_len <= 1 || fits(max_len) {
        return max_len.max(1);
    }
    let mut fitting = 1;
    let mut too_large = max_len;
    while too_large - fitting > 1 {
        let middle = usize::midpoint(fitting, too_large);
        if fits(middle) {
            fitting = middle;
        } else {
            too_large = middle;
        }
    }
    fitting
}

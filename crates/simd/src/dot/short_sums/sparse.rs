//! The products of outliers, and the transposed stripe that they read.
//!
//! A register of the transposed stripe has 16 rows as `i16`. They lie in the order that a pack
//! gives to two registers of 8 rows, so that an unpack returns those two.
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

use std::arch::x86_64::{
    __m256i, _mm_set1_epi16, _mm256_add_epi32, _mm256_and_si256, _mm256_cvtepi8_epi16,
    _mm256_loadu_si256, _mm256_packus_epi32, _mm256_permute2x128_si256, _mm256_set1_epi16,
    _mm256_set1_epi32, _mm256_setzero_si256, _mm256_srli_epi16, _mm256_srli_epi32,
    _mm256_storeu_si256, _mm256_unpackhi_epi16, _mm256_unpackhi_epi32, _mm256_unpackhi_epi64,
    _mm256_unpacklo_epi16, _mm256_unpacklo_epi32, _mm256_unpacklo_epi64,
};

use super::{OutlierPair, PanelSums, STRIPE_ROWS, Stripe, StripeDepth, TRANSPOSED_STEPS};
use crate::LANES;
use crate::dot::WORD_BYTES;
use crate::dot::x86::add_pair_products;

/// The 32-bit words of a register.
const WORDS: usize = 8;
/// The rows in a register of the transposed stripe.
const REGISTER_ROWS: usize = 2 * WORDS;
/// The registers of one depth of the transposed stripe.
const STRIPE_REGISTERS: usize = STRIPE_ROWS / REGISTER_ROWS;

/// Eight registers of eight words.
type Square = [__m256i; WORDS];

/// The kernel of [`ShortSums::transpose`](super::ShortSums::transpose).
///
/// # Safety
/// The conditions are those of that method.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn transpose(stripe: Stripe<'_>, transposed: &mut [StripeDepth]) {
    for (register, row_offsets) in stripe.row_offsets.chunks(REGISTER_ROWS).enumerate() {
        // The last row stands in for those that the stripe lacks.
        let mut rows = [stripe.left; REGISTER_ROWS];
        for row in 0..REGISTER_ROWS {
            rows[row] = stripe.left.wrapping_add(row_offsets[row.min(row_offsets.len() - 1)]);
        }

        // What is read past the end of one run is overwritten by the next run.
        for (run, &run_offset) in stripe.runs.iter().enumerate() {
            for first_step in (0..stripe.run_steps).step_by(TRANSPOSED_STEPS) {
                let offset = run_offset + WORD_BYTES * first_step;
                // SAFETY: the caller vouches for these steps of each row.
                let upper = unsafe { read_steps(&rows[..WORDS], offset) };
                // SAFETY: as for the upper rows.
                let lower = unsafe { read_steps(&rows[WORDS..], offset) };

                let first_depth = WORD_BYTES * (run * stripe.run_steps + first_step);
                let depths = &mut transposed[first_depth..][..WORD_BYTES * TRANSPOSED_STEPS];
                for step in 0..TRANSPOSED_STEPS {
                    let bytes = separate_bytes(upper[step], lower[step]);
                    for byte in 0..WORD_BYTES {
                        let (registers, _) =
                            depths[WORD_BYTES * step + byte].as_chunks_mut::<REGISTER_ROWS>();
                        let to = registers[register].as_mut_ptr();
                        // SAFETY: the chunk has the size of a register.
                        unsafe { _mm256_storeu_si256(to.cast(), bytes[byte]) };
                    }
                }
            }
        }
    }
}

/// Reads eight steps of eight rows, as a register for each step.
///
/// # Safety
/// Each row has eight words at `offset`.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn read_steps(rows: &[*const u8], offset: usize) -> Square {
    let mut square = [_mm256_setzero_si256(); WORDS];
    for row in 0..WORDS {
        // SAFETY: the caller vouches for the words.
        square[row] = unsafe { _mm256_loadu_si256(rows[row].add(offset).cast()) };
    }
    transpose_square(square)
}

/// For each byte of a word, returns that byte of all the words of two registers, as `i16`.
#[inline]
#[target_feature(enable = "avx2")]
fn separate_bytes(upper: __m256i, lower: __m256i) -> [__m256i; WORD_BYTES] {
    let low_half = _mm256_set1_epi32(0xffff);
    let low_byte = _mm256_set1_epi16(0xff);
    let first_pairs =
        _mm256_packus_epi32(_mm256_and_si256(upper, low_half), _mm256_and_si256(lower, low_half));
    let second_pairs =
        _mm256_packus_epi32(_mm256_srli_epi32::<16>(upper), _mm256_srli_epi32::<16>(lower));
    [
        _mm256_and_si256(first_pairs, low_byte),
        _mm256_srli_epi16::<8>(first_pairs),
        _mm256_and_si256(second_pairs, low_byte),
        _mm256_srli_epi16::<8>(second_pairs),
    ]
}

/// The kernel of [`ShortSums::add_outliers`](super::ShortSums::add_outliers).
///
/// # Safety
/// The conditions are those of that method.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn add_outliers(
    transposed: &[StripeDepth],
    rows: usize,
    pairs: &[OutlierPair],
    bounds: &[usize],
    sums: PanelSums,
) {
    // SAFETY: the conditions are the same, and the registers hold the rows.
    unsafe {
        match rows.div_ceil(REGISTER_ROWS) {
            1 => add_outliers_in::<1>(transposed, rows, pairs, bounds, sums),
            2 => add_outliers_in::<2>(transposed, rows, pairs, bounds, sums),
            _ => add_outliers_in::<STRIPE_REGISTERS>(transposed, rows, pairs, bounds, sums),
        }
    }
}

/// Adds the outliers' products for rows that lie in `REGISTERS` registers of the transposed stripe.
///
/// # Safety
/// The conditions are those of [`add_outliers`].
#[target_feature(enable = "avx2")]
unsafe fn add_outliers_in<const REGISTERS: usize>(
    transposed: &[StripeDepth],
    rows: usize,
    pairs: &[OutlierPair],
    bounds: &[usize],
    sums: PanelSums,
) {
    // Each square has eight rows, as a register for each column.
    let mut squares = [[[_mm256_setzero_si256(); WORDS]; 2]; REGISTERS];
    let squares = squares.as_flattened_mut();
    for first_column in (0..LANES).step_by(WORDS) {
        let bounds = &bounds[first_column..=first_column + WORDS];
        if bounds[0] == bounds[WORDS] {
            continue;
        }

        for column in 0..WORDS {
            let pairs = &pairs[bounds[column]..bounds[column + 1]];
            // SAFETY: the caller vouches for the depths.
            let products = unsafe { sum_column::<REGISTERS>(transposed, pairs) };
            for square in 0..squares.len() {
                squares[square][column] = products.as_flattened()[square];
            }
        }

        for square in 0..rows.div_ceil(WORDS) {
            let products = transpose_square(squares[square]);
            for row_in_square in 0..WORDS {
                let row = square * WORDS + row_in_square;
                if row < rows {
                    // SAFETY: the caller vouches for the sums of this row.
                    unsafe {
                        let to = sums.first.add(row * sums.pitch + first_column).cast::<__m256i>();
                        let sum = _mm256_add_epi32(to.read_unaligned(), products[row_in_square]);
                        to.write_unaligned(sum);
                    }
                }
            }
        }
    }
}

/// Returns the sum of the products of one column's outliers, for each row of a stripe.
///
/// # Safety
/// `transposed` has the depth of every outlier.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn sum_column<const REGISTERS: usize>(
    transposed: &[StripeDepth],
    pairs: &[OutlierPair],
) -> [[__m256i; 2]; REGISTERS] {
    let depths = transposed.as_ptr().cast::<[__m256i; STRIPE_REGISTERS]>();
    let mut sums = [[_mm256_setzero_si256(); 2]; REGISTERS];
    for pair in pairs {
        let both_weights = i16::from_ne_bytes(pair.weights.map(i8::cast_unsigned));
        let weights = _mm256_cvtepi8_epi16(_mm_set1_epi16(both_weights));
        // SAFETY: the caller vouches for the depth.
        let first = unsafe { depths.add(usize::from(pair.depths[0])).read_unaligned() };
        // SAFETY: the caller vouches for the depth.
        let second = unsafe { depths.add(usize::from(pair.depths[1])).read_unaligned() };
        for register in 0..REGISTERS {
            let upper = _mm256_unpacklo_epi16(first[register], second[register]);
            let lower = _mm256_unpackhi_epi16(first[register], second[register]);
            // SAFETY: this function has AVX2.
            sums[register] =
                unsafe { add_pair_products(sums[register], [upper, lower], [weights; 2]) };
        }
    }
    sums
}

/// Transposes a square of words.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose_square(mut square: Square) -> Square {
    /// The permutation that takes the low 128-bit block of each operand.
    const LOW_BLOCKS: i32 = 0x20;
    /// The permutation that takes the high 128-bit block of each operand.
    const HIGH_BLOCKS: i32 = 0x31;

    // Transpose each 4×4 block in place.
    for rows in square.as_chunks_mut::<4>().0 {
        let low_01 = _mm256_unpacklo_epi32(rows[0], rows[1]);
        let low_23 = _mm256_unpacklo_epi32(rows[2], rows[3]);
        let high_01 = _mm256_unpackhi_epi32(rows[0], rows[1]);
        let high_23 = _mm256_unpackhi_epi32(rows[2], rows[3]);
        rows[0] = _mm256_unpacklo_epi64(low_01, low_23);
        rows[1] = _mm256_unpackhi_epi64(low_01, low_23);
        rows[2] = _mm256_unpacklo_epi64(high_01, high_23);
        rows[3] = _mm256_unpackhi_epi64(high_01, high_23);
    }
    // Exchange the two blocks that lie off the diagonal.
    for row in 0..4 {
        let upper = square[row];
        let lower = square[row + 4];
        square[row] = _mm256_permute2x128_si256::<LOW_BLOCKS>(upper, lower);
        square[row + 4] = _mm256_permute2x128_si256::<HIGH_BLOCKS>(upper, lower);
    }
    square
}

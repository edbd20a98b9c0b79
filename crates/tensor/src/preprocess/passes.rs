//! The two vector kernels that resize a photo: a horizontal pass, and then a vertical one.
//!
//! In the horizontal pass each lane of a vector works on a different one of 16 rows. All lanes then
//! use the same weights, so any filter and any number of channels fill the vectors. The price is
//! two transposes: of the photo's bytes on the way in, and of the results on the way out. In the
//! vertical pass, vectors simply run along a row.
//!
//! As in torchvision, each pass rounds its results to bytes. They stay in `f32` all the same.

use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector, prefetch};

use super::filter::Filter;

/// The bytes in one lane of a vector.
const LANE_BYTES: usize = size_of::<f32>();
/// The bytes of each row that the horizontal pass transposes at once: one vector's worth.
pub(super) const CHUNK_BYTES: usize = LANE_BYTES * LANES;
/// How far ahead in each row the horizontal pass prefetches.
const PREFETCH_BYTES: usize = 4 * CHUNK_BYTES;
/// The channels that the horizontal pass sums together.
const CHANNEL_GROUP: usize = 3;
/// The vectors that the vertical pass sums at once, which hides the latency of the additions.
const BLOCK_VECTORS: usize = 4;
/// The number of floats that the vertical pass sums at once. The length of a row of the ring is a
/// multiple of this number.
pub(super) const BLOCK_LEN: usize = BLOCK_VECTORS * LANES;

/// One channel of the output, which is `pixel[source] * scale + shift`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Channel {
    pub(super) source: usize,
    pub(super) scale: f32,
    pub(super) shift: f32,
}

/// Resizes 16 rows of the photo to the output's width, and picks the output's channels.
pub(super) struct HorizontalPass<'a> {
    pub(super) filter: &'a Filter,
    /// The number of channels in a pixel of the photo.
    pub(super) photo_channels: usize,
    pub(super) channels: &'a [Channel],
    /// The bytes of each row, with its pixels one after another.
    pub(super) rows: [&'a [u8]; LANES],
    /// Scratch for a range of byte positions, which slides to the right along the rows. It has a
    /// vector for each byte position, whose lanes hold that byte of each row.
    pub(super) transposed: &'a mut [f32],
    /// The 16 resized rows, `pitch` floats apart.
    pub(super) results: &'a mut [f32],
    pub(super) pitch: usize,
}

impl Kernel for HorizontalPass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { filter, photo_channels, channels, rows, transposed, results, pitch } = self;
        let (transposed, _) = transposed.as_chunks_mut::<LANES>();
        let zero = simd.splat(0.0);

        // `held` is the range of byte positions that `transposed` holds. The second column's window
        // may start before the first column's, so the range starts at the earlier of the two.
        let first_two_columns = filter.shown.start..filter.shown.start + 2;
        let first_byte = filter.input_range(first_two_columns).start * photo_channels;
        let mut held = first_byte..first_byte;

        // Results gather in `pending` until there are 16, which transpose to a vector for each row.
        let mut pending = [zero; LANES];
        let mut done = 0;
        let total = filter.shown.len() * channels.len();

        for column in filter.shown.clone() {
            let window = filter.window(column);
            while held.end < window.pixels().end * photo_channels {
                if held.len() + CHUNK_BYTES > transposed.len() {
                    // Drop what no later window reads. The next window may start a pixel before
                    // this window, if a weight of zero was trimmed from the start of this window.
                    let still_needed = window.first_pixel.saturating_sub(1) * photo_channels;
                    let kept_from = still_needed.clamp(held.start, held.end);
                    transposed.copy_within(kept_from - held.start..held.len(), 0);
                    held.start = kept_from;
                }
                let free = &mut transposed[held.len()..][..CHUNK_BYTES];
                transpose_chunk(simd, &rows, held.end, free);
                held.end += CHUNK_BYTES;
            }

            let window_start = window.first_pixel * photo_channels - held.start;
            let pixels = &transposed[window_start..][..window.weights.len() * photo_channels];
            for group in channels.chunks(CHANNEL_GROUP) {
                let sums = weighted_sums(simd, pixels, photo_channels, window.weights, group);
                for &sum in &sums[..group.len()] {
                    pending[done % LANES] = round_to_byte(sum);
                    done += 1;
                    if done % LANES == 0 || done == total {
                        Vector::transpose(&mut pending);
                        // This is the position in each row of the first pending result.
                        let start = (done - 1) / LANES * LANES;
                        for (vector, row) in pending.iter().zip(results.chunks_exact_mut(pitch)) {
                            vector.store(&mut row[start..]);
                        }
                    }
                }
            }
        }
    }
}

/// The weighted sum of a window's transposed pixels, for each channel of `group`. A short group
/// repeats its last channel.
#[inline(always)]
fn weighted_sums<S: Simd>(
    simd: S,
    pixels: &[[f32; LANES]],
    photo_channels: usize,
    weights: &[f32],
    group: &[Channel],
) -> [S::F32; CHANNEL_GROUP] {
    let sources: [usize; CHANNEL_GROUP] =
        std::array::from_fn(|member| group[member.min(group.len() - 1)].source);

    let mut sums = [simd.splat(0.0); CHANNEL_GROUP];
    for (pixel, &weight) in pixels.chunks_exact(photo_channels).zip(weights) {
        for member in 0..CHANNEL_GROUP {
            let values = simd.load(&pixel[sources[member]]);
            sums[member] = values.mul_add(simd.splat(weight), sums[member]);
        }
    }
    sums
}

/// Sets `vectors[i]` to byte `start + i` of each row, as floats. Bytes past the rows' end are zero.
///
/// The bytes are transposed as 32-bit words, four at a time, and only then taken apart.
#[inline(always)]
fn transpose_chunk<S: Simd>(
    simd: S,
    rows: &[&[u8]; LANES],
    start: usize,
    vectors: &mut [[f32; LANES]],
) {
    let mut square = [simd.splat(0.0); LANES];
    for (words, row) in square.iter_mut().zip(rows) {
        *words = match row[start..].first_chunk::<CHUNK_BYTES>() {
            Some(&bytes) => simd.load(&bytemuck::cast::<_, [f32; LANES]>(bytes)),
            None => simd.load(&padded_with_zeros(&row[start..])),
        };
        prefetch(row.as_ptr().wrapping_add(start + PREFETCH_BYTES));
    }
    Vector::transpose(&mut square);

    let low_byte_mask = simd.splat(f32::from_bits(0xff));
    let (vectors_by_word, _) = vectors.as_chunks_mut::<LANE_BYTES>();
    for (words, vectors) in square.into_iter().zip(vectors_by_word) {
        for (byte, vector) in (0..).zip(vectors) {
            let significance = if cfg!(target_endian = "big") { 3 - byte } else { byte };
            let bytes = words.bits_sar(8 * significance).bits_and(low_byte_mask);
            bytes.bits_to_float().store(vector);
        }
    }
}

/// The last bytes of a row, as the bits of one vector.
#[cold]
fn padded_with_zeros(bytes: &[u8]) -> [f32; LANES] {
    let mut words = [0.0; LANES];
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    words
}

/// Blends rows of the horizontal pass's results into one row of the output, and normalises it.
pub(super) struct VerticalPass<'a> {
    /// A ring of rows that are each as long as `scales`.
    pub(super) ring: &'a [f32],
    /// The row that the first weight applies to. Rows past the ring's end wrap round.
    pub(super) first_row: usize,
    pub(super) weights: &'a [f32],
    /// The [`Channel::scale`] of each element of a row.
    pub(super) scales: &'a [f32],
    /// The [`Channel::shift`] of each element of a row.
    pub(super) shifts: &'a [f32],
    pub(super) output: &'a mut [f32],
}

impl Kernel for VerticalPass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { ring, first_row, weights, scales, shifts, output } = self;
        let pitch = scales.len();
        let first_row_start = first_row * pitch % ring.len();

        for (block, results) in output.chunks_mut(BLOCK_LEN).enumerate() {
            let block_start = block * BLOCK_LEN;

            let mut sums = [simd.splat(0.0); BLOCK_VECTORS];
            let mut row_start = first_row_start;
            for &weight in weights {
                let row = &ring[row_start + block_start..][..BLOCK_LEN];
                for (sum, values) in sums.iter_mut().zip(row.chunks_exact(LANES)) {
                    *sum = simd.load(values).mul_add(simd.splat(weight), *sum);
                }
                row_start = if row_start + pitch == ring.len() { 0 } else { row_start + pitch };
            }

            for (vector, sum) in sums.into_iter().enumerate() {
                let scale = simd.load(&scales[block_start + vector * LANES..]);
                let shift = simd.load(&shifts[block_start + vector * LANES..]);
                let values = round_to_byte(sum).mul_add(scale, shift);
                match results.get_mut(vector * LANES..) {
                    Some(rest) if rest.len() >= LANES => values.store(rest),
                    Some(rest) => values.store_partial(rest),
                    None => {}
                }
            }
        }
    }
}

/// The nearest whole number from 0 to 255. Halves round up.
#[inline(always)]
fn round_to_byte<V: F32x16>(sum: V) -> V {
    let rounded = (sum + sum.filled(0.5)).floor();
    rounded.at_least(sum.filled(0.0)).at_most(sum.filled(255.0))
}

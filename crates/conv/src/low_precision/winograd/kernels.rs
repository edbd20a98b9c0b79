//! The four loops of a batch: three transforms, and the products between them.
//!
//! Each is a description of its operands, whose maker vouches for the pointers in it. All distances
//! are in bytes.
#![allow(unsafe_code)]
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

use bandwise_simd::dot::{Lane, PairDot, PairKernel};
use bandwise_simd::{LANES, prefetch, unindexed};

use super::transforms::{
    KERNEL, POSITIONS, SIDE, TILE, remove_factor, transform_inputs, transform_products,
    transform_weights,
};

/// The registers of output channels that are computed together.
pub(super) const REGISTERS: usize = 2;
/// The bytes of a cache line.
pub(super) const CACHE_LINE: usize = 64;
/// The most tiles that are multiplied together. Their sums fill 12 registers.
pub(super) const MAX_TILES: usize = 6;

/// Reads a register.
///
/// # Safety
/// Its bytes are readable.
#[inline(always)]
unsafe fn read<D: PairDot>(from: *const u8) -> D::Register {
    // SAFETY: the caller vouches for the bytes, and any bits are a valid register.
    unsafe { from.cast::<D::Register>().read_unaligned() }
}

/// Reads registers `step` bytes apart.
///
/// # Safety
/// Their bytes are readable.
#[inline(always)]
unsafe fn read_spaced<D: PairDot>(dot: D, from: *const u8, step: usize) -> [D::Register; SIDE] {
    let mut registers = [dot.repeat(0); SIDE];
    for index in 0..SIDE {
        // SAFETY: the caller vouches for the bytes.
        registers[index] = unsafe { read::<D>(from.add(index * step)) };
    }
    registers
}

/// Writes registers `step` bytes apart, and returns the address that comes next.
///
/// # Safety
/// Their bytes are writable.
#[inline(always)]
unsafe fn write_spaced<D: PairDot>(
    registers: [D::Register; SIDE],
    mut to: *mut u8,
    step: usize,
) -> *mut u8 {
    for index in 0..SIDE {
        // SAFETY: the caller vouches for the bytes.
        unsafe { to.cast::<D::Register>().write_unaligned(registers[index]) };
        to = unindexed(to.wrapping_add(step)).cast_mut();
    }
    to
}

/// The transform of one chunk of one tile's input.
///
/// Transformed tiles, of inputs and of weights alike, are stored column by column.
pub(super) struct InputTransform {
    /// The chunk's first channel in the tile's first pixel.
    pub(super) from: *const u8,
    pub(super) pixel_step: usize,
    pub(super) line_step: usize,
    /// The channels, which are read and written in whole registers.
    pub(super) channels: usize,
    /// The result, as `[position][channel]`.
    pub(super) to: *mut u8,
    pub(super) position_step: usize,
}

impl PairKernel for &InputTransform {
    #[inline(always)]
    fn run<D: PairDot>(self, dot: D) {
        let InputTransform { from, pixel_step, line_step, channels, to, position_step } = *self;
        for channel in (0..channels).step_by(2 * D::WORDS) {
            // Zeros only fill the arrays until their values are known.
            let mut columns = [[dot.repeat(0); SIDE]; SIDE];
            for row in 0..SIDE {
                let line = unindexed(from.wrapping_add(row * line_step + channel));
                let mut pixels = [dot.repeat(0); SIDE];
                for column in 0..SIDE {
                    // SAFETY: the pixel is one of the tile's.
                    pixels[column] = unsafe { dot.read_unsigned(line.add(column * pixel_step)) };
                }
                let transformed = transform_inputs(dot, pixels);
                for column in 0..SIDE {
                    columns[column][row] = transformed[column];
                }
            }

            let mut to = to.wrapping_add(channel * size_of::<i16>());
            for column in 0..SIDE {
                let transformed = transform_inputs(dot, columns[column]);
                // SAFETY: these are the next positions of the result.
                to = unsafe { write_spaced::<D>(transformed, to, position_step) };
            }
        }
    }
}

/// The transform of one chunk of the weights, for one group of output channels.
pub(super) struct WeightTransform {
    /// The registers of output channels that have weights.
    pub(super) registers: usize,
    /// For each register, its first channel's weights in the chunk's first step of the first tap.
    pub(super) from: [*const u8; REGISTERS],
    pub(super) tap_step: usize,
    /// The pairs of input channels.
    pub(super) pairs: usize,
    /// The zero point of each output channel, twice.
    pub(super) zero_points: [[i16; 2]; REGISTERS * LANES],
    /// The result, as registers `[position][pair][REGISTERS]`.
    pub(super) to: *mut u8,
    pub(super) position_step: usize,
}

impl PairKernel for &WeightTransform {
    #[inline(always)]
    fn run<D: PairDot>(self, dot: D) {
        let WeightTransform { registers, from, tap_step, pairs, to, position_step, .. } = *self;
        for pair in 0..pairs {
            // The registers of a pair share their cache lines, so they are written one after another.
            for register in 0..registers {
                let zero_points = self.zero_points[register * D::WORDS..][..D::WORDS].as_ptr();
                // SAFETY: a register of words was just sliced.
                let zero_points = unsafe { read::<D>(zero_points.cast()) };

                // Zeros only fill the arrays until their values are known.
                let mut columns = [[dot.repeat(0); KERNEL]; SIDE];
                let mut tap = from[register].wrapping_add(pair * Lane::I16.step_bytes());
                for row in 0..KERNEL {
                    let mut taps = [dot.repeat(0); KERNEL];
                    for column in 0..KERNEL {
                        // SAFETY: each tap of the panel has the chunk's pairs.
                        taps[column] = dot.sub_i16(unsafe { dot.read_signed(tap) }, zero_points);
                        tap = unindexed(tap.wrapping_add(tap_step));
                    }
                    let transformed = transform_weights(dot, taps);
                    for column in 0..SIDE {
                        columns[column][row] = transformed[column];
                    }
                }

                let offset = (pair * REGISTERS + register) * size_of::<D::Register>();
                let mut to = to.wrapping_add(offset);
                for column in 0..SIDE {
                    let transformed = transform_weights(dot, columns[column]);
                    // SAFETY: these are the next positions of the result.
                    to = unsafe { write_spaced::<D>(transformed, to, position_step) };
                }
            }
        }
    }
}

/// The products of one chunk of some tiles, at every position.
#[derive(Clone, Copy)]
pub(super) struct Products {
    /// The transformed inputs, as `[tile][position][pair]`.
    pub(super) inputs: *const u8,
    pub(super) tile_step: usize,
    pub(super) input_position_step: usize,
    /// The transformed weights, as `[position][pair][REGISTERS]`.
    pub(super) weights: *const u8,
    pub(super) weight_position_step: usize,
    /// The pairs of input channels.
    pub(super) pairs: usize,
    /// Weights that will be transformed later. Each position prefetches `upcoming_step` bytes.
    pub(super) upcoming: *const u8,
    pub(super) upcoming_step: usize,
    /// The result, as registers `[tile][position][REGISTERS]`.
    pub(super) to: *mut u8,
}

/// The [`Products`] of `TILES` tiles.
pub(super) struct ProductKernel<'a, const TILES: usize>(pub(super) &'a Products);

impl<const TILES: usize> PairKernel for ProductKernel<'_, TILES> {
    #[inline(always)]
    fn run<D: PairDot>(self, dot: D) {
        let products = *self.0;
        let to = products.to.cast::<[D::Register; REGISTERS]>();
        let mut tiles = [products.inputs.cast::<u32>(); TILES];
        for tile in 0..TILES {
            tiles[tile] = unindexed(products.inputs.wrapping_add(tile * products.tile_step)).cast();
        }

        for position in 0..POSITIONS {
            let upcoming = products.upcoming.wrapping_add(position * products.upcoming_step);
            for offset in (0..products.upcoming_step).step_by(CACHE_LINE) {
                prefetch(upcoming.wrapping_add(offset));
            }

            // SAFETY: the operands have these tiles, positions and pairs.
            unsafe {
                let first_word = position * products.input_position_step / size_of::<u32>();
                let weights = products.weights.add(position * products.weight_position_step);
                let weights = weights.cast::<[D::Register; REGISTERS]>();

                let mut sums = [[dot.repeat(0); REGISTERS]; TILES];
                for pair in 0..products.pairs {
                    let weights = weights.add(pair).read_unaligned();
                    for tile in 0..TILES {
                        let word = tiles[tile].add(first_word + pair).read_unaligned();
                        sums[tile] = dot.add_products(sums[tile], word, weights);
                    }
                }
                for tile in 0..TILES {
                    to.add(tile * POSITIONS + position).write_unaligned(sums[tile]);
                }
            }
        }
    }
}

/// The transform of one tile's products to the sums of its pixels.
pub(super) struct OutputTransform {
    /// The products, as registers `[position][REGISTERS]`. They are overwritten.
    pub(super) products: *mut u8,
    /// The registers of output channels that are wanted.
    pub(super) registers: usize,
    /// The values that the sums start from. Later chunks have none, and add to the sums.
    pub(super) starts: Option<*const u8>,
    /// The sums of the tile's first pixel. Those of the next pixel follow them.
    pub(super) to: *mut u8,
    pub(super) line_step: usize,
}

impl PairKernel for &OutputTransform {
    #[inline(always)]
    fn run<D: PairDot>(self, dot: D) {
        let OutputTransform { products, registers, starts, to, line_step } = *self;
        let register_bytes = size_of::<D::Register>();
        let row_step = REGISTERS * register_bytes;
        let column_step = SIDE * row_step;
        let pixel_step = registers * register_bytes;

        // A tile does not fit the registers, so each column is transformed in its place. With the
        // addresses hidden, the optimiser keeps the two passes apart.
        for register in 0..registers {
            let offset = register * register_bytes;
            for column in 0..SIDE {
                let first = unindexed(products.wrapping_add(column * column_step + offset));
                // SAFETY: the products have this register at every position.
                unsafe {
                    let transformed = transform_products(dot, read_spaced(dot, first, row_step));
                    for row in 0..TILE {
                        let to = first.add(row * row_step).cast_mut();
                        to.cast::<D::Register>().write_unaligned(transformed[row]);
                    }
                }
            }
        }

        for register in 0..registers {
            let offset = register * register_bytes;
            for row in 0..TILE {
                let first = unindexed(products.wrapping_add(row * row_step + offset));
                let line = unindexed(to.wrapping_add(row * line_step + offset));
                // SAFETY: the products, the starts and each pixel of the tile have this register.
                unsafe {
                    let outputs = transform_products(dot, read_spaced(dot, first, column_step));
                    let (earlier, earlier_step) = match starts {
                        Some(starts) => (starts.add(offset), 0),
                        None => (line, pixel_step),
                    };
                    for column in 0..TILE {
                        let earlier = read::<D>(earlier.add(column * earlier_step));
                        let sums = dot.add_i32(earlier, remove_factor(dot, outputs[column]));
                        let to = line.add(column * pixel_step).cast_mut();
                        to.cast::<D::Register>().write_unaligned(sums);
                    }
                }
            }
        }
    }
}

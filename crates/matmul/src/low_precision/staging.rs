//! Copies the left operand into scratch, in the form that a dot product takes.
//!
//! The copy ends all differences of type, sign and strides, so the microkernel has just one form.

use std::slice;

use bandwise_simd::dot::Lane;
use bandwise_simd::int8::Origin;
use bandwise_simd::{F32x16, Isa, Kernel, LANES, LARGE_REGISTER_FILE, Simd, unindexed};
use bandwise_storage::ElementType;

use super::SIGN_BIT;
use super::bf16::{DROPPED_BITS, to_bf16, to_wide_bf16, to_wide_bf16_lanes};
use super::panels::{Panels, int8_range};
use crate::error::{Error, require};
use crate::kernel::CACHE_LINE;

/// The channels of a colour image.
const COLOURS: usize = 3;

/// The elements to stage: a strided matrix, each of whose rows becomes contiguous.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// The address of the first element.
    pub first: *const u8,
    /// The number of rows, such as pixels.
    pub rows: usize,
    /// The elements from one row to the next.
    pub row_stride: isize,
    /// The number of columns, such as channels.
    pub columns: usize,
    /// The elements from one column to the next.
    pub column_stride: isize,
}

/// The conversion of a left operand's elements to the form that some weights need.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    /// The instruction set that copies.
    pub isa: Isa,
    /// The staged form. The source is `f32` for a lane of floats, and otherwise int8.
    pub lane: Lane,
    /// The sign and the zero point of an int8 source.
    pub origin: Origin,
}

impl Staging {
    /// Chooses the staging for a left operand of this type and zero point.
    ///
    /// # Errors
    /// If the type does not suit the panels, or the zero point is outside its range.
    pub fn new(panels: &Panels, element_type: ElementType, zero_point: i32) -> Result<Self, Error> {
        let lane = panels.lane();
        let suits = if lane.is_float() {
            element_type == ElementType::F32
        } else {
            matches!(element_type, ElementType::U8 | ElementType::I8)
        };
        require!(suits, "a left operand of {element_type} does not suit these weights");
        require!(
            int8_range(element_type).contains(&zero_point),
            "the zero point {zero_point} is no {element_type}"
        );

        let origin = Origin { zero: zero_point, is_signed: element_type == ElementType::I8 };
        Ok(Self { isa: panels.isa, lane, origin })
    }

    /// The staged value that stands for zero.
    #[inline]
    pub fn zero_point(self) -> i32 {
        match self.lane {
            Lane::U8 | Lane::I16 => self.origin.unsigned_zero(),
            Lane::I8 => self.origin.unsigned_zero() - i32::from(SIGN_BIT),
            Lane::Bf16 | Lane::WideBf16 => 0,
        }
    }

    /// Fills staged elements with the [zero point](Self::zero_point), as padding needs.
    #[inline]
    pub fn clear(self, staged: &mut [u8]) {
        if staged.is_empty() {
            return;
        }
        if self.lane.size() == 1 {
            staged.fill(self.zero_point() as u8);
        } else {
            // This serves floats too, whose zero is all zero bits.
            let (pairs, _) = staged.as_chunks_mut();
            pairs.fill((self.zero_point() as i16).to_ne_bytes());
        }
    }

    /// Stages the source's rows at the start of `to`, `pitch` elements apart.
    ///
    /// # Safety
    /// The source's elements are readable, and of the type that the lane asks for.
    ///
    /// # Panics
    /// If `to` is too short.
    pub unsafe fn copy(self, mut from: Source, to: &mut [u8], pitch: usize) {
        let is_source_dense = from.column_stride == 1 && from.row_stride == from.columns as isize;
        if is_source_dense && pitch == from.columns {
            // One long row is quicker to copy than many short ones.
            from.columns *= from.rows;
            from.rows = 1;
        }
        self.isa.run(StagingKernel { staging: self, from, to, pitch });
    }
}

/// The loops of [`Staging::copy`], whose conditions it meets.
struct StagingKernel<'a> {
    staging: Staging,
    from: Source,
    to: &'a mut [u8],
    pitch: usize,
}

impl Kernel for StagingKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let lane = self.staging.lane;
        let to_unsigned = self.staging.origin.flip();
        // SAFETY: the source has the type that the lane asks for.
        unsafe {
            match lane {
                Lane::U8 | Lane::I8 => {
                    let flip = if lane == Lane::I8 { to_unsigned ^ SIGN_BIT } else { to_unsigned };
                    self.convert(ToInt8 { flip });
                }
                Lane::I16 => self.convert(ToInt16 { flip: to_unsigned }),
                Lane::Bf16 if const { S::REGISTERS >= LARGE_REGISTER_FILE } => {
                    self.convert(ToBf16 { simd })
                }
                Lane::Bf16 => unreachable!("only AVX-512 has the instruction"),
                Lane::WideBf16 => self.convert(ToWideBf16 { simd }),
            }
        }
    }
}

impl StagingKernel<'_> {
    /// Converts every element, with the fastest loop that the strides allow.
    ///
    /// # Safety
    /// The source's elements are of type `C::Input`.
    #[inline(always)]
    unsafe fn convert<C: Conversion>(self, conversion: C) {
        let Source { first, rows, row_stride, columns, column_stride } = self.from;
        let pitch = self.pitch;
        let Some(last_row) = rows.checked_sub(1) else { return };
        let staged_len = last_row.saturating_mul(pitch).saturating_add(columns);
        let to = &mut self.to[..staged_len.saturating_mul(size_of::<C::Output>())];

        let transfer = Transfer {
            conversion,
            from: first.cast(),
            to: to.as_mut_ptr().cast(),
            rows,
            row_stride,
            columns,
            column_stride,
            pitch,
        };
        let reads_int8 = size_of::<C::Input>() == 1;
        let stages_int8 = size_of::<C::Output>() == 1;
        // SAFETY: `Staging::copy` vouches for the source, the slice above holds every staged row,
        // and each loop gets the strides that it needs.
        unsafe {
            if reads_int8 && columns == COLOURS && pitch == COLOURS && row_stride == 1 {
                if stages_int8 {
                    transfer.copy_colour_planes();
                } else {
                    transfer.widen_colour_planes();
                }
            } else if column_stride != 1 || columns < LANES {
                transfer.copy_elements();
            } else if stages_int8 && columns >= CACHE_LINE {
                transfer.copy_chunks::<CACHE_LINE>();
            } else {
                transfer.copy_chunks::<LANES>();
            }
        }
    }
}

/// A [`Source`] and its place in scratch, with the types of their elements.
struct Transfer<C: Conversion> {
    conversion: C,
    from: *const C::Input,
    /// The first staged element, which need not be aligned.
    to: *mut C::Output,
    rows: usize,
    row_stride: isize,
    columns: usize,
    column_stride: isize,
    pitch: usize,
}

impl<C: Conversion> Transfer<C> {
    /// Interleaves the three planes of a colour image, which the optimiser does by shuffles.
    ///
    /// # Safety
    /// Both sides are valid. There are three contiguous columns, and a staged row is three elements.
    #[inline(always)]
    unsafe fn copy_colour_planes(self) {
        let Self { conversion, from, to, rows, column_stride, .. } = self;
        // SAFETY: each plane is a column of the source, and each pixel is a staged row.
        unsafe {
            let red = slice::from_raw_parts(from, rows);
            let green = slice::from_raw_parts(from.offset(column_stride), rows);
            let blue = slice::from_raw_parts(from.offset(2 * column_stride), rows);
            let pixels = to.cast::<[C::Output; COLOURS]>();
            for row in 0..rows {
                pixels.add(row).write_unaligned([
                    conversion.element(red[row]),
                    conversion.element(green[row]),
                    conversion.element(blue[row]),
                ]);
            }
        }
    }

    /// Interleaves the three planes of a colour image as they are, and then converts them. The
    /// optimiser has shuffles for bytes, but none for what is widened on the way.
    ///
    /// # Safety
    /// The conditions are those of [`copy_colour_planes`](Self::copy_colour_planes).
    #[inline(always)]
    unsafe fn widen_colour_planes(self) {
        const BLOCK_PIXELS: usize = 256;

        let Self { conversion, from, to, rows, column_stride, .. } = self;
        let mut block = [[C::Input::default(); COLOURS]; BLOCK_PIXELS];
        for first_row in (0..rows).step_by(BLOCK_PIXELS) {
            let len = BLOCK_PIXELS.min(rows - first_row);
            let pixels = &mut block[..len];
            // SAFETY: each plane is a column of the source, and each pixel is a staged row.
            unsafe {
                let from = from.add(first_row);
                let red = slice::from_raw_parts(from, len);
                let green = slice::from_raw_parts(from.offset(column_stride), len);
                let blue = slice::from_raw_parts(from.offset(2 * column_stride), len);
                for row in 0..len {
                    pixels[row] = [red[row], green[row], blue[row]];
                }
                let to = to.add(first_row * COLOURS);
                for (index, &element) in pixels.as_flattened().iter().enumerate() {
                    to.add(index).write_unaligned(conversion.element(element));
                }
            }
        }
    }

    /// Copies one element at a time, column by column, with any strides.
    ///
    /// # Safety
    /// Both sides are valid.
    #[inline(always)]
    unsafe fn copy_elements(self) {
        let Self { conversion, from, to, rows, row_stride, columns, column_stride, pitch } = self;
        for column in 0..columns {
            // SAFETY: each element lies within the source, and within the staged rows.
            unsafe {
                let from = from.offset(column as isize * column_stride);
                let to = to.add(column);
                for row in 0..rows {
                    let element = *unindexed(from.offset(row as isize * row_stride));
                    to.add(row * pitch).write_unaligned(conversion.element(element));
                }
            }
        }
    }

    /// Copies `LEN` elements at a time. The last chunk of a row may overlap the one before it.
    ///
    /// # Safety
    /// Both sides are valid. The source's rows are contiguous, and have at least `LEN` elements.
    #[inline(always)]
    unsafe fn copy_chunks<const LEN: usize>(self) {
        let Self { conversion, from, to, rows, row_stride, columns, pitch, .. } = self;
        for row in 0..rows {
            // SAFETY: each chunk lies within a row of the source, and within its staged row.
            unsafe {
                let from = from.offset(row as isize * row_stride);
                let to = to.add(row * pitch);
                for column in (0..columns).step_by(LEN) {
                    let column = column.min(columns - LEN);
                    // If the optimiser could see how the address is made, it would vectorise across
                    // chunks, and gather one lane from each.
                    let from = unindexed(from.add(column));
                    let to = to.add(column);
                    if const { LEN == LANES } {
                        let staged = conversion.vector(from.cast::<[C::Input; LANES]>().read());
                        to.cast::<[C::Output; LANES]>().write_unaligned(staged);
                    } else {
                        let staged = conversion.array(from.cast::<[C::Input; LEN]>().read());
                        to.cast::<[C::Output; LEN]>().write_unaligned(staged);
                    }
                }
            }
        }
    }
}

/// The change from a source's element to a staged one.
trait Conversion: Copy {
    type Input: Copy + Default;
    type Output: Copy + Default;

    /// Converts one element.
    fn element(self, input: Self::Input) -> Self::Output;

    /// Converts each element of an array. For int8, the optimiser makes vectors of this by itself.
    #[inline(always)]
    fn array<const LEN: usize>(self, inputs: [Self::Input; LEN]) -> [Self::Output; LEN] {
        let mut outputs = [Self::Output::default(); LEN];
        for index in 0..LEN {
            outputs[index] = self.element(inputs[index]);
        }
        outputs
    }

    /// Converts one vector of elements.
    #[inline(always)]
    fn vector(self, inputs: [Self::Input; LANES]) -> [Self::Output; LANES] {
        self.array(inputs)
    }
}

/// Gives an int8 value the sign that the dot product takes.
#[derive(Clone, Copy)]
struct ToInt8 {
    /// The sign bit if the sign must change, and otherwise 0.
    flip: u8,
}

impl Conversion for ToInt8 {
    type Input = u8;
    type Output = u8;

    #[inline(always)]
    fn element(self, input: u8) -> u8 {
        input ^ self.flip
    }
}

/// Makes an int8 value unsigned, and widens it.
#[derive(Clone, Copy)]
struct ToInt16 {
    /// The sign bit if the source is signed, and otherwise 0.
    flip: u8,
}

impl Conversion for ToInt16 {
    type Input = u8;
    type Output = u16;

    #[inline(always)]
    fn element(self, input: u8) -> u16 {
        u16::from(input ^ self.flip)
    }
}

/// Rounds an `f32` to the bits of a `bf16`.
#[derive(Clone, Copy)]
struct ToBf16<S> {
    simd: S,
}

impl<S: Simd> Conversion for ToBf16<S> {
    type Input = f32;
    type Output = u16;

    #[inline(always)]
    fn element(self, input: f32) -> u16 {
        to_bf16(input)
    }

    #[inline(always)]
    fn vector(self, inputs: [f32; LANES]) -> [u16; LANES] {
        let rounded = to_wide_bf16_lanes(self.simd.load(&inputs));
        let shifted = rounded.bits_sar(DROPPED_BITS).to_array();
        let mut outputs = [0; LANES];
        for lane in 0..LANES {
            outputs[lane] = shifted[lane].to_bits() as u16;
        }
        outputs
    }
}

/// Rounds an `f32` to a `bf16`, and keeps it as an `f32`.
#[derive(Clone, Copy)]
struct ToWideBf16<S> {
    simd: S,
}

impl<S: Simd> Conversion for ToWideBf16<S> {
    type Input = f32;
    type Output = f32;

    #[inline(always)]
    fn element(self, input: f32) -> f32 {
        f32::from_bits(to_wide_bf16(input))
    }

    #[inline(always)]
    fn vector(self, inputs: [f32; LANES]) -> [f32; LANES] {
        to_wide_bf16_lanes(self.simd.load(&inputs)).to_array()
    }
}

//! From sums to results. `docs/numerics.md` states the roundings.

use std::ops::Range;

use bandwise_simd::bytes::{Levels, Origin, look_up};
use bandwise_simd::dot::Lane;
use bandwise_simd::{Activation, F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_storage::ElementType;

use super::Block;

/// What becomes of a sum. Unless it stays an integer, that starts with `sum * scale + bias`, fused.
#[derive(Clone, Copy, Debug)]
pub struct Finish<'a> {
    /// A value for each column.
    pub scale: Option<&'a [f32]>,
    pub bias: Option<&'a [f32]>,
    pub output: Output<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Output<'a> {
    /// The `i32` sums.
    Sums,
    /// `activation(x + residual) + residual_after`.
    Floats(Option<Activation>),
    Bytes(&'a Requantize),
}

/// Rounds to a byte, looks that up, and adds the first residual, which is of bytes too.
#[derive(Clone, Debug)]
pub struct Requantize {
    pub levels: Levels,
    pub table: Option<[u8; 256]>,
    pub sum: Option<ByteSum>,
}

/// `round((own - zero) * factor + (residual - zero) * factor)`, with the first product fused.
#[derive(Clone, Copy, Debug)]
pub struct ByteSum {
    pub origins: [Origin; 2],
    pub factors: [f32; 2],
    pub levels: Levels,
}

impl Finish<'_> {
    /// The same for some of its columns.
    #[must_use]
    pub fn columns(self, columns: Range<usize>) -> Self {
        let [scale, bias] = [self.scale, self.bias].map(|values| Some(&values?[columns.clone()]));
        Self { scale, bias, ..self }
    }

    /// Whether the output, or a residual, may have this type.
    pub fn admits(&self, of: ElementType) -> bool {
        match self.output {
            Output::Sums => of == ElementType::I32,
            Output::Floats(_) => of == ElementType::F32,
            Output::Bytes(_) => matches!(of, ElementType::U8 | ElementType::I8),
        }
    }
}

/// The address of each row's first element, and the elements from one column to the next.
#[derive(Clone, Copy, Debug)]
pub struct Lines<'a> {
    pub starts: &'a [*mut u8],
    pub step: isize,
}

/// One vector's worth of a row, or less at its end.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    column: usize,
    count: usize,
}

/// Every method needs its place to be valid, for elements of its type.
impl Lines<'_> {
    #[inline(always)]
    fn address<T>(self, at: Place) -> *mut T {
        self.starts[at.row].cast::<T>().wrapping_offset(at.column as isize * self.step)
    }

    #[inline(always)]
    unsafe fn gather<T: Copy + Default>(self, at: Place) -> [T; LANES] {
        let mut lanes = [T::default(); LANES];
        // SAFETY: the caller vouches for the place.
        unsafe { copy_short((self.address(at), self.step), (lanes.as_mut_ptr(), 1), at.count) };
        lanes
    }

    #[inline(always)]
    unsafe fn scatter<T: Copy>(self, at: Place, lanes: [T; LANES]) {
        // SAFETY: the caller vouches for the place.
        unsafe { copy_short((lanes.as_ptr(), 1), (self.address(at), self.step), at.count) }
    }

    #[inline(always)]
    unsafe fn floats<S: Simd, const WHOLE: bool>(self, simd: S, at: Place) -> S::F32 {
        // SAFETY: the caller vouches for the place.
        unsafe { if WHOLE { Vector::read(self.address(at)) } else { simd.load(&self.gather(at)) } }
    }

    #[inline(always)]
    unsafe fn put_floats<V: F32x16, const WHOLE: bool>(self, at: Place, values: V) {
        // SAFETY: the caller vouches for the place.
        unsafe {
            if WHOLE { values.write(self.address(at)) } else { self.scatter(at, values.to_array()) }
        }
    }

    #[inline(always)]
    unsafe fn bytes<S: Simd, const WHOLE: bool>(self, _: S, at: Place) -> S::F32 {
        // SAFETY: the caller vouches for the place.
        unsafe {
            if WHOLE {
                F32x16::read_bytes(self.address(at))
            } else {
                F32x16::read_bytes(self.gather(at).as_ptr())
            }
        }
    }

    #[inline(always)]
    unsafe fn put_bytes<const WHOLE: bool>(self, at: Place, bytes: [u8; LANES]) {
        // SAFETY: the caller vouches for the place.
        unsafe {
            if WHOLE { *self.address::<u8>(at).cast() = bytes } else { self.scatter(at, bytes) }
        }
    }
}

/// Copies up to a vector's worth of elements. Each side has the step between them.
#[inline(always)]
unsafe fn copy_short<T: Copy>(from: (*const T, isize), to: (*mut T, isize), count: usize) {
    // SAFETY: the caller vouches for `count` elements on each side, and those lie apart.
    unsafe {
        if from.1 != 1 || to.1 != 1 {
            return (0..count as isize)
                .for_each(|at| *to.0.offset(at * to.1) = *from.0.offset(at * from.1));
        }
        for size in [16, 8, 4, 2, 1] {
            let done = count & !(2 * size - 1);
            if count & size != 0 {
                to.0.add(done).copy_from_nonoverlapping(from.0.add(done), size);
            }
        }
    }
}

#[inline(always)]
fn scaled<V: F32x16>(sums: V, scale: V, bias: V) -> V {
    sums.bits_to_float().mul_add(scale, bias)
}

#[inline(always)]
fn low_bytes<V: F32x16>(lanes: V) -> [u8; LANES] {
    let mut bytes = [0; LANES];
    // SAFETY: there is a byte for each lane.
    unsafe { lanes.write_bytes(bytes.as_mut_ptr()) };
    bytes
}

/// A loop over the sums. A table or an activation comes between two of them.
#[derive(Clone, Copy)]
enum Phase {
    /// From the sums to the output.
    Whole,
    /// From the sums to scratch, and from there to the output.
    First,
    Second,
}

/// Only [`Block::finish`] makes one, and vouches for its rows and columns.
struct Pass<'a, const WHOLE: bool> {
    block: &'a Block<'a>,
    phase: Phase,
    rows: Range<usize>,
    /// Those of this pass, and the first of the sums.
    columns: Range<usize>,
    first: usize,
    width: usize,
    sums: &'a mut [f32],
    bytes: &'a mut [u8],
}

impl Block<'_> {
    /// # Safety
    /// As for [`compute`](Self::compute), over these rows and columns.
    pub(super) unsafe fn finish(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        sums: &mut [f32],
        bytes: &mut [u8],
    ) {
        let (isa, first, width) =
            (self.panels.isa, columns.start, columns.len().next_multiple_of(LANES));
        let bytes = &mut bytes[..sums.len()];
        let are_dense =
            self.residuals.iter().flatten().chain([&self.out]).all(|lines| lines.step == 1);
        let middle = if are_dense { columns.end - columns.len() % LANES } else { first };
        let pass = |phase, sums: &mut [f32], bytes: &mut [u8]| {
            let (block, whole, rest) = (self, first..middle, middle..columns.end);
            if !whole.is_empty() {
                isa.run(Pass::<true> {
                    block,
                    phase,
                    rows: rows.clone(),
                    columns: whole,
                    first,
                    width,
                    sums,
                    bytes,
                });
            }
            if !rest.is_empty() {
                isa.run(Pass::<false> {
                    block,
                    phase,
                    rows: rows.clone(),
                    columns: rest,
                    first,
                    width,
                    sums,
                    bytes,
                });
            }
        };
        match self.finish.output {
            Output::Floats(Some(activation)) if activation.bounds().is_none() => {
                pass(Phase::First, sums, bytes);
                activation.apply_in_place(isa, sums);
                pass(Phase::Second, sums, bytes);
            }
            Output::Bytes(Requantize { table, sum, .. }) if table.is_some() || sum.is_some() => {
                pass(Phase::First, sums, bytes);
                table.iter().for_each(|table| look_up(isa, table, bytes));
                pass(Phase::Second, sums, bytes);
            }
            _ => pass(Phase::Whole, sums, bytes),
        }
    }
}

impl<const WHOLE: bool> Kernel for Pass<'_, WHOLE> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { block, phase, rows, columns, first, width, sums, bytes } = self;
        let (&Block { finish, out, residuals: [before, after], .. }, is_float) =
            (block, block.panels.lane() == Lane::Bf16);
        let (sums, bytes) = (sums.as_mut_ptr(), bytes.as_mut_ptr());
        for column in columns.clone().step_by(LANES) {
            let count = if WHOLE { LANES } else { LANES.min(columns.end - column) };
            let [mut scale, mut bias] = [simd.splat(1.0), simd.splat(0.0)];
            for (vector, values) in [(&mut scale, finish.scale), (&mut bias, finish.bias)] {
                if let Some(values) = values {
                    *vector = simd.load_partial(&values[column..column + count]);
                }
            }
            // Runs the body for each row, with its place in the output and in the two scratches.
            macro_rules! each {
                (|$at:pat_param, $sums:pat_param, $bytes:pat_param| $body:expr) => {
                    for row in rows.clone() {
                        let offset = (row - rows.start) * width + (column - first);
                        // SAFETY: the scratches hold whole vectors of each row, the token proves the
                        // instructions, and `Block::finish` vouches for the place.
                        unsafe {
                            let ($at, $sums, $bytes) = (Place { row, column, count }, sums.add(offset), bytes.add(offset));
                            $body
                        }
                    }
                };
            }
            match (finish.output, phase) {
                (Output::Sums, _) => {
                    each!(|at, sums, _| out.put_floats::<_, WHOLE>(at, S::F32::read(sums)))
                }
                (Output::Floats(activation), _) => {
                    let bounds = activation.and_then(Activation::bounds);
                    each!(|at, sums, _| {
                        let mut x = S::F32::read(sums);
                        if !matches!(phase, Phase::Second) {
                            x = if is_float { x + bias } else { scaled(x, scale, bias) };
                            if let Some(residual) = before {
                                x = x + residual.floats::<S, WHOLE>(simd, at);
                            }
                        }
                        if matches!(phase, Phase::First) {
                            x.write(sums);
                            continue;
                        }
                        if let Some((min, max)) = bounds {
                            x = x.at_least(simd.splat(min)).at_most(simd.splat(max));
                        }
                        if let Some(residual) = after {
                            x = x + residual.floats::<S, WHOLE>(simd, at);
                        }
                        out.put_floats::<_, WHOLE>(at, x);
                    });
                }
                (Output::Bytes(&Requantize { levels, .. }), Phase::Whole) => {
                    each!(|at, sums, _| {
                        out.put_bytes::<WHOLE>(
                            at,
                            low_bytes(levels.round_lanes(scaled(S::F32::read(sums), scale, bias))),
                        )
                    })
                }
                (Output::Bytes(&Requantize { levels, .. }), Phase::First) => {
                    each!(|_, sums, bytes| levels
                        .round_lanes(scaled(S::F32::read(sums), scale, bias))
                        .write_bytes(bytes));
                }
                (Output::Bytes(&Requantize { sum, .. }), Phase::Second) => match sum.zip(before) {
                    Some((ByteSum { origins, factors, levels }, residual)) => {
                        each!(|at, _, bytes| {
                            let other = origins[1].centred(residual.bytes::<S, WHOLE>(simd, at));
                            let own = origins[0].centred(S::F32::read_bytes(bytes));
                            let total =
                                own.mul_add(simd.splat(factors[0]), other * simd.splat(factors[1]));
                            out.put_bytes::<WHOLE>(at, low_bytes(levels.round_lanes(total)))
                        })
                    }
                    None => each!(|at, _, bytes| out.put_bytes::<WHOLE>(at, *bytes.cast())),
                },
            }
        }
    }
}

/// Takes `zero * total` from each sum. A row of `totals` is one vector, which serves all columns.
pub(super) fn subtract_zeros(isa: Isa, sums: &mut [f32], zeros: &[i32], totals: &[f32]) {
    struct Subtracting<'a>(&'a mut [f32], &'a [i32], &'a [f32]);
    impl Kernel for Subtracting<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, _: S) {
            let Self(sums, zeros, totals) = self;
            for (sums, &totals) in
                sums.chunks_exact_mut(zeros.len()).zip(totals.as_chunks::<LANES>().0)
            {
                for (sums, &zeros) in
                    sums.as_chunks_mut::<LANES>().0.iter_mut().zip(zeros.as_chunks::<LANES>().0)
                {
                    for lane in 0..LANES {
                        let term = totals[lane].to_bits().wrapping_mul(zeros[lane] as u32);
                        sums[lane] = f32::from_bits(sums[lane].to_bits().wrapping_sub(term));
                    }
                }
            }
        }
    }
    isa.run(Subtracting(sums, zeros, totals));
}

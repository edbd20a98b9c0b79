//! From sums to results. `docs/numerics.md` states the roundings.

use std::ops::Range;

use bandwise_simd::bytes::{Levels, Origin, look_up};
use bandwise_simd::{
    Activation, F32x16, Isa, Kernel, LANES, Simd, Vector, opaque, prefetch, prefetch_to_write,
};
use bandwise_storage::ElementType;

use super::Block;
use super::grid::{Grid, Piece};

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

/// The address of each line's first element, the bytes from one of its rows to the next, and the
/// elements from one column to the next.
#[derive(Clone, Copy, Debug)]
pub struct Lines<'a> {
    pub starts: &'a [*mut u8],
    pub row_step: isize,
    pub step: isize,
}

impl Lines<'_> {
    /// The first row of a piece, for elements of `size` bytes.
    #[inline(always)]
    fn place(self, piece: Piece, columns: &Range<usize>, size: isize) -> Place {
        let Self { starts, row_step, step } = self;
        let offset = piece.start as isize * row_step + columns.start as isize * step * size;
        Place {
            first: starts[piece.line].wrapping_offset(offset),
            row_step,
            step,
            count: columns.len(),
        }
    }
}

/// Some columns of a row.
#[derive(Clone, Copy)]
struct Place {
    first: *mut u8,
    row_step: isize,
    step: isize,
    count: usize,
}

/// Every method needs the place to be valid, for elements of its type. Unless it is `WHOLE`, it has
/// at most one vector.
impl Place {
    #[inline(always)]
    fn next_row(&mut self) {
        self.first = self.first.wrapping_offset(self.row_step);
    }

    #[inline(always)]
    unsafe fn get<T: Copy + Default, const WHOLE: bool>(self, vector: usize) -> [T; LANES] {
        let mut lanes = [T::default(); LANES];
        // SAFETY: the caller vouches for the place.
        unsafe {
            if WHOLE {
                return self.first.cast::<[T; LANES]>().add(vector).read();
            }
            copy_short((self.first.cast(), self.step), (lanes.as_mut_ptr(), 1), self.count);
        }
        lanes
    }

    #[inline(always)]
    unsafe fn put<T: Copy, const WHOLE: bool>(self, vector: usize, lanes: [T; LANES]) {
        // SAFETY: the caller vouches for the place.
        unsafe {
            if WHOLE {
                return self.first.cast::<[T; LANES]>().add(vector).write(lanes);
            }
            copy_short((lanes.as_ptr(), 1), (self.first.cast(), self.step), self.count);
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

/// A loop over the sums. A table or an activation comes between two of them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// From the sums to the output.
    Whole,
    /// From the sums to scratch, and from there to the output.
    First,
    Second,
}

/// Only [`Block::finish`] makes one, and vouches for its rows and columns.
struct Pass<'a> {
    block: &'a Block<'a>,
    phase: Phase,
    grid: Grid,
    slots: Range<usize>,
    columns: Range<usize>,
    /// Whether the columns of the output and of the residuals follow each other.
    are_dense: bool,
    sums: *mut f32,
    bytes: *mut u8,
}

impl Block<'_> {
    /// # Safety
    /// As for [`compute`](Self::compute), over these slots and columns, whose sums are given.
    pub(super) unsafe fn finish(
        &self,
        (grid, slots): (Grid, Range<usize>),
        columns: Range<usize>,
        sums: &mut [f32],
        bytes: &mut [u8],
    ) {
        let (isa, bytes) = (self.panels.isa, &mut bytes[..sums.len()]);
        let are_dense =
            self.residuals.iter().flatten().chain([&self.out]).all(|lines| lines.step == 1);
        let pass = |phase, sums: &mut [f32], bytes: &mut [u8]| {
            let (slots, columns) = (slots.clone(), columns.clone());
            let (sums, bytes) = (sums.as_mut_ptr(), bytes.as_mut_ptr());
            isa.run(&Pass { block: self, phase, grid, slots, columns, are_dense, sums, bytes });
        };
        match self.finish.output {
            Output::Floats(Some(activation)) if activation.bounds().is_none() => {
                pass(Phase::First, sums, bytes);
                activation.apply_in_place(isa, sums);
                pass(Phase::Second, sums, bytes);
            }
            Output::Bytes(Requantize { table: Some(table), .. }) => {
                pass(Phase::First, sums, bytes);
                look_up(isa, table, bytes);
                pass(Phase::Second, sums, bytes);
            }
            _ => pass(Phase::Whole, sums, bytes),
        }
    }
}

impl Kernel for &Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Range { start: mut column, end } = self.columns;
        while column < end {
            let whole = if self.are_dense { (end - column) / LANES } else { 0 };
            column += match whole {
                4.. if const { S::REGISTERS >= 32 } => self.vectors::<S, 4, true>(simd, column),
                2.. if const { S::REGISTERS >= 32 } => self.vectors::<S, 2, true>(simd, column),
                1.. if const { S::IS_TUNED } => self.vectors::<S, 1, true>(simd, column),
                _ => self.vectors::<S, 1, false>(simd, column),
            };
        }
    }
}

impl Pass<'_> {
    /// Finishes `N` vectors of each row, and returns the number of their lanes.
    #[inline(always)]
    fn vectors<S: Simd, const N: usize, const WHOLE: bool>(&self, simd: S, column: usize) -> usize {
        let (&Block { finish, out, residuals, panels, .. }, phase) = (self.block, self.phase);
        let columns = column..self.columns.end.min(column + N * LANES);
        let [mut scale, mut bias] = [[simd.splat(1.0); N], [simd.splat(0.0); N]];
        for (vectors, values) in [(&mut scale, finish.scale), (&mut bias, finish.bias)] {
            for at in 0..N {
                if let Some(values) = values {
                    vectors[at] = simd.load_partial(&values[columns.clone()][at * LANES..]);
                }
            }
        }
        let width = self.columns.len().next_multiple_of(LANES);
        let size = if matches!(finish.output, Output::Bytes(_)) { 1 } else { 4 };
        let (ahead, is_last) = (self.slots.len() as isize, phase != Phase::First);
        // Runs the body for each row, with its sums, its bytes in scratch, and its three places.
        macro_rules! rows {
            (|$sums:pat_param, $bytes:pat_param, $places:pat_param| $body:expr) => {
                for piece in self.grid.pieces(self.slots.clone()) {
                    let mut places = [out.place(piece, &columns, size); 3];
                    for at in 0..2 {
                        if let Some(lines) = residuals[at] {
                            places[1 + at] = lines.place(piece, &columns, size);
                        }
                    }
                    let offset = piece.slot * width + (column - self.columns.start);
                    let (mut sums, mut bytes) = (self.sums.wrapping_add(offset), self.bytes.wrapping_add(offset));
                    for _ in 0..piece.len {
                        let ($sums, $bytes, $places) = (sums, bytes, places);
                        for line in 0..if WHOLE && is_last { (N * LANES * size as usize).div_ceil(64) } else { 0 } {
                            let next = |at: usize| places[at].first.wrapping_offset(ahead * places[at].row_step).wrapping_add(64 * line);
                            prefetch_to_write(simd, next(0));
                            if residuals[0].is_some() {
                                prefetch(next(1));
                            }
                        }
                        // SAFETY: the scratches hold whole vectors of each slot, the token proves the
                        // instructions, and `Block::finish` vouches for the places.
                        unsafe { $body };
                        (sums, bytes) = (sums.wrapping_add(width), bytes.wrapping_add(width));
                        for at in 0..3 {
                            places[at].next_row();
                        }
                    }
                }
            };
        }
        macro_rules! vectors {
            (|$at:ident| $vector:expr) => {{
                let mut vectors = scale;
                for $at in 0..N {
                    vectors[$at] = $vector;
                }
                vectors
            }};
        }
        macro_rules! scaled {
            ($sums:ident, $at:ident) => {
                S::F32::read($sums.add($at * LANES)).bits_to_float().mul_add(scale[$at], bias[$at])
            };
        }
        macro_rules! put_levels {
            ($out:ident, $levels:ident, $vectors:expr) => {{
                let bytes = $levels.round_vectors(simd, $vectors);
                for at in 0..N {
                    $out.put::<u8, WHOLE>(at, bytes[at]);
                }
            }};
        }
        match (finish.output, phase) {
            (Output::Sums, _) => rows!(|sums, _, [out, ..]| for at in 0..N {
                out.put::<_, WHOLE>(at, S::F32::read(sums.add(at * LANES)).to_array());
            }),
            (Output::Floats(activation), _) => {
                let (bounds, is_float) =
                    (activation.and_then(Activation::bounds), panels.lane().is_float());
                rows!(|sums, _, [out, before, after]| {
                    let mut x = vectors!(|at| S::F32::read(sums.add(at * LANES)));
                    if phase != Phase::Second {
                        x = if is_float {
                            vectors!(|at| x[at] + bias[at])
                        } else {
                            vectors!(|at| scaled!(sums, at))
                        };
                        if residuals[0].is_some() {
                            x = vectors!(|at| x[at] + simd.load(&before.get::<_, WHOLE>(at)));
                        }
                    }
                    if phase == Phase::First {
                        for at in 0..N {
                            x[at].write(sums.add(at * LANES));
                        }
                    } else {
                        if let Some((min, max)) = bounds {
                            x = vectors!(|at| x[at]
                                .at_least(simd.splat(min))
                                .at_most(simd.splat(max)));
                        }
                        if residuals[1].is_some() {
                            x = vectors!(|at| x[at] + simd.load(&after.get::<_, WHOLE>(at)));
                        }
                        for at in 0..N {
                            out.put::<_, WHOLE>(at, x[at].to_array());
                        }
                    }
                });
            }
            (Output::Bytes(&Requantize { levels, .. }), Phase::First) => rows!(|sums, bytes, _| {
                bytes
                    .cast::<[[u8; LANES]; N]>()
                    .write(levels.round_vectors(simd, vectors!(|at| scaled!(sums, at))))
            }),
            (Output::Bytes(&Requantize { levels: own_levels, sum, .. }), _) => {
                match sum.filter(|_| residuals[0].is_some()) {
                    Some(ByteSum { origins, factors, levels }) => {
                        let (factors, shift) = (
                            [simd.splat(factors[0]), simd.splat(factors[1])],
                            own_levels.zero - origins[0].zero,
                        );
                        rows!(|sums, bytes, [out, before, _]| {
                            let own = match phase {
                                Phase::Whole => {
                                    vectors!(|at| own_levels.centred(scaled!(sums, at), shift))
                                }
                                _ => vectors!(|at| origins[0]
                                    .centred(S::F32::read_bytes(bytes.add(at * LANES)))),
                            };
                            let other = vectors!(|at| origins[1]
                                .centred(S::F32::read_bytes(before.get::<u8, WHOLE>(at).as_ptr())));
                            put_levels!(
                                out,
                                levels,
                                vectors!(|at| own[at].mul_add(factors[0], other[at] * factors[1]))
                            )
                        })
                    }
                    None if phase == Phase::Whole => {
                        rows!(|sums, _, [out, ..]| put_levels!(
                            out,
                            own_levels,
                            vectors!(|at| scaled!(sums, at))
                        ))
                    }
                    None => rows!(|_, bytes, [out, ..]| for at in 0..N {
                        out.put::<u8, WHOLE>(
                            at,
                            bytes.add(at * LANES).cast::<[u8; LANES]>().read(),
                        );
                    }),
                }
            }
        }
        N * LANES
    }
}

/// Takes `zero * total` from each sum. There is a total for each row, or for each sum.
pub(super) fn subtract_zeros(isa: Isa, sums: &mut [f32], zeros: &[i32], totals: &[f32]) {
    struct Subtracting<'a>(&'a mut [f32], &'a [i32], &'a [f32]);
    impl Kernel for Subtracting<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, _: S) {
            let Self(sums, zeros, totals) = self;
            let are_apart = totals.len() == sums.len();
            for (row, sums) in sums.chunks_exact_mut(zeros.len()).enumerate() {
                let totals = match are_apart {
                    true => totals.as_chunks::<LANES>().0[row],
                    false => [totals[row]; LANES],
                };
                for at in 0..sums.len() / LANES {
                    // With the index in sight, the optimiser would gather a lane from each of many vectors.
                    let at = opaque(at as isize) as usize;
                    let (sums, zeros) = (
                        &mut sums.as_chunks_mut::<LANES>().0[at],
                        zeros.as_chunks::<LANES>().0[at],
                    );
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

//! Elementwise loops over operands of any layouts: the safe face of [`tiles`].
#![allow(unsafe_code)]

mod tiles;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_storage::{Element, ElementType};

use crate::Result;
use crate::dispatch::{always_inline, is_f32, vectorised_if};
use crate::operand::{Input, Output};
use tiles::{Tile, TileNeeds};

/// One elementwise call with `I` inputs, of which `None` stands for the output.
pub(crate) struct Zip<'a, const I: usize> {
    pub(crate) operation: &'static str,
    pub(crate) isa: Isa,
    pub(crate) inputs: [Option<Input<'a>>; I],
    pub(crate) output: Output<'a>,
}

impl<const I: usize> Zip<'_, I> {
    /// For functions that do the same to signed and unsigned integers, which then share a loop.
    pub(crate) fn unsigned(self) -> Self {
        let inputs = self.inputs.map(|input| input.map(Input::unsigned));
        Self { inputs, output: self.output.unsigned(), ..self }
    }

    /// Applies a function of vectors. `N` is `I + 1`.
    pub(crate) fn vectors<const N: usize>(self, function: impl VectorFunction<I>) -> Result<()> {
        let isa = self.isa;
        let needs = TileNeeds { in_place: I, shortest_row: 3 * LANES, whole_vectors: true };
        self.for_each_tile::<N>(([ElementType::F32; I], ElementType::F32), needs, &|tile: &Tile<
            N,
        >| {
            isa.run(VectorLoop { tile, function });
        })
    }
}

/// A function of `I` vectors. [`vector_function`] writes one.
pub(crate) trait VectorFunction<const I: usize>: Copy {
    fn apply<V: F32x16>(self, inputs: [V; I]) -> V;
}

/// A [`VectorFunction`] from the text of a closure that captures nothing. `V` names the vector.
macro_rules! vector_function {
    (|$($input:ident),*| $result:expr) => {{
        const INPUTS: usize = [$(stringify!($input)),*].len();
        #[derive(Clone, Copy)]
        struct Function;
        impl $crate::zip::VectorFunction<INPUTS> for Function {
            #[inline(always)]
            fn apply<V: bandwise_simd::F32x16>(self, [$($input),*]: [V; INPUTS]) -> V {
                $result
            }
        }
        Function
    }};
}
pub(crate) use vector_function;

struct VectorLoop<'a, F, const I: usize, const N: usize> {
    tile: &'a Tile<N>,
    function: F,
}

impl<F: VectorFunction<I>, const I: usize, const N: usize> Kernel for VectorLoop<'_, F, I, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { tile, function } = self;
        let columns = tile.columns;
        for row in 0..tile.rows {
            let to = tile.row::<f32>(0, row);
            let from: [*mut f32; I] = std::array::from_fn(|input| tile.row(input + 1, row));
            let step = always_inline!(|column: usize, count: usize| {
                let mut inputs = [simd.splat(0.0); I];
                // SAFETY: the token proves the instruction set, and the lanes lie in the row.
                // All are read before any is written, so an input may be the output.
                unsafe {
                    for (vector, from) in inputs.iter_mut().zip(from) {
                        *vector = Vector::read_partial(from.add(column), count);
                    }
                    function.apply(inputs).write_partial(to.add(column), count);
                }
            });
            if const { !S::IS_TUNED } {
                for column in (0..columns).step_by(LANES) {
                    step(column, LANES.min(columns - column));
                }
                continue;
            }
            for vector in 0..columns / LANES {
                step(vector * LANES, LANES);
            }
            if columns % LANES != 0 {
                step(columns - columns % LANES, columns % LANES);
            }
        }
    }
}

/// The compiler's loops want long rows.
const fn scalar_needs(in_place: bool) -> TileNeeds {
    TileNeeds { in_place: in_place as usize, shortest_row: 8 * LANES, whole_vectors: false }
}

macro_rules! scalar_zip {
    ($inputs:literal, $operands:literal $(, $other:ident: $type:ident at $at:literal)*) => {
        impl Zip<'_, $inputs> {
            /// Applies a function of elements, compiled for each instruction set if `TUNED`.
            pub(crate) fn elements<const TUNED: bool, A: Element, $($type: Element,)* O: Element>(
                self,
                function: impl Fn(A $(, $type)*) -> O,
            ) -> Result<()> {
                let isa = self.isa;
                // The compiler's test for overlap rejects a loop that works in place unless it
                // reads and writes through one pointer. Other types go through a buffer instead.
                let in_place = const { is_f32::<A>() && is_f32::<O>() };
                let types = ([A::TYPE $(, $type::TYPE)*], O::TYPE);
                self.for_each_tile::<$operands>(types, scalar_needs(in_place), &|tile: &Tile<$operands>| {
                    vectorised_if!(TUNED, isa, for row in 0..tile.rows {
                        let (to, first) = (tile.row::<O>(0, row), tile.row::<A>(1, row));
                        $(let $other = tile.row::<$type>($at, row);)*
                        let each = always_inline!(|first: *mut A| for column in 0..tile.columns {
                            // SAFETY: the column lies in the row, and the types were checked.
                            unsafe {
                                to.add(column).write(function(*first.add(column) $(, *$other.add(column))*));
                            }
                        });
                        if const { is_f32::<A>() && is_f32::<O>() } && first == to.cast() {
                            each(to.cast());
                        } else {
                            each(first);
                        }
                    })
                })
            }
        }
    };
}

scalar_zip!(1, 2);
scalar_zip!(2, 3, second: B at 2);
scalar_zip!(3, 4, second: B at 2, third: C at 3);

impl Zip<'_, 1> {
    /// Applies a function of slices, whose input is `None` if the output holds it.
    pub(crate) fn slices<A: Element, O: Element>(
        self,
        function: impl Fn(Option<&[A]>, &mut [O]),
    ) -> Result<()> {
        self.for_each_tile::<2>(([A::TYPE], O::TYPE), scalar_needs(true), &|tile: &Tile<2>| {
            for row in 0..tile.rows {
                let (to, from) = (tile.row::<O>(0, row), tile.row::<A>(1, row));
                // SAFETY: both rows hold valid elements of the checked types, and the input's slice
                // is made only if it is apart from the output's.
                unsafe {
                    let input =
                        (from != to.cast()).then(|| std::slice::from_raw_parts(from, tile.columns));
                    function(input, std::slice::from_raw_parts_mut(to, tile.columns));
                }
            }
        })
    }
}

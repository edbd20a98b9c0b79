//! Elementwise loops over operands of any layouts.
//!
//! [`tiles`] cuts the operands into tiles whose rows are contiguous. The loops here run along those
//! rows, with a function of vectors, of single elements or of slices.
#![allow(unsafe_code)]

pub(crate) mod pipeline;
mod tiles;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_storage::{Element, ElementType};

use crate::dispatch::{always_inline, is_f32, vectorised_if};
use crate::erased::{Input, Output};
use crate::error::Result;
use tiles::{Tile, TileNeeds};

/// Tells `Zip::elements` to compile its loop for every instruction set.
pub(crate) const EVERY_ISA: bool = true;
/// Tells `Zip::elements` to compile its loop once, for the target's baseline instructions.
pub(crate) const BASELINE: bool = false;

/// The shortest row that is fast in a loop of explicit vectors.
const SHORTEST_VECTOR_ROW: usize = 3 * LANES;
/// The shortest row that is fast in a loop that the compiler vectorises and unrolls.
const SHORTEST_SCALAR_ROW: usize = 8 * LANES;

/// The operands of one elementwise call with `I` inputs.
pub(crate) struct Zip<'a, const I: usize> {
    /// The name that errors give.
    operation: &'static str,
    isa: Isa,
    /// An input that is `None` is the output itself.
    inputs: [Option<Input<'a>>; I],
    output: Output<'a>,
}

impl<'a, const I: usize> Zip<'a, I> {
    #[inline]
    pub(crate) fn new(
        operation: &'static str,
        isa: Isa,
        inputs: [Option<Input<'a>>; I],
        output: Output<'a>,
    ) -> Self {
        Self { operation, isa, inputs, output }
    }

    /// Views signed integers as unsigned, so that a function which treats both alike has one loop.
    pub(crate) fn unsigned(self) -> Self {
        let inputs = self.inputs.map(|input| input.map(Input::unsigned));
        Self { inputs, output: self.output.unsigned(), ..self }
    }

    /// Applies a function of vectors to operands of `f32`.
    pub(crate) fn vectors<const N: usize>(self, function: impl VectorFunction<I, N>) -> Result<()> {
        let isa = self.isa;
        let needs = TileNeeds {
            input_types: [ElementType::F32; I],
            output_type: ElementType::F32,
            in_place_inputs: I,
            shortest_row: SHORTEST_VECTOR_ROW,
            whole_vectors_are_fast: true,
        };
        self.for_each_tile::<N>(needs, &|tile| isa.run(VectorLoop { tile, function }))
    }
}

/// A function of `I` vectors, which [`vector_function`] writes. With the output, it has `N`
/// operands; stable Rust cannot write `I + 1` in a type.
pub(crate) trait VectorFunction<const I: usize, const N: usize>: Copy {
    fn apply<V: F32x16>(self, inputs: [V; I]) -> V;
}

/// Makes a [`VectorFunction`] from the text of a closure that captures nothing. A real closure
/// could not be generic over the type of vector.
macro_rules! vector_function {
    (|$($input:ident),*| $result:expr) => {{
        const INPUTS: usize = [$(stringify!($input)),*].len();

        #[derive(Clone, Copy)]
        struct Function;

        impl $crate::zip::VectorFunction<INPUTS, { INPUTS + 1 }> for Function {
            #[inline(always)]
            fn apply<V: bandwise_simd::F32x16>(self, [$($input),*]: [V; INPUTS]) -> V {
                $result
            }
        }

        Function
    }};
}
pub(crate) use vector_function;

/// The kernel that applies a [`VectorFunction`] to one tile of `f32`.
struct VectorLoop<'a, F, const I: usize, const N: usize> {
    tile: &'a Tile<N>,
    function: F,
}

impl<F: VectorFunction<I, N>, const I: usize, const N: usize> Kernel for VectorLoop<'_, F, I, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { tile, function } = self;
        let columns = tile.columns;
        for row in 0..tile.rows {
            let output_row = tile.output_row::<f32>(row);
            let input_rows: [*const f32; I] =
                std::array::from_fn(|input| tile.input_row(input, row));
            let compute_vector = always_inline!(|column: usize, lanes: usize| {
                let mut inputs = [simd.splat(0.0); I];
                // SAFETY: the `Simd` token exists only if the CPU has its instructions. The lanes
                // lie in the row. All are read before any is written, so an input may be the
                // output.
                unsafe {
                    for (vector, input_row) in inputs.iter_mut().zip(input_rows) {
                        *vector = Vector::read_partial(input_row.add(column), lanes);
                    }
                    function.apply(inputs).write_partial(output_row.add(column), lanes);
                }
            });

            if const { S::IS_TUNED } {
                for vector in 0..columns / LANES {
                    compute_vector(vector * LANES, LANES);
                }
                let rest = columns % LANES;
                if rest != 0 {
                    compute_vector(columns - rest, rest);
                }
            } else {
                // The portable instruction set uses one loop for whole and partial vectors, so that
                // the function is compiled only once for it.
                for column in (0..columns).step_by(LANES) {
                    compute_vector(column, LANES.min(columns - column));
                }
            }
        }
    }
}

/// Defines `Zip::elements` for one number of inputs. Each input after the first is given as a name
/// for its row, a name for its type, and its index.
macro_rules! impl_elements {
    (
        inputs: $inputs:literal,
        later_inputs: [$(($row:ident, $Type:ident, $index:literal)),*]
    ) => {
        impl Zip<'_, $inputs> {
            /// Applies a function of single elements, in a loop that the compiler vectorises.
            /// `PER_ISA` is [`EVERY_ISA`] or [`BASELINE`].
            pub(crate) fn elements<
                const PER_ISA: bool,
                A: Element,
                $($Type: Element,)*
                O: Element,
            >(
                self,
                function: impl Fn(A $(, $Type)*) -> O,
            ) -> Result<()> {
                let isa = self.isa;
                let needs = TileNeeds {
                    input_types: [A::TYPE $(, $Type::TYPE)*],
                    output_type: O::TYPE,
                    in_place_inputs: if has_in_place_loop::<A, O>() { 1 } else { 0 },
                    shortest_row: SHORTEST_SCALAR_ROW,
                    whole_vectors_are_fast: false,
                };
                self.for_each_tile::<{ $inputs + 1 }>(needs, &|tile| {
                    vectorised_if!(PER_ISA, isa, for row in 0..tile.rows {
                        let output_row = tile.output_row::<O>(row);
                        let first_row = tile.input_row::<A>(0, row);
                        $(let $row = tile.input_row::<$Type>($index, row);)*

                        let compute_row = always_inline!(|first_row: *const A| {
                            for column in 0..tile.columns {
                                // SAFETY: the column lies in the row, and the types were checked.
                                unsafe {
                                    let first = *first_row.add(column);
                                    let result = function(first $(, *$row.add(column))*);
                                    output_row.add(column).write(result);
                                }
                            }
                        });
                        let output_as_input = output_row.cast_const().cast::<A>();
                        if const { has_in_place_loop::<A, O>() } && first_row == output_as_input {
                            compute_row(output_as_input);
                        } else {
                            compute_row(first_row);
                        }
                    })
                })
            }
        }
    };
}

impl_elements!(inputs: 1, later_inputs: []);
impl_elements!(inputs: 2, later_inputs: [(second_row, B, 1)]);
impl_elements!(inputs: 3, later_inputs: [(second_row, B, 1), (third_row, C, 2)]);

/// Whether a function from `A` to `O` gets a second loop, for when its first input is the output.
///
/// The compiler tests at run time whether the input and the output overlap, and runs scalar code if
/// they do. A second loop that reads and writes through one pointer avoids that test. Only `f32` is
/// worth such a loop; other types that work in place go through a buffer.
const fn has_in_place_loop<A: Element, O: Element>() -> bool {
    is_f32::<A>() && is_f32::<O>()
}

impl Zip<'_, 1> {
    /// Applies a function of slices. Its input is `None` if the output slice holds the input.
    pub(crate) fn slices<A: Element, O: Element>(
        self,
        function: impl Fn(Option<&[A]>, &mut [O]),
    ) -> Result<()> {
        let needs = TileNeeds {
            input_types: [A::TYPE],
            output_type: O::TYPE,
            in_place_inputs: 1,
            shortest_row: SHORTEST_SCALAR_ROW,
            whole_vectors_are_fast: false,
        };
        self.for_each_tile::<2>(needs, &|tile| {
            for row in 0..tile.rows {
                let output_row = tile.output_row::<O>(row);
                let input_row = tile.input_row::<A>(0, row);
                let input = if input_row.addr() == output_row.addr() {
                    None
                } else {
                    // SAFETY: the row holds valid elements of the checked type, and is apart from
                    // the output's.
                    Some(unsafe { std::slice::from_raw_parts(input_row, tile.columns) })
                };
                // SAFETY: the row holds valid elements of the checked type, and no other slice of
                // it exists.
                let output = unsafe { std::slice::from_raw_parts_mut(output_row, tile.columns) };
                function(input, output);
            }
        })
    }
}

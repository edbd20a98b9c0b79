//! Several cheap elementwise steps in a row, with the values between them kept in registers.
//!
//! The steps are known only at run time, so the kernel is a small interpreter. It takes a *strip*
//! of several vectors through each step, which spreads the cost of choosing the step over them all.
//! A strip lies along a row where the row is long enough, and down the rows elsewhere, so the few
//! channels of a pixel are computed as fast as a long row.

use std::array::from_fn;
use std::ops::Range;

use bandwise_simd::{
    Activation, F32x16, Isa, Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Simd,
    Vector, math, prefetch_to_l1,
};
use bandwise_storage::ElementType;
use bandwise_view::{View, ViewMut};

use super::Zip;
use super::tiles::{Tile, TileNeeds};
use crate::dispatch::always_inline;
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};

const NAME: &str = "pipeline";

/// The most inputs that a [`pipeline`] can have.
pub const MAX_PIPELINE_INPUTS: usize = 5;

/// The number of vectors in a full strip.
const STRIP_VECTORS: usize = 8;
/// How many vectors ahead the streamed input is prefetched. Choosing the steps takes so many
/// instructions that the CPU would not look far enough ahead by itself.
const PREFETCH_VECTORS: usize = 4 * STRIP_VECTORS;
/// Rows shorter than this leave most lanes idle, and are joined through buffers.
const SHORTEST_ROW: usize = LANES / 2;

/// One step of a [`pipeline`], which replaces the running value `x`. Each `usize` is the position
/// of one of the pipeline's inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PipelineStep {
    /// `x` plus an input.
    Add(usize),
    /// `x` minus an input.
    Sub(usize),
    /// `x` times an input.
    Mul(usize),
    /// `x` divided by an input.
    Div(usize),
    /// `x` times an input if `x` is negative, else `x`.
    Prelu(usize),
    /// `x` times one input plus another, rounded once.
    ScaleAndShift {
        /// The input that multiplies `x`.
        scale: usize,
        /// The input that is added.
        shift: usize,
    },
    /// `x` clamped between two bounds. If they cross, `max` wins.
    Clamp {
        /// The lower bound.
        min: f32,
        /// The upper bound.
        max: f32,
    },
    /// [`Activation::LeakyRelu`] with this slope.
    LeakyRelu(f32),
    /// [`Activation::HardSigmoid`].
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// [`Activation::HardSwish`].
    HardSwish,
}

impl PipelineStep {
    /// The step that applies an activation, or `None` if the activation is transcendental. Such a
    /// function takes far longer than a pass over memory, and so gains little from a pipeline.
    pub fn activation(activation: Activation) -> Option<Self> {
        match activation {
            Activation::LeakyRelu(slope) => Some(Self::LeakyRelu(slope)),
            Activation::HardSigmoid { alpha, beta } => Some(Self::HardSigmoid { alpha, beta }),
            Activation::HardSwish => Some(Self::HardSwish),
            other => other.bounds().map(|(min, max)| Self::Clamp { min, max }),
        }
    }

    /// The highest position of an input that the step reads, if it reads any.
    fn last_input(self) -> Option<usize> {
        match self {
            Self::Add(input)
            | Self::Sub(input)
            | Self::Mul(input)
            | Self::Div(input)
            | Self::Prelu(input) => Some(input),
            Self::ScaleAndShift { scale, shift } => Some(scale.max(shift)),
            Self::Clamp { .. }
            | Self::LeakyRelu(_)
            | Self::HardSigmoid { .. }
            | Self::HardSwish => None,
        }
    }
}

/// Takes each element of the first input through `steps`, in one pass over memory. Every input
/// broadcasts to the shape of `output`. The bits are those of a separate kernel for each step.
///
/// ```
/// use bandwise_ops::{PipelineStep, pipeline};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let pixels = View::from_slice(&[1.0, 2.0, -3.0, 4.0], &[2, 2])?;
/// let gains = View::from_slice(&[10.0, 100.0], &[2])?;
/// let steps = [PipelineStep::Mul(1), PipelineStep::Clamp { min: 0.0, max: 255.0 }];
/// let mut values = [0.0; 4];
/// pipeline(Isa::best(), &[pixels, gains], &steps, ViewMut::from_slice(&mut values, &[2, 2])?)?;
/// assert_eq!(values, [10.0, 200.0, 0.0, 255.0]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
///
/// # Errors
/// If there are no inputs or more than [`MAX_PIPELINE_INPUTS`], if a step reads an input that is
/// not there, or if an input does not broadcast.
pub fn pipeline(
    isa: Isa,
    inputs: &[View<'_, f32>],
    steps: &[PipelineStep],
    mut output: ViewMut<'_, f32>,
) -> Result<()> {
    let count = inputs.len();
    if !(1..=MAX_PIPELINE_INPUTS).contains(&count) {
        refuse!(NAME, "it takes 1 to {MAX_PIPELINE_INPUTS} inputs, not {count}");
    }
    for step in steps {
        if step.last_input().is_some_and(|input| input >= count) {
            refuse!(NAME, "{step:?} reads past the {count} inputs");
        }
    }

    // Scalars are kept out of the tiles, where each would be repeated through a buffer.
    let mut sources = [Source::Scalar([0.0; LANES]); MAX_PIPELINE_INPUTS];
    let mut tensors = [None; MAX_PIPELINE_INPUTS];
    let mut tensor_count = 0;
    for (source, input) in sources.iter_mut().zip(inputs) {
        Input::new(input).check_broadcast(NAME, output.shape())?;
        if input.len() == 1
            && let Some(&scalar) = input.iter().next()
        {
            *source = Source::Scalar([scalar; LANES]);
        } else {
            *source = Source::Tensor(tensor_count);
            tensors[tensor_count] = Some(Input::new(input));
            tensor_count += 1;
        }
    }

    // These numbers of inputs share their tiling code with other kernels. The generic arguments
    // count the inputs, and the operands with the output.
    let pipeline = Pipeline { isa, steps, sources };
    let output = Output::new(&mut output);
    match tensor_count {
        0 | 1 => pipeline.run::<1, 2>(tensors, output),
        2 => pipeline.run::<2, 3>(tensors, output),
        3 => pipeline.run::<3, 4>(tensors, output),
        _ => pipeline.run::<MAX_PIPELINE_INPUTS, { MAX_PIPELINE_INPUTS + 1 }>(tensors, output),
    }
}

/// Where the kernel finds one of a pipeline's inputs.
#[derive(Clone, Copy)]
enum Source {
    /// The input has one element, which fills this vector.
    Scalar([f32; LANES]),
    /// The input is the one at this position in each tile.
    Tensor(usize),
}

/// Steps that have been checked against their inputs.
struct Pipeline<'a> {
    isa: Isa,
    steps: &'a [PipelineStep],
    /// A source for each input. Those past the last input are never read.
    sources: [Source; MAX_PIPELINE_INPUTS],
}

impl Pipeline<'_> {
    /// Computes the output from the first `I` of `tensors`, which must hold all that are there.
    fn run<const I: usize, const N: usize>(
        &self,
        tensors: [Option<Input<'_>>; MAX_PIPELINE_INPUTS],
        output: Output<'_>,
    ) -> Result<()> {
        let needs = TileNeeds {
            input_types: [ElementType::F32; I],
            output_type: ElementType::F32,
            in_place_inputs: I,
            shortest_row: SHORTEST_ROW,
            whole_vectors_are_fast: true,
        };
        let zip = Zip::new(NAME, self.isa, from_fn(|input| tensors[input]), output);
        zip.for_each_tile::<N>(needs, &|tile| {
            // SAFETY: the planes are those of a tile, or of scalars that outlive the call.
            unsafe { self.compute_tile(&self.planes(tile), tile.rows, tile.columns) }
        })
    }

    /// Where each operand of a tile lies.
    fn planes<const N: usize>(&self, tile: &Tile<N>) -> Planes {
        let inputs = self.sources.each_ref().map(|source| match *source {
            Source::Scalar(ref lanes) => Plane { start: lanes.as_ptr(), down: 0, across: 0 },
            Source::Tensor(input) => Plane::of_rows(|row| tile.input_row(input, row)),
        });
        let streamed = Plane::of_rows(|row| tile.input_row(0, row));
        let output = Plane::of_rows(|row| tile.output_row::<f32>(row).cast_const());
        Planes { inputs, streamed, output }
    }

    /// Covers a tile with full strips as far as they go, and the rest with single vectors.
    ///
    /// # Safety
    /// Over `rows` by `columns`, the planes of the inputs are readable and that of the output is
    /// writable. The output overlaps no input that a step reads.
    unsafe fn compute_tile(&self, planes: &Planes, rows: usize, columns: usize) {
        let along_columns = columns - columns % (STRIP_VECTORS * LANES);
        let whole_columns = columns - columns % LANES;
        let down_rows = rows - rows % STRIP_VECTORS;
        let areas = [
            (Strip::Along, 0..rows, 0..along_columns),
            (Strip::Down, 0..down_rows, along_columns..whole_columns),
            (Strip::Down, 0..down_rows, whole_columns..columns),
            (Strip::OneVector, down_rows..rows, along_columns..whole_columns),
            (Strip::OneVector, down_rows..rows, whole_columns..columns),
        ];
        for (strip, rows, columns) in areas {
            if !rows.is_empty() && !columns.is_empty() {
                self.isa.run(Area { steps: self.steps, planes, strip, rows, columns });
            }
        }
    }
}

/// The elements of one operand in a tile.
#[derive(Clone, Copy)]
struct Plane {
    start: *const f32,
    /// The elements from one row to the next.
    down: isize,
    /// The elements from one column to the next: 1, or 0 for a scalar.
    across: isize,
}

impl Plane {
    /// The plane whose evenly spaced rows start at these addresses.
    fn of_rows(row_start: impl Fn(usize) -> *const f32) -> Self {
        let start = row_start(0);
        let row_bytes = row_start(1).addr().wrapping_sub(start.addr()) as isize;
        Self { start, down: row_bytes / size_of::<f32>() as isize, across: 1 }
    }

    /// The elements from one place to another that lies `distance` further on.
    #[inline(always)]
    fn offset(self, distance: Position) -> isize {
        distance.row as isize * self.down + distance.column as isize * self.across
    }
}

/// The operands of a tile.
struct Planes {
    inputs: [Plane; MAX_PIPELINE_INPUTS],
    /// The first input that is no scalar, which is usually the one that comes from afar.
    streamed: Plane,
    output: Plane,
}

/// A place in a tile, or the distance between two places.
#[derive(Clone, Copy)]
struct Position {
    row: usize,
    column: usize,
}

/// How the vectors that go through the steps together lie in a tile.
#[derive(Clone, Copy)]
enum Strip {
    /// Side by side in one row.
    Along,
    /// In the same columns of consecutive rows.
    Down,
    OneVector,
}

/// The kernel that computes a rectangle of a tile, under the conditions of
/// [`Pipeline::compute_tile`]. The rectangle holds a whole number of full strips, unless it is taken
/// one vector at a time. Its width is a multiple of a vector's, or less than one vector.
struct Area<'a> {
    steps: &'a [PipelineStep],
    planes: &'a Planes,
    strip: Strip,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Kernel for Area<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        const HALF_STRIP: usize = STRIP_VECTORS / 2;

        let lanes = self.columns.len().min(LANES);
        let is_full_strip = !matches!(self.strip, Strip::OneVector);
        // Each call is a copy of the loop. Where `LANES` is passed, that copy has no masks.
        if const { S::REGISTERS >= LARGE_REGISTER_FILE } && is_full_strip {
            if lanes == LANES {
                self.compute::<S, STRIP_VECTORS>(simd, LANES);
            } else {
                self.compute::<S, STRIP_VECTORS>(simd, lanes);
            }
        } else if const { S::REGISTERS == MEDIUM_REGISTER_FILE } && is_full_strip && lanes == LANES
        {
            self.compute::<S, HALF_STRIP>(simd, LANES);
        } else {
            self.compute::<S, 1>(simd, lanes);
        }
    }
}

impl Area<'_> {
    /// Computes the rectangle `VECTORS` vectors at a time, each of which has this many `lanes`.
    #[inline(always)]
    fn compute<S: Simd, const VECTORS: usize>(&self, simd: S, lanes: usize) {
        let (spacing, height, width) = match self.strip {
            Strip::Along => (Position { row: 0, column: LANES }, 1, VECTORS * LANES),
            Strip::Down | Strip::OneVector => (Position { row: 1, column: 0 }, VECTORS, LANES),
        };
        let mut row = self.rows.start;
        while row < self.rows.end {
            let mut column = self.columns.start;
            while column < self.columns.end {
                let vectors = Vectors { first: Position { row, column }, spacing, lanes };
                // SAFETY: the vectors lie in the rectangle, which is a part of the tile.
                unsafe { self.compute_strip::<S, VECTORS>(simd, vectors) };
                column += width;
            }
            row += height;
        }
    }

    /// Takes one strip through all the steps.
    ///
    /// # Safety
    /// The strip's vectors lie in the tile.
    #[inline(always)]
    unsafe fn compute_strip<S: Simd, const VECTORS: usize>(&self, simd: S, vectors: Vectors) {
        let inputs = &self.planes.inputs;
        // SAFETY: the `Simd` token exists only if the CPU has its instructions, and each input is
        // readable over the tile.
        let read = always_inline!(|input: usize, index: usize| unsafe {
            S::F32::read_partial(vectors.address(inputs[input], index), vectors.lanes)
        });

        for index in 0..VECTORS {
            prefetch_to_l1(vectors.address(self.planes.streamed, PREFETCH_VECTORS + index));
        }

        let mut strip = [simd.splat(0.0); VECTORS];
        update(&mut strip, always_inline!(|_, index| read(0, index)));
        for &step in self.steps {
            apply(simd, step, &mut strip, read);
        }

        for (index, vector) in strip.into_iter().enumerate() {
            let address = vectors.address(self.planes.output, index).cast_mut();
            // SAFETY: the output is writable over the tile.
            unsafe { vector.write_partial(address, vectors.lanes) };
        }
    }
}

/// The place of each vector of a strip.
#[derive(Clone, Copy)]
struct Vectors {
    first: Position,
    /// The distance from each vector to the next.
    spacing: Position,
    /// The number of lanes that each vector has in the tile.
    lanes: usize,
}

impl Vectors {
    /// The address in an operand of the vector at `index`.
    #[inline(always)]
    fn address(self, plane: Plane, index: usize) -> *const f32 {
        let offset = plane.offset(self.first) + index as isize * plane.offset(self.spacing);
        plane.start.wrapping_offset(offset)
    }
}

/// Applies a step to a strip. `read(input, index)` gives an input's vector for the one at `index`.
#[inline(always)]
fn apply<S: Simd, const VECTORS: usize>(
    simd: S,
    step: PipelineStep,
    strip: &mut [S::F32; VECTORS],
    read: impl Fn(usize, usize) -> S::F32,
) {
    match step {
        PipelineStep::Add(input) => {
            update(strip, always_inline!(|x: S::F32, index| x + read(input, index)));
        }
        PipelineStep::Sub(input) => {
            update(strip, always_inline!(|x: S::F32, index| x - read(input, index)));
        }
        PipelineStep::Mul(input) => {
            update(strip, always_inline!(|x: S::F32, index| x * read(input, index)));
        }
        PipelineStep::Div(input) => {
            update(strip, always_inline!(|x: S::F32, index| x / read(input, index)));
        }
        PipelineStep::Prelu(slope) => {
            let prelu = always_inline!(|x: S::F32, index| {
                F32x16::select(x.less(simd.splat(0.0)), x * read(slope, index), x)
            });
            update(strip, prelu);
        }
        PipelineStep::ScaleAndShift { scale, shift } => {
            let multiply_and_add = always_inline!(|x: S::F32, index| {
                x.mul_add(read(scale, index), read(shift, index))
            });
            update(strip, multiply_and_add);
        }
        PipelineStep::Clamp { min, max } => {
            let min = simd.splat(min);
            let max = simd.splat(max);
            update(strip, always_inline!(|x: S::F32, _| x.at_least(min).at_most(max)));
        }
        PipelineStep::LeakyRelu(slope) => {
            update(strip, always_inline!(|x, _| math::leaky_relu(x, slope)));
        }
        PipelineStep::HardSigmoid { alpha, beta } => {
            update(strip, always_inline!(|x, _| math::hard_sigmoid(x, alpha, beta)));
        }
        PipelineStep::HardSwish => update(strip, always_inline!(|x, _| math::hard_swish(x))),
    }
}

/// Replaces each vector of a strip by a function of the vector and its index.
#[inline(always)]
fn update<V: Copy, const VECTORS: usize>(
    strip: &mut [V; VECTORS],
    function: impl Fn(V, usize) -> V,
) {
    for (index, vector) in strip.iter_mut().enumerate() {
        *vector = function(*vector, index);
    }
}

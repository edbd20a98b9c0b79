//! Matrix products, with batches and broadcasting.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_matmul::{Activations, Packed, Product, Right, Scalar, SmallProducts, scratch_len};
use bandwise_plan::Operation;
use bandwise_view::{Shape, View, ViewMut};

use super::epilogue::Epilogue;
use super::held::Held;

// The positions of the stage's first inputs. A packed right operand is not an input.
const LEFT: usize = 0;
const RIGHT: usize = 1;

const NAME: &str = "matmul";
/// How many multiply-adds with int8 activations take the time of one in floats.
const INT8_SPEEDUP: f64 = 2.0;

/// A batch of matrix products, `[.., rows, depth] × [.., depth, columns]`.
///
/// Its inputs are the left operand, the right one unless that is packed, and the residuals. Each
/// has two axes or more, and the leading axes broadcast.
#[derive(Clone, Debug)]
pub struct MatMul<'a, T: Scalar = f32> {
    /// The right operand of every product, if it is a packed constant.
    pub packed: Option<Held<'a, Packed<T>>>,
    /// The steps that follow each sum.
    pub epilogue: Epilogue<'a, T>,
    /// The number of axes of the output.
    pub rank: usize,
    /// The number of terms in each sum.
    pub depth: usize,
    /// The number of columns of the whole output.
    pub columns: usize,
}

/// The inputs of some products. All have the output's leading axes.
struct Matrices<'a, T> {
    left: View<'a, T>,
    /// The right operands, unless the stage holds a packed one.
    right: Option<View<'a, T>>,
    residual: Option<View<'a, T>>,
    residual_after: Option<View<'a, T>>,
}

impl<'a, T> Matrices<'a, T> {
    /// The inputs for one index of the first axis.
    fn select(&self, index: usize) -> Result<Self, Error> {
        let select = |view: &View<'a, T>| view.clone().select(0, index);
        Ok(Self {
            left: select(&self.left)?,
            right: self.right.as_ref().map(select).transpose()?,
            residual: self.residual.as_ref().map(select).transpose()?,
            residual_after: self.residual_after.as_ref().map(select).transpose()?,
        })
    }

    /// The inputs of one tall product of `rows` that does the same work, if every product has the
    /// same right operand and the strides allow.
    fn stacked(&self, rows: usize) -> Option<Self> {
        let mut stacked = Self {
            left: stack(&self.left, rows)?,
            right: None,
            residual: None,
            residual_after: None,
        };
        if let Some(right) = &self.right {
            stacked.right = Some(shared_matrix(right)?);
        }
        if let Some(residual) = &self.residual {
            stacked.residual = Some(stack(residual, rows)?);
        }
        if let Some(residual) = &self.residual_after {
            stacked.residual_after = Some(stack(residual, rows)?);
        }
        Some(stacked)
    }
}

/// A batch of matrices as one matrix of `rows`, if the strides allow.
fn stack<'a, T>(matrices: &View<'a, T>, rows: usize) -> Option<View<'a, T>> {
    let columns = matrices.shape()[matrices.rank() - 1];
    matrices.clone().reshape(&[rows, columns]).ok()
}

/// The one matrix that a batch repeats, or `None` if the batch holds several matrices.
fn shared_matrix<'a, T>(matrices: &View<'a, T>) -> Option<View<'a, T>> {
    let mut matrix = matrices.clone();
    while matrix.rank() > 2 {
        if matrix.shape()[0] > 1 && matrix.strides()[0] != 0 {
            return None;
        }
        matrix = matrix.select(0, 0).ok()?;
    }
    Some(matrix)
}

/// Broadcasts a view of matrices, so that its leading axes are `batch_shape`.
pub(super) fn broadcast_batch<'a, T>(
    matrices: View<'a, T>,
    batch_shape: &[usize],
) -> Result<View<'a, T>, Error> {
    let (leading, matrix_shape) = matrices.shape().split_at(matrices.rank().saturating_sub(2));
    if leading == batch_shape {
        return Ok(matrices);
    }
    let shape: Shape = batch_shape.iter().chain(matrix_shape).copied().collect();
    Ok(matrices.stretch(&shape)?)
}

fn refused(error: bandwise_matmul::Error) -> Error {
    Error::invalid(NAME, error)
}

impl<T: Scalar> MatMul<'_, T> {
    /// Reads a call's inputs, broadcast to the leading axes of its output.
    fn inputs<'c>(&self, call: &Call<'c>, batch_shape: &[usize]) -> Result<Matrices<'c, T>, Error> {
        let read = |input: usize| broadcast_batch(call.input(input)?, batch_shape);
        let factor_inputs = if self.packed.is_some() { 1 } else { 2 };
        let residuals = self.epilogue.residual_inputs(factor_inputs);
        Ok(Matrices {
            left: read(LEFT)?,
            right: if self.packed.is_some() { None } else { Some(read(RIGHT)?) },
            residual: residuals.before_activation.map(read).transpose()?,
            residual_after: residuals.after_activation.map(read).transpose()?,
        })
    }

    /// The columns of the whole output that a call computes.
    fn columns_of(&self, call: &Call<'_>) -> Range<usize> {
        call.region()[self.rank - 1].clone()
    }

    /// Computes a batch with any number of leading axes, in the fastest way that suits it.
    fn multiply_batch(
        &self,
        call: &Call<'_>,
        inputs: Matrices<'_, T>,
        mut out: ViewMut<'_, T>,
        scratch: &mut [T],
    ) -> Result<(), Error> {
        if out.rank() <= 2 {
            return self.multiply_one(call, inputs, out, scratch);
        }

        // One tall product packs the right operand once, and leaves fewer ragged edges.
        let last_axis = out.rank() - 1;
        let all_rows = out.shape()[..last_axis].iter().product();
        let columns = out.shape()[last_axis];
        if let Some(stacked) = inputs.stacked(all_rows)
            && let Ok(tall) = out.reborrow().reshape(&[all_rows, columns])
        {
            return self.multiply_one(call, stacked, tall, scratch);
        }

        if let Some(right) = &inputs.right
            && let &[_, rows, columns] = out.shape()
            && SmallProducts::<T>::suit(rows, self.depth, columns)
        {
            let products = SmallProducts {
                left: inputs.left,
                right: right.clone(),
                bias: self.epilogue.bias_for(self.columns_of(call)),
                residual: inputs.residual,
                activation: self.epilogue.activation,
                residual_after: inputs.residual_after,
            };
            return products.compute(call.isa(), out).map_err(refused);
        }

        for index in 0..out.shape()[0] {
            let part = out.reborrow().select(0, index)?;
            self.multiply_batch(call, inputs.select(index)?, part, scratch)?;
        }
        Ok(())
    }

    /// Computes the product of two matrices.
    fn multiply_one(
        &self,
        call: &Call<'_>,
        inputs: Matrices<'_, T>,
        out: ViewMut<'_, T>,
        scratch: &mut [T],
    ) -> Result<(), Error> {
        let columns = self.columns_of(call);
        let right = match (&self.packed, inputs.right) {
            (Some(packed), _) => packed.columns(columns.clone()).map_err(refused)?,
            (None, Some(matrix)) => Right::from(matrix),
            (None, None) => return Err(Error::invalid(NAME, "it has no right operand")),
        };

        let mut product = Product::new(inputs.left, right);
        if let Some(bias) = self.epilogue.bias_for(columns) {
            product = product.bias(bias);
        }
        if let Some(residual) = inputs.residual {
            product = product.residual(residual);
        }
        if let Some(activation) = self.epilogue.activation {
            product = product.activation(activation);
        }
        if let Some(residual) = inputs.residual_after {
            product = product.residual_after(residual);
        }
        product.compute(call.isa(), out, scratch).map_err(refused)
    }

    /// The size of a region as `[rows, columns]`, with all its matrices stacked.
    fn stacked_size(&self, size: &[usize]) -> [usize; 2] {
        let last_axis = self.rank - 1;
        [size[..last_axis].iter().product(), size[last_axis]]
    }
}

impl<T: Scalar> Stage for MatMul<'_, T> {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let is_depth = match input {
            LEFT => axis + 1 == self.rank,
            RIGHT if self.packed.is_none() => axis + 2 == self.rank,
            _ => false,
        };
        if is_depth { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        // The batch axes, which come before the last two, can be cut anywhere.
        let Some(matrix_axis) = (axis + 2).checked_sub(self.rank) else { return Some(1) };
        bandwise_plan::Matmul::new(&[1, self.columns], self.depth).multiple(matrix_axis)
    }

    fn load(&self, size: &[usize]) -> Load {
        let is_packed = self.packed.is_some();
        let stacked_size = self.stacked_size(size);
        let [_, columns] = stacked_size;
        let priced_size = if is_packed { &stacked_size } else { size };
        let product = bandwise_plan::Matmul::new(priced_size, self.depth)
            .element_size(size_of::<T>())
            .prepacked(is_packed)
            .activation(self.epilogue.is_transcendental());
        // The planner adds the traffic of a stage's operands itself.
        let mut load = product.load().bytes(0.0);
        if let Some(packed) = &self.packed {
            load.weight_bytes = (columns * packed.column_bytes()) as f64;
            if packed.activations() == Activations::Int8 {
                load.multiply_adds /= INT8_SPEEDUP;
            }
        }
        load
    }

    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        let [rows, columns] = self.stacked_size(size);
        let len = match &self.packed {
            Some(packed) => packed.scratch_len(rows, columns),
            None => scratch_len(rows, self.depth, columns),
        };
        len * size_of::<T>()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let out = call.output::<T>()?;
        if out.is_empty() {
            return Ok(());
        }
        let scratch = call.scratch();
        let inputs = self.inputs(&call, &out.shape()[..self.rank - 2])?;
        self.multiply_batch(&call, inputs, out, scratch)
    }
}

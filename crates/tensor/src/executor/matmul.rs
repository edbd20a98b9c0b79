//! Batches, broadcasting and threads around the matrix kernel.

use std::borrow::Cow;

use bandwise_matmul::{Packed, Product, Right, Scalar, scratch_len};
use bandwise_plan::Plan;
use bandwise_simd::Activation;
use bandwise_view::{Shape, View, ViewMut, broadcast_shapes};

use super::{Executor, block, check_output, stretched};
use crate::error::{invalid, require};
use crate::{Error, Tensor};

/// What a matrix product does to each result before it stores it:
/// `activation(product + bias + residual) + residual_after`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Matmul<'a, T: Scalar = f32> {
    bias: Option<View<'a, T>>,
    residual: Option<View<'a, T>>,
    activation: Option<Activation>,
    residual_after: Option<View<'a, T>>,
}

impl<'a, T: Scalar> Matmul<'a, T> {
    /// The plain product.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a vector with one value for each column.
    pub fn bias(self, bias: impl Into<View<'a, T>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Adds a tensor that broadcasts to the result, before the activation.
    pub fn residual(self, residual: impl Into<View<'a, T>>) -> Self {
        Self { residual: Some(residual.into()), ..self }
    }

    /// Applies an activation. For `f64` it must be one that only clamps.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Adds a tensor that broadcasts to the result, after the activation.
    pub fn residual_after(self, residual: impl Into<View<'a, T>>) -> Self {
        Self { residual_after: Some(residual.into()), ..self }
    }
}

/// The right operand of a matrix product: a tensor, a view, or a [`Packed`] constant.
#[derive(Clone, Debug)]
pub struct MatmulRight<'a, T: Scalar>(Source<'a, T>);

#[derive(Clone, Debug)]
enum Source<'a, T: Scalar> {
    Strided(View<'a, T>),
    Packed(&'a Packed<T>),
}

impl<T: Scalar> MatmulRight<'_, T> {
    pub(crate) fn shape(&self) -> Shape {
        match &self.0 {
            Source::Strided(view) => Shape::from_slice(view.shape()),
            Source::Packed(packed) => Shape::from_slice(&packed.shape()),
        }
    }
}

impl<'a, T: Scalar> From<View<'a, T>> for MatmulRight<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self(Source::Strided(view))
    }
}

impl<'a, T: Scalar> From<&View<'a, T>> for MatmulRight<'a, T> {
    fn from(view: &View<'a, T>) -> Self {
        view.clone().into()
    }
}

impl<'a, T: Scalar> From<&'a Tensor<T>> for MatmulRight<'a, T> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view().into()
    }
}

impl<'a, T: Scalar> From<&'a Packed<T>> for MatmulRight<'a, T> {
    fn from(packed: &'a Packed<T>) -> Self {
        Self(Source::Packed(packed))
    }
}

/// The shape of `left @ right` by NumPy's rules: leading axes broadcast, and a vector counts as a
/// row on the left and a column on the right, without leaving that axis in the result.
///
/// # Errors
/// If an operand has rank 0, the inner lengths differ, or the leading axes do not broadcast.
pub fn matmul_shape(left: &[usize], right: &[usize]) -> Result<Shape, Error> {
    let (left_batch, left_matrix) = left.split_at(left.len().saturating_sub(2));
    let (right_batch, right_matrix) = right.split_at(right.len().saturating_sub(2));
    let (Some((depth, rows)), Some((right_depth, columns))) =
        (left_matrix.split_last(), right_matrix.split_first())
    else {
        return Err(invalid(
            "matmul",
            format_args!("{left:?} and {right:?} must each have an axis"),
        ));
    };
    require!(
        depth == right_depth,
        "matmul",
        "left {left:?} has {depth} columns, but right {right:?} has {right_depth} rows"
    );
    let mut shape = broadcast_shapes(left_batch, right_batch).map_err(|_| {
        invalid("matmul", format_args!("the batch axes of {left:?} and {right:?} do not broadcast"))
    })?;
    shape.extend_from_slice(rows);
    shape.extend_from_slice(columns);
    Ok(shape)
}

/// Operands that all have the output's rank, which is at least 2, and its batch axes.
struct Batch<'a, T: Scalar> {
    left: View<'a, T>,
    right: Source<'a, T>,
    /// Before and after the activation.
    residuals: [Option<View<'a, T>>; 2],
}

impl<'a, T: Scalar> Batch<'a, T> {
    fn new<'out>(
        mut left: View<'a, T>,
        mut right: Source<'a, T>,
        options: &Matmul<'a, T>,
        mut out: ViewMut<'out, T>,
    ) -> Result<(Self, ViewMut<'out, T>), Error> {
        let result = Shape::from_slice(out.shape());
        if let Source::Strided(view) = &mut right
            && view.rank() == 1
        {
            *view = view.clone().insert_axis(1)?;
            out = out.insert_axis(result.len())?;
        }
        if left.rank() == 1 {
            let rows_axis = out.rank() - 1;
            (left, out) = (left.insert_axis(0)?, out.insert_axis(rows_axis)?);
        }
        let batch = &out.shape()[..out.rank() - 2];
        let over_batch = |view: View<'a, T>| {
            if batch.is_empty() {
                return Ok(view);
            }
            let matrix = &view.shape()[view.rank() - 2..];
            let shape: Shape = batch.iter().chain(matrix).copied().collect();
            view.stretch(&shape)
        };
        if let Source::Strided(view) = right {
            right = Source::Strided(over_batch(view)?);
        }
        let residual = |view: &Option<View<'a, T>>| -> Result<_, Error> {
            let Some(view) = view else { return Ok(None) };
            Ok(Some(stretched("matmul", "residual", view.clone(), &result)?.reshape(out.shape())?))
        };
        let residuals = [residual(&options.residual)?, residual(&options.residual_after)?];
        Ok((Self { left: over_batch(left)?, right, residuals }, out))
    }

    /// The same work as one tall product, if every matrix has the same right operand and the
    /// strides allow. That packs the right operand once and leaves fewer ragged edges.
    fn stacked(&self, shape: [usize; 2]) -> Option<Self> {
        let mut right = self.right.clone();
        while let Source::Strided(view) = &mut right
            && view.rank() > 2
        {
            let repeats = view.shape()[0] == 1 || view.strides()[0] == 0;
            *view = view.clone().select(0, 0).ok().filter(|_| repeats)?;
        }
        let left = self.left.clone().reshape(&[shape[0], *self.left.shape().last()?]).ok()?;
        let mut residuals = self.residuals.clone();
        for residual in residuals.iter_mut().flatten() {
            *residual = residual.clone().reshape(&shape).ok()?;
        }
        Some(Self { left, right, residuals })
    }

    /// The product behind the block of the output at `origin`, which lies within one matrix.
    fn block(
        &self,
        origin: &[usize],
        rows: usize,
        columns: usize,
    ) -> Result<Product<'a, T>, Error> {
        let (batch, corner) = origin.split_at(origin.len() - 2);
        let matrix = |view: &View<'a, T>| {
            batch.iter().try_fold(view.clone(), |view, &index| view.select(0, index))
        };
        let column_range = corner[1]..corner[1] + columns;
        let right: Right<'a, T> = match &self.right {
            Source::Strided(view) => matrix(view)?.narrow(1, column_range)?.into(),
            Source::Packed(packed) => packed.columns(column_range)?,
        };
        let mut residuals = self.residuals.clone();
        for view in residuals.iter_mut().flatten() {
            *view = block(&matrix(view)?, corner, &[rows, columns])?;
        }
        Ok(product(block(&matrix(&self.left)?, corner, &[rows])?, right, residuals))
    }

    /// The whole product, if the operands are matrices.
    fn whole(self) -> Product<'a, T> {
        let right = match self.right {
            Source::Strided(view) => view.into(),
            Source::Packed(packed) => packed.into(),
        };
        product(self.left, right, self.residuals)
    }
}

#[inline]
fn product<'a, T: Scalar>(
    left: View<'a, T>,
    right: Right<'a, T>,
    [before, after]: [Option<View<'a, T>>; 2],
) -> Product<'a, T> {
    let product = before.into_iter().fold(Product::new(left, right), Product::residual);
    after.into_iter().fold(product, Product::residual_after)
}

/// Calls `each` on every matrix of `tile`, with `origin` moved to it. `axis` is the tile's first.
fn for_each_matrix<T>(
    origin: &mut [usize],
    axis: usize,
    mut tile: ViewMut<'_, T>,
    each: &mut impl FnMut(&[usize], ViewMut<'_, T>) -> Result<(), Error>,
) -> Result<(), Error> {
    if tile.rank() == 2 {
        return each(origin, tile);
    }
    let first = origin[axis];
    for index in 0..tile.shape()[0] {
        origin[axis] = first + index;
        for_each_matrix(origin, axis + 1, tile.reborrow().select(0, index)?, each)?;
    }
    origin[axis] = first;
    Ok(())
}

/// A bias as a slice, copied only if it is strided.
pub(super) fn bias_slice<'a, T: Clone>(
    operation: &'static str,
    bias: &View<'a, T>,
    len: usize,
) -> Result<Cow<'a, [T]>, Error> {
    let shape = bias.shape();
    require!(shape == [len], operation, "the bias is {shape:?}, but the result needs [{len}]");
    Ok(bias.as_slice().map_or_else(|| bias.to_vec().into(), Cow::Borrowed))
}

impl Executor {
    /// Writes `left @ right`, whose shape is given by [`matmul_shape`]. Operands may have any
    /// strides, so a transposed one needs no copy.
    ///
    /// # Errors
    /// If the shapes do not fit each other, or scratch memory cannot be had.
    pub fn matmul<'a, T: Scalar>(
        &self,
        left: View<'a, T>,
        right: impl Into<MatmulRight<'a, T>>,
        options: &Matmul<'a, T>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan, Error> {
        self.multiply(left, right.into(), options, out)
    }

    fn multiply<'a, T: Scalar>(
        &self,
        left: View<'a, T>,
        right: MatmulRight<'a, T>,
        options: &Matmul<'a, T>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan, Error> {
        check_output("matmul", out.shape(), &matmul_shape(left.shape(), &right.shape())?)?;
        let (mut batch, mut out) = Batch::new(left, right.0, options, out)?;
        let (columns, depth) = (out.shape()[out.rank() - 1], batch.left.shape()[out.rank() - 1]);
        let bias =
            options.bias.as_ref().map(|bias| bias_slice("matmul", bias, columns)).transpose()?;
        let tall = [out.len() / columns.max(1), columns];
        if out.rank() > 2
            && out.reborrow().reshape(&tall).is_ok()
            && let Some(stacked) = batch.stacked(tall)
        {
            (batch, out) = (stacked, out.reshape(&tall)?);
        }

        let work = bandwise_plan::Matmul::new(out.shape(), depth)
            .element_size(size_of::<T>())
            .prepacked(matches!(batch.right, Source::Packed(_)))
            .activation(options.activation.is_some_and(|kind| kind.bounds().is_none()));
        let plan = self.plan(&work);
        if out.is_empty() {
            return Ok(plan);
        }
        let compute = |product: Product<'a, T>,
                       first_column: usize,
                       out: ViewMut<'_, T>,
                       scratch: &mut [T]| {
            let mut product: Product<'_, T> = product;
            if let Some(bias) = &bias {
                product = product.bias(&bias[first_column..][..out.shape()[1]]);
            }
            if let Some(activation) = options.activation {
                product = product.activation(activation);
            }
            Ok(product.compute(self.isa(), out, scratch)?)
        };
        // A small product would spend as long on narrowing its views as on its sums.
        if out.rank() == 2 && !plan.is_parallel() {
            let mut scratch = self.scratch(scratch_len(tall[0], depth, columns))?;
            return compute(batch.whole(), 0, out, &mut scratch).map(|()| plan);
        }
        plan.grid().walk(out, |origin, tile| {
            let (rows, columns) = (tile.shape()[tile.rank() - 2], tile.shape()[tile.rank() - 1]);
            let mut scratch = self.scratch(scratch_len(rows, depth, columns))?;
            for_each_matrix(&mut Shape::from_slice(origin), 0, tile, &mut |origin, out| {
                compute(
                    batch.block(origin, rows, columns)?,
                    origin[origin.len() - 1],
                    out,
                    &mut scratch,
                )
            })
        })?;
        Ok(plan)
    }
}

//! Matrix products, with batches and broadcasting.

use bandwise_matmul::raw::SmallProducts;
use bandwise_matmul::{Packed, Product, Right, Scalar, scratch_len};
use bandwise_plan::Operation;
use bandwise_view::{Shape, View, ViewMut};

use super::*;

/// Its inputs are the left operand, the right one unless that is packed, and the residuals. The
/// operands have two axes or more.
#[derive(Clone, Debug)]
pub struct MatMul<'a, T: Scalar = f32> {
    pub packed: Option<Held<'a, Packed<T>>>,
    pub epilogue: Epilogue<'a, T>,
    /// That of the output.
    pub rank: usize,
    pub depth: usize,
    pub columns: usize,
}

/// The left operand, the right one, and the residuals, each with the output's leading axes.
type Views<'a, T> = [Option<View<'a, T>>; 4];

impl<T: Scalar> MatMul<'_, T> {
    fn multiply(
        &self,
        call: &Call<'_>,
        views: Views<'_, T>,
        mut out: ViewMut<'_, T>,
        scratch: &mut [T],
    ) -> Result<(), Error> {
        if out.rank() > 2 {
            if let Some((stacked, tall)) = stacked(&views, &mut out) {
                return self.multiply(call, stacked, tall, scratch);
            }
            if let ([Some(left), Some(right), before, after], &[_, rows, columns]) =
                (views.clone(), out.shape())
                && SmallProducts::<T>::suit([rows, self.depth, columns])
            {
                let bias = self
                    .epilogue
                    .bias
                    .as_deref()
                    .map(|bias| &bias[call.region()[self.rank - 1].clone()]);
                let (residuals, activation) = ([before, after], self.epilogue.activation);
                SmallProducts { left, right, bias, residuals, activation }.compute(call.isa(), out);
                return Ok(());
            }
            return (0..out.shape()[0]).try_for_each(|index| {
                let inner = views.clone().map(|view| view?.select(0, index).ok());
                self.multiply(call, inner, out.reborrow().select(0, index)?, scratch)
            });
        }
        let (columns, [left, right, before, after]) = (&call.region()[self.rank - 1], views);
        let refused = |error| Error::invalid(self.name(), error);
        let right: Option<Right<'_, T>> = match &self.packed {
            Some(packed) => Some(packed.columns(columns.clone()).map_err(refused)?),
            None => right.map(Right::from),
        };
        let Some((left, right)) = left.zip(right) else { return Ok(()) };
        let mut product = before.into_iter().fold(Product::new(left, right), Product::residual);
        product = after.into_iter().fold(product, Product::residual_after);
        product =
            self.epilogue.bias.iter().fold(product, |it, bias| it.bias(&bias[columns.clone()]));
        product = self.epilogue.activation.into_iter().fold(product, Product::activation);
        product.compute(call.isa(), out, scratch).map_err(refused)
    }
}

/// The same work as one tall product, if every matrix has the same right operand and the strides
/// allow. That packs the right operand once and leaves fewer ragged edges.
fn stacked<'a, 'o, T>(
    views: &Views<'a, T>,
    out: &'o mut ViewMut<'_, T>,
) -> Option<(Views<'a, T>, ViewMut<'o, T>)> {
    let (rows, mut stacked) = (out.shape()[..out.rank() - 1].iter().product(), views.clone());
    for (at, view) in stacked.iter_mut().enumerate() {
        while let Some(view) = view.as_mut().filter(|view| view.rank() > 2) {
            *view = match at {
                1 if view.shape()[0] > 1 && view.strides()[0] != 0 => return None,
                1 => view.clone().select(0, 0).ok()?,
                _ => view.clone().reshape(&[rows, view.shape()[view.rank() - 1]]).ok()?,
            };
        }
    }
    let columns = out.shape()[out.rank() - 1];
    Some((stacked, out.reborrow().reshape(&[rows, columns]).ok()?))
}

/// A view of matrices, broadcast over `leading` axes.
pub(super) fn batched<'a, T>(view: View<'a, T>, leading: &[usize]) -> Result<View<'a, T>, Error> {
    let (own, matrix) = view.shape().split_at(view.rank().saturating_sub(2));
    if own == leading {
        return Ok(view);
    }
    let shape: Shape = leading.iter().chain(matrix).copied().collect();
    Ok(view.stretch(&shape)?)
}

impl<T: Scalar> Stage for MatMul<'_, T> {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let is_summed = match input {
            0 => axis + 1 == self.rank,
            _ => input == 1 && self.packed.is_none() && axis + 2 == self.rank,
        };
        if is_summed { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        let Some(side) = (axis + 2).checked_sub(self.rank) else { return Some(1) };
        bandwise_plan::Matmul::new(&[1, self.columns], self.depth).multiple(side)
    }

    fn load(&self, size: &[usize]) -> Load {
        let (is_packed, columns) = (self.packed.is_some(), size[self.rank - 1]);
        let tall = [size[..self.rank - 1].iter().product(), columns];
        let product = bandwise_plan::Matmul::new(if is_packed { &tall } else { size }, self.depth)
            .element_size(size_of::<T>())
            .prepacked(is_packed)
            .activation(self.epilogue.is_transcendental());
        let weights = if is_packed { self.depth * columns * size_of::<T>() } else { 0 };
        product.load().bytes(0.0).weight_bytes(weights as f64)
    }

    fn scratch_bytes(&self, size: &[usize], _: Operands) -> usize {
        let rows = size[..self.rank - 1].iter().product();
        scratch_len(rows, self.depth, size[self.rank - 1]) * size_of::<T>()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (out, scratch) = (call.output::<T>()?, call.scratch());
        if out.is_empty() {
            return Ok(());
        }
        let factors = if self.packed.is_some() { 1 } else { 2 };
        let [before, after] = self.epilogue.residuals(factors);
        let mut views = [const { None }; 4];
        let inputs = [Some(0), (factors == 2).then_some(1), before, after];
        for (view, input) in views.iter_mut().zip(inputs) {
            if let Some(input) = input {
                *view = Some(batched(call.input(input)?, &out.shape()[..self.rank - 2])?);
            }
        }
        self.multiply(&call, views, out, scratch)
    }
}

//! Scaled dot-product attention, one head at a time, so that the scores never leave the cache.

use bandwise_matmul::{Product, scratch_len};
use bandwise_ops::raw::{ATTENTION_ROWS, AttentionWeights, Undefined};
use bandwise_simd::{Isa, LANES};
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, Layout, Shape, View, ViewMut};
use smallvec::SmallVec;

use super::matmul::batched;
use super::*;

/// The scores that are worked on together: a quarter of a megabyte.
const BLOCK: usize = 1 << 16;
/// The fewest queries that are worth packing the keys and values for.
const LEAST_ROWS: usize = 96;

/// A change to the scores, which is made a block at a time.
#[derive(Clone, Copy, Debug)]
pub enum Adjustment {
    /// An elementwise function of the scores, which are `None`, and of the stage's inputs.
    Apply(Function, [Option<usize>; 3]),
    /// Hides the keys that lie outside `[before, after]` of each query's position. This input holds
    /// the positions, as `i64`.
    Window(usize, [i64; 2]),
}

/// `softmax(scale * adjusted(queries × keys) + mask) × values`.
///
/// Its inputs are queries `[.., rows, depth]`, keys `[.., depth, len]` and values `[.., len, width]`,
/// and then the mask and what the adjustments read, which broadcast to `[.., rows, len]`. The leading
/// axes broadcast. Heads are read and written through their strides, wherever they lie.
#[derive(Clone, Debug)]
pub struct Attention {
    pub adjustments: Vec<Adjustment>,
    pub scale: f32,
    /// Which input it is.
    pub mask: Option<usize>,
    pub undefined: Undefined,
    /// That of the output.
    pub rank: usize,
    pub depth: usize,
    pub len: usize,
    pub width: usize,
}

impl Stage for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match (input, self.rank - axis) {
            (_, 1) | (1 | 2, 2) => WHOLE_AXIS,
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis + 1 < self.rank).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let (rows, factors) =
            (size[self.rank - 2], self.len as f64 * (self.depth + self.width) as f64);
        let packed = factors * (rows.div_ceil(self.most_rows()) * size_of::<f32>()) as f64;
        let query = Load::new()
            .multiply_adds(factors)
            .activations(self.len as f64)
            .operations((self.len * self.adjustments.len()) as f64);
        (query * rows as f64).packed_bytes(packed).for_each(&size[..self.rank - 2])
    }

    /// The scores, a few rows of the mask, and room for the products.
    fn scratch_bytes(&self, size: &[usize], _: Operands) -> usize {
        let rows = size[self.rank - 2].min(self.most_rows());
        let products =
            scratch_len(rows, self.depth, self.len).max(scratch_len(rows, self.len, self.width));
        let scores = (rows + ATTENTION_ROWS).saturating_mul(self.padded_len());
        scores.saturating_add(products).saturating_mul(size_of::<f32>())
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (out, room) = (call.output::<f32>()?, call.scratch());
        let factor = |input| batched(call.input(input)?, &out.shape()[..self.rank - 2]);
        let others: SmallVec<[_; 2]> =
            (3..).map_while(|input| call.optional_input(input)).collect();
        let others = Others { views: &others, head: Shape::new(), rank: self.rank };
        self.heads(call.isa(), [factor(0)?, factor(1)?, factor(2)?], others, out, room)
    }
}

/// The inputs after the values, for the heads whose indices start with `head`.
#[derive(Clone)]
struct Others<'a> {
    views: &'a [DynView<'a>],
    head: Shape,
    rank: usize,
}

impl<'a> Others<'a> {
    /// Some rows of one head of an input. Its axes stay.
    fn block(&self, input: usize, rows: &Range<usize>) -> DynView<'a> {
        let view = self.views[input - 3].clone();
        let missing = self.rank - view.shape().len();
        view.crop(|axis, len| match self.head.get(missing + axis) {
            _ if len == 1 || missing + axis + 1 == self.rank => 0..len,
            Some(&index) => index..index + 1,
            None => rows.clone(),
        })
    }

    fn matrix<T: Element>(
        &self,
        input: usize,
        rows: &Range<usize>,
        len: usize,
    ) -> Result<View<'a, T>, Error> {
        let mut view = self.block(input, rows).typed()?;
        while view.rank() > 2 {
            view = view.select(0, 0)?;
        }
        Ok(view.stretch(&[rows.len(), len])?)
    }

    fn adjust(
        &self,
        isa: Isa,
        adjustment: Adjustment,
        rows: &Range<usize>,
        mut scores: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        match adjustment {
            Adjustment::Apply(function, operands) => {
                let scores = (2..self.rank).try_fold(scores, |scores, _| scores.insert_axis(0))?;
                let operands = operands.map(|input| Some(self.block(input?, rows)));
                function.apply(isa, operands, DynViewMut::from(scores))
            }
            Adjustment::Window(input, [before, after]) => {
                let len = scores.shape()[1];
                let edge = |key: i64| key.clamp(0, len as i64) as usize;
                for (row, position) in self.matrix::<i64>(input, rows, 1)?.iter().enumerate() {
                    let keys = scores.reborrow().select(0, row)?.into_slice().unwrap_or_default();
                    keys[..edge(position.saturating_sub(before))].fill(f32::NEG_INFINITY);
                    keys[edge(position.saturating_add(after).saturating_add(1))..]
                        .fill(f32::NEG_INFINITY);
                }
                Ok(())
            }
        }
    }
}

impl Attention {
    fn padded_len(&self) -> usize {
        self.len.next_multiple_of(LANES)
    }

    fn most_rows(&self) -> usize {
        (BLOCK / self.padded_len()).max(LEAST_ROWS)
    }

    fn heads(
        &self,
        isa: Isa,
        factors: [View<'_, f32>; 3],
        others: Others<'_>,
        mut out: ViewMut<'_, f32>,
        room: &mut [f32],
    ) -> Result<(), Error> {
        let count = out.shape()[0];
        if out.rank() > 2 {
            return (0..count).try_for_each(|index| {
                let [queries, keys, values] = factors.clone().map(|view| view.select(0, index));
                let mut others = others.clone();
                others.head.push(index);
                let out = out.reborrow().select(0, index)?;
                self.heads(isa, [queries?, keys?, values?], others, out, room)
            });
        }
        let Self { scale, undefined, len, .. } = *self;
        let ([queries, keys, values], stride) = (factors, self.padded_len());
        let refused = |error| Error::invalid(self.name(), error);
        let height = count.div_ceil(count.div_ceil(self.most_rows()));
        for rows in (0..count).step_by(height).map(|first| first..count.min(first + height)) {
            let (scores, rest) = room.split_at_mut(rows.len() * stride);
            let (mask_rows, scratch) = rest.split_at_mut(ATTENTION_ROWS * stride);
            let layout = Layout::new(&[rows.len(), len], &[stride as isize, 1], 0)?;

            let product = Product::new(queries.clone().narrow(0, rows.clone())?, keys.clone());
            let target = ViewMut::from_layout(scores, layout.clone())?;
            product.compute(isa, target, scratch).map_err(refused)?;
            for &adjustment in &self.adjustments {
                others.adjust(
                    isa,
                    adjustment,
                    &rows,
                    ViewMut::from_layout(scores, layout.clone())?,
                )?;
            }
            let mask = self.mask.map(|input| others.matrix(input, &rows, len)).transpose()?;
            isa.run(AttentionWeights { scale, undefined, len, scores, mask, mask_rows })?;
            let product = Product::new(View::from_layout(scores, layout)?, values.clone());
            product.compute(isa, out.reborrow().narrow(0, rows)?, scratch).map_err(refused)?;
        }
        Ok(())
    }
}

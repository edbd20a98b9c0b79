//! Scaled dot-product attention, one head at a time, so that the scores never leave the cache.

use bandwise_matmul::{Product, scratch_len};
use bandwise_ops::raw::{ATTENTION_ROWS, AttentionWeights};
use bandwise_simd::{Isa, LANES};
use bandwise_view::{Layout, View, ViewMut};

use super::matmul::batched;
use super::*;

/// The scores that are worked on together: a quarter of a megabyte.
const BLOCK: usize = 1 << 16;
/// The fewest queries that are worth packing the keys and values for.
const LEAST_ROWS: usize = 96;

/// `softmax(scale * queries × keys + mask) × values`.
///
/// Its inputs are queries `[.., rows, depth]`, keys `[.., depth, len]`, values `[.., len, width]`
/// and perhaps a mask that broadcasts to `[.., rows, len]`. The leading axes broadcast. Heads are
/// read and written through their strides, wherever they lie.
#[derive(Clone, Debug)]
pub struct Attention {
    pub scale: f32,
    /// Whether a row of weights that comes out as NaN, as a wholly masked one does, counts as zero.
    pub zero_if_undefined: bool,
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
        let query = Load::new().multiply_adds(factors).activations(self.len as f64);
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
        let scores = [&out.shape()[..self.rank - 1], &[self.len]].concat();
        let mask = call.optional_input(3).map(|mask| mask.typed()?.stretch(&scores)).transpose()?;
        self.heads(call.isa(), [factor(0)?, factor(1)?, factor(2)?], mask, out, room)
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
        mask: Option<View<'_, f32>>,
        mut out: ViewMut<'_, f32>,
        room: &mut [f32],
    ) -> Result<(), Error> {
        let count = out.shape()[0];
        if out.rank() > 2 {
            return (0..count).try_for_each(|index| {
                let [queries, keys, values] = factors.clone().map(|view| view.select(0, index));
                let mask = mask.clone().map(|mask| mask.select(0, index)).transpose()?;
                let out = out.reborrow().select(0, index)?;
                self.heads(isa, [queries?, keys?, values?], mask, out, room)
            });
        }
        let Self { scale, zero_if_undefined, len, .. } = *self;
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
            let mask = mask.clone().map(|mask| mask.narrow(0, rows.clone())).transpose()?;
            isa.run(AttentionWeights { scale, zero_if_undefined, len, scores, mask, mask_rows })?;
            let product = Product::new(View::from_layout(scores, layout)?, values.clone());
            product.compute(isa, out.reborrow().narrow(0, rows)?, scratch).map_err(refused)?;
        }
        Ok(())
    }
}

//! Scaled dot-product attention, one head at a time, so that the scores never leave the cache.

mod weights;

use std::sync::{Mutex, PoisonError};

use bandwise_matmul::Product;
use bandwise_plan::{Load, Stream};
use bandwise_simd::{Isa, LANES};
use bandwise_view::{Layout, View, ViewMut};
use weights::{GROUP, Weights};

use crate::error::{Fault, fail};
use crate::net::{Net, Node};
use crate::step::{Call, Order, Step};

/// The scores that are worked on together: a quarter of a megabyte.
const BLOCK: usize = 1 << 16;
/// The fewest queries that are worth packing the keys and values for.
const LEAST_ROWS: usize = 96;

/// `softmax(scale * queries × keys + mask) × values`.
///
/// Its inputs are queries `[.., rows, depth]`, keys `[.., depth, len]`, values `[.., len, width]`
/// and perhaps a mask that broadcasts to `[.., rows, len]`. The leading axes broadcast. Heads are
/// read and written through their strides, wherever they lie.
#[derive(Debug)]
pub(crate) struct Attention {
    pub(crate) scale: f32,
    /// Whether a row of weights that comes out as NaN, as a wholly masked one does, counts as zero.
    pub(crate) zero_if_undefined: bool,
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    pub(crate) len: usize,
    pub(crate) width: usize,
    /// The threads of the pool that it will run in.
    pub(crate) workers: usize,
}

/// Queries, keys, values and mask, with the leading axes of the output.
#[derive(Clone)]
struct Operands<'a> {
    factors: [View<'a, f32>; 3],
    mask: Option<View<'a, f32>>,
}

impl Operands<'_> {
    fn select(&self, index: usize) -> Result<Self, Fault> {
        let [queries, keys, values] = self.factors.clone().map(|view| view.select(0, index));
        let mask = self.mask.clone().map(|mask| mask.select(0, index)).transpose()?;
        Ok(Self { factors: [queries?, keys?, values?], mask })
    }
}

impl Step for Attention {
    fn kind(&self) -> &'static str {
        "Attention"
    }

    // Queries are heads cut from wide rows, and the result is wanted as such rows again.
    fn order(&self, _: usize) -> Order {
        Order::Like(0)
    }

    fn scratch_len(&self) -> usize {
        self.scratch_per_worker().saturating_mul(self.workers)
    }

    fn multiply_adds(&self, net: &Net, node: &Node) -> u64 {
        let queries = (net.values[node.outputs[0]].len() / self.width) as u64;
        queries.saturating_mul(self.len as u64).saturating_mul((self.depth + self.width) as u64)
    }

    fn run(&self, call: Call) -> Result<(), Fault> {
        let whole = Layout::row_major(call.outputs[0].shape())?;
        let leading = &whole.shape()[..whole.rank() - 2];
        let stretched = |position: usize, matrix: [usize; 2]| -> Result<_, Fault> {
            Ok(call.input::<f32>(position)?.stretch(&[leading, &matrix].concat())?)
        };
        let Self { rows, depth, len, width, .. } = *self;
        let factors = [
            stretched(0, [rows, depth])?,
            stretched(1, [depth, len])?,
            stretched(2, [len, width])?,
        ];
        let mask = (call.inputs.len() > 3).then(|| stretched(3, [rows, len])).transpose()?;
        let operands = Operands { factors, mask };

        // Row-major strides make the planner cut between heads before it cuts through one.
        let per_output = len as f64 / width as f64;
        let load =
            Load::new().multiply_adds(per_output * (depth + width) as f64).activations(per_output);
        let work = Stream::new("attention", whole.shape(), whole.strides(), load)
            .whole_axis(whole.rank() - 1);
        let rooms = Mutex::new(
            call.scratch.chunks_exact_mut(self.scratch_per_worker()).collect::<Vec<_>>(),
        );
        let rooms = || rooms.lock().unwrap_or_else(PoisonError::into_inner);
        let out = call.outputs[0].reborrow().typed::<f32>()?;
        call.executor.plan(&work).grid().walk(out, |origin, tile| {
            let Some(room) = rooms().pop() else {
                fail!("it has more threads than it was planned for")
            };
            let done = self.heads(call.executor.isa(), &operands, origin, tile, room);
            rooms().push(room);
            done
        })
    }
}

impl Attention {
    fn padded_len(&self) -> usize {
        self.len.next_multiple_of(LANES)
    }

    fn block_rows(&self) -> usize {
        let most = (BLOCK / self.padded_len()).max(LEAST_ROWS);
        self.rows.div_ceil(self.rows.div_ceil(most))
    }

    /// The scores, a few rows of the mask, and room for the products.
    fn scratch_per_worker(&self) -> usize {
        let rows = self.block_rows();
        let products = bandwise_matmul::scratch_len(rows, self.depth, self.len)
            .max(bandwise_matmul::scratch_len(rows, self.len, self.width));
        (rows + GROUP)
            .saturating_mul(self.padded_len())
            .saturating_add(products.next_multiple_of(LANES))
    }

    /// Computes the part of the output that starts at `origin`.
    fn heads(
        &self,
        isa: Isa,
        operands: &Operands,
        origin: &[usize],
        mut out: ViewMut<f32>,
        room: &mut [f32],
    ) -> Result<(), Fault> {
        let count = out.shape()[0];
        if out.rank() > 2 {
            return (0..count).try_for_each(|index| {
                let inner = out.reborrow().select(0, index)?;
                self.heads(isa, &operands.select(origin[0] + index)?, &origin[1..], inner, room)
            });
        }
        let ([queries, keys, values], stride) = (&operands.factors, self.padded_len());
        for first in (0..count).step_by(self.block_rows()) {
            let height = self.block_rows().min(count - first);
            let rows = origin[0] + first..origin[0] + first + height;
            let (scores, rest) = room.split_at_mut(height * stride);
            let (mask_rows, scratch) = rest.split_at_mut(GROUP * stride);
            let layout = Layout::new(&[height, self.len], &[stride as isize, 1], 0)?;

            let product = Product::new(queries.clone().narrow(0, rows.clone())?, keys.clone());
            product.compute(isa, ViewMut::from_layout(scores, layout.clone())?, scratch)?;
            let mask = operands.mask.clone().map(|mask| mask.narrow(0, rows)).transpose()?;
            isa.run(Weights { attention: self, scores, mask, mask_rows })?;
            let product = Product::new(View::from_layout(scores, layout)?, values.clone());
            product.compute(isa, out.reborrow().narrow(0, first..first + height)?, scratch)?;
        }
        Ok(())
    }
}

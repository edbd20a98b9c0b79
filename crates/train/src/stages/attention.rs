//! The stage for the gradients of attention's queries, keys and values.
//!
//! It takes one [head] at a time, and computes that head's scores again, a block of queries at a
//! time. So a training step never holds all the scores. One task computes all of a head, and the
//! blocks follow from the shapes alone, so the bits do not depend on the threads.

mod head;
mod softmax;

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_simd::Isa;
use bandwise_view::{DynView, ViewMut};
use smallvec::SmallVec;

use self::head::Head;

const NAME: &str = "AttentionGradient";

// The positions of the stage's inputs.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const OUTPUT_GRAD: usize = 3;
const FIRST_MASK: usize = 4;

/// The number of axes that an operand has for one head.
const HEAD_RANK: usize = 2;

/// A change that attention makes to the products of its queries and keys, before the softmax. A
/// `mask` is an index among the stage's masks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Adjustment {
    /// Multiplies every score by this factor.
    Scale(f32),
    /// Adds a mask of `f32`.
    Add { mask: usize },
    /// Puts `score` wherever a mask of `bool` equals `replaces_if`.
    Replace { mask: usize, replaces_if: bool, score: f32 },
}

/// How many keys a query sees on each side of its own position. `None` stands for all.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    pub(crate) before: Option<usize>,
    pub(crate) after: Option<usize>,
}

impl Window {
    /// The keys that a query sees. Neither bound is lower for a later query.
    fn keys_of(self, query: usize, key_count: usize) -> Range<usize> {
        let start = self.before.map_or(0, |keys| query.saturating_sub(keys));
        let end = self.after.map_or(key_count, |keys| keys.saturating_add(query + 1));
        start.min(key_count)..end.min(key_count)
    }
}

/// The sizes of one head of attention. None is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HeadSize {
    pub(crate) queries: usize,
    /// The number of keys, and of values.
    pub(crate) keys: usize,
    /// The number of elements in a query or a key.
    pub(crate) depth: usize,
    /// The number of elements in a value.
    pub(crate) width: usize,
}

impl HeadSize {
    /// The rows and columns of the smallest matrix that can hold any of a head's three gradients.
    pub(crate) fn padded_gradient(self) -> [usize; 2] {
        [self.queries.max(self.keys), self.depth.max(self.width)]
    }
}

/// The gradients of `softmax(adjusted(queries × keysᵀ)) × values`.
///
/// The inputs are the queries `[.., queries, depth]`, the keys `[.., keys, depth]`, the values
/// `[.., keys, width]`, the gradient of the result `[.., queries, width]`, and then any masks, which
/// are `[.., queries or 1, keys]`. The leading axes broadcast, and run over the heads.
///
/// The outputs are each head's gradients of the queries, the keys and the values. A stage's outputs
/// have one shape, so each is padded with zeros to [`HeadSize::padded_gradient`].
pub(crate) struct AttentionGradient {
    pub(crate) size: HeadSize,
    /// The changes to the scores, in order.
    pub(crate) adjustments: Vec<Adjustment>,
    pub(crate) window: Window,
    /// The number of leading axes of the outputs.
    pub(crate) head_axes: usize,
}

impl Stage for AttentionGradient {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis < self.head_axes { outputs } else { WHOLE_AXIS }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis < self.head_axes).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let HeadSize { queries, keys, depth, width } = self.size;
        let scores = queries as f64 * keys as f64;
        // Three products involve the queries or the keys, and two involve the values.
        let multiply_adds = scores * (3 * depth + 2 * width) as f64;
        let one_head = Load::new().multiply_adds(multiply_adds).activations(scores);
        one_head.for_each(&size[..self.head_axes])
    }

    fn scratch_bytes(&self, _size: &[usize], _operands: Operands) -> usize {
        head::scratch_len(self.size).saturating_mul(size_of::<f32>())
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let mut inputs = Inputs::new();
        while let Some(mut input) = call.optional_input(inputs.len()) {
            while input.shape().len() < self.head_axes + HEAD_RANK {
                input = input.insert_axis(0)?;
            }
            inputs.push(input);
        }
        let gradients =
            Gradients { queries: call.output()?, keys: call.output()?, values: call.output()? };
        self.compute_heads(call.isa(), &inputs, gradients, call.scratch())
    }
}

impl AttentionGradient {
    /// Computes every head along the leading axes. The inputs have the rank of the gradients.
    fn compute_heads(
        &self,
        isa: Isa,
        inputs: &[DynView<'_>],
        mut gradients: Gradients<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        if gradients.queries.rank() == HEAD_RANK {
            return Head::new(self, isa, inputs)?.compute(gradients, scratch);
        }
        for index in 0..gradients.queries.shape()[0] {
            let mut items = Inputs::new();
            for input in inputs {
                let is_broadcast = input.shape()[0] == 1;
                items.push(input.clone().select(0, if is_broadcast { 0 } else { index })?);
            }
            self.compute_heads(isa, &items, gradients.select(index)?, scratch)?;
        }
        Ok(())
    }
}

/// The stage's inputs, for some heads.
type Inputs<'a> = SmallVec<[DynView<'a>; 8]>;

/// The stage's outputs, for some heads.
struct Gradients<'a> {
    queries: ViewMut<'a, f32>,
    keys: ViewMut<'a, f32>,
    values: ViewMut<'a, f32>,
}

impl Gradients<'_> {
    /// The gradients for one index of the first axis.
    fn select(&mut self, index: usize) -> Result<Gradients<'_>, Error> {
        Ok(Gradients {
            queries: self.queries.reborrow().select(0, index)?,
            keys: self.keys.reborrow().select(0, index)?,
            values: self.values.reborrow().select(0, index)?,
        })
    }
}

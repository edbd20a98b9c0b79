//! Rotary position embedding (RoPE), which rotates pairs of the features of queries or keys.

use std::ops::{Add, Mul, Sub};

use bandwise_band::{Call, Error};
use bandwise_ops::Binary;
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::stages::Simple;
use bandwise_view::{View, ViewMut};

use super::elementwise::{cast, combine};
use super::generate::arange;
use super::heads::{Heads, SWAP_HEADS_AND_SEQUENCE, merge_heads_like_input, split_heads};
use crate::error::{Fault, ensure, fail};
use crate::ir::{Id, Lowered, Lowering, Order, Traits, op};

const KIND: &str = "Rotary";
/// The cost of one element of the result, in simple operations.
const OPERATIONS: f64 = 6.0;

// The positions of the inputs, of the node and of its step alike.
const FEATURES: usize = 0;
const COSINES: usize = 1;
const SINES: usize = 2;
const POSITIONS: usize = 3;

/// Lowers `Op::RotaryEmbedding`.
pub(super) fn rotary_embedding(cx: &mut Lowering, options: &op::RotaryEmbedding) -> Lowered {
    let heads = head_count(cx, options);
    let input = split_heads(cx, cx.input(FEATURES), heads)?;
    let features = if options.features == 0 { input.depth } else { options.features };
    ensure!(
        features <= input.depth && features % 2 == 0,
        "{features} of {} features cannot be paired",
        input.depth
    );

    let rotation = match cx.optional(POSITIONS) {
        Some(positions) => {
            let positions = given_positions(cx, positions, input)?;
            Rotation::new(cx, cx.input(COSINES), cx.input(SINES), positions, options.interleaved)?
        }
        None => rotation_by_token(cx, input, features / 2, options.interleaved)?,
    };
    ensure!(
        2 * rotation.pairs == features,
        "its tables have {} angles in a row, but {features} features are to be rotated",
        rotation.pairs
    );
    let result = rotation.apply(cx, input)?;
    merge_heads_like_input(cx, result.value)
}

/// The number of heads in an input of three axes. If the options give neither that nor the features
/// to rotate, each head has two features for each angle.
fn head_count(cx: &Lowering, options: &op::RotaryEmbedding) -> usize {
    match (cx.shape(FEATURES).last(), cx.shape(COSINES).last()) {
        (Some(width), Some(&pairs @ 1..)) if options.heads == 0 && options.features == 0 => {
            width / pairs / 2
        }
        _ => options.heads,
    }
}

/// The node's positions, in the shape that a [`Rotation`] takes.
fn given_positions(cx: &mut Lowering, positions: Id, input: Heads) -> Lowered {
    let Heads { batch, len, .. } = input;
    let positions = cast(cx, positions, ElementType::I64)?;
    let shape = cx.shape_of(positions);
    match shape[..] {
        [] | [1] => consecutive_positions(cx, positions, len),
        [items, tokens] if (items == batch || items == 1) && tokens == len => {
            cx.reshape(positions, &[items, 1, len, 1])
        }
        _ => fail!("its positions are {shape:?}, but must be [{batch}, {len}] or [1]"),
    }
}

/// The positions of `len` tokens that count on from the one element of `first`.
pub(super) fn consecutive_positions(cx: &mut Lowering, first: Id, len: usize) -> Lowered {
    let offsets = arange(cx, len)?;
    let positions = combine(cx, Binary::Add, offsets, first)?;
    cx.reshape(positions, &[1, 1, len, 1])
}

/// The rotation of a node that is given the angles of each token. Those serve as tables in which
/// each token has a row of its own.
fn rotation_by_token(
    cx: &mut Lowering,
    input: Heads,
    pairs: usize,
    interleaved: bool,
) -> Result<Rotation, Fault> {
    let Heads { batch, len, .. } = input;
    let mut items = 1;
    for position in [COSINES, SINES] {
        let shape = cx.shape(position);
        ensure!(
            shape[..] == [batch, len, pairs] || shape[..] == [1, len, pairs],
            "input {position} is {shape:?}, but must be [{batch}, {len}, {pairs}]"
        );
        if shape[0] != 1 {
            items = batch;
        }
    }

    let as_table = |cx: &mut Lowering, position: usize| {
        let angles = cx.stretch(cx.input(position), &[items, len, pairs])?;
        cx.reshape(angles, &[items * len, pairs])
    };
    let cosines = as_table(cx, COSINES)?;
    let sines = as_table(cx, SINES)?;
    let rows = arange(cx, items * len)?;
    let positions = cx.reshape(rows, &[items, 1, len, 1])?;
    Rotation::new(cx, cosines, sines, positions, interleaved)
}

/// The angles by which each token's pairs of features are rotated.
pub(super) struct Rotation {
    cosines: Id,
    sines: Id,
    positions: Id,
    pairs: usize,
    /// Whether a pair is two neighbours, rather than one feature from each half.
    interleaved: bool,
}

impl Rotation {
    /// A rotation by tables that have a row for each position and a column for each pair.
    /// `positions` holds each token's row, as `i64` in the shape `[batch or 1, 1, len, 1]`.
    pub(super) fn new(
        cx: &Lowering,
        cosines: Id,
        sines: Id,
        positions: Id,
        interleaved: bool,
    ) -> Result<Self, Fault> {
        let shape = cx.net.shape(cosines);
        let sines_shape = cx.net.shape(sines);
        ensure!(
            shape.len() == 2 && shape == sines_shape,
            "its cosines {shape:?} and sines {sines_shape:?} must both be [positions, pairs]"
        );
        Ok(Self { cosines, sines, positions, pairs: shape[1], interleaved })
    }

    /// Emits the step that rotates the first features of each head, and keeps the others.
    pub(super) fn apply(&self, cx: &mut Lowering, input: Heads) -> Result<Heads, Fault> {
        let Self { pairs, interleaved, .. } = *self;
        let depth = input.depth;
        ensure!(2 * pairs <= depth, "{pairs} pairs do not fit in a head of {depth} features");

        // The step takes the heads of a token together, since they share their angles.
        let by_token = cx.permute(input.value, &SWAP_HEADS_AND_SEQUENCE)?;
        let positions = cx.permute(self.positions, &SWAP_HEADS_AND_SEQUENCE)?;
        let is_double = cx.type_of(by_token) == ElementType::F64;
        let stage = Simple::new(KIND, OPERATIONS, move |call| {
            if is_double {
                rotate_tokens::<f64>(call, interleaved)
            } else {
                rotate_tokens::<f32>(call, interleaved)
            }
        });
        let step = Traits::whole(KIND, Order::OnlyRows).of(stage.uncut(2..));
        let inputs = [by_token, self.cosines, self.sines, positions];
        let rotated = cx.emit(step, &inputs, &[input.batch, input.len, input.heads, depth])?;
        Ok(Heads { value: cx.permute(rotated, &SWAP_HEADS_AND_SEQUENCE)?, ..input })
    }
}

/// An element type that can be rotated.
trait Real: Element + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl Real for f32 {}
impl Real for f64 {}

/// Computes a region of `[batch, len, heads, depth]` that has whole tokens.
fn rotate_tokens<T: Real>(mut call: Call<'_>, interleaved: bool) -> Result<(), Error> {
    let mut out = call.output::<T>()?;
    let features = call.input::<T>(FEATURES)?;
    let cosines = call.input::<T>(COSINES)?;
    let sines = call.input::<T>(SINES)?;
    let &[batch, len, _, _] = out.shape() else { unreachable!("the step's result has four axes") };
    let positions = call.input::<i64>(POSITIONS)?.stretch(&[batch, len, 1, 1])?;

    for (index, &position) in positions.iter().enumerate() {
        let item = index / len;
        let token = index % len;
        let angles = Angles {
            cosines: table_row(&cosines, position)?,
            sines: table_row(&sines, position)?,
            interleaved,
        };
        let heads = features.clone().select(0, item)?.select(0, token)?;
        angles.rotate_heads(heads, out.reborrow().select(0, item)?.select(0, token)?)?;
    }
    Ok(())
}

fn table_row<'a, T: Real>(table: &View<'a, T>, position: i64) -> Result<&'a [T], Error> {
    let row_count = table.shape()[0];
    let Some(row) = usize::try_from(position).ok().filter(|&row| row < row_count) else {
        let message = format!("position {position} is outside its tables of {row_count} positions");
        return Err(Error::invalid(KIND, message));
    };
    Ok(table.clone().select(0, row)?.as_slice().expect("the step's rows are contiguous"))
}

/// The angles of one token.
struct Angles<'a, T> {
    cosines: &'a [T],
    sines: &'a [T],
    interleaved: bool,
}

impl<T: Real> Angles<'_, T> {
    /// Rotates each row of `heads` into its row of `out`.
    fn rotate_heads(&self, heads: View<'_, T>, mut out: ViewMut<'_, T>) -> Result<(), Error> {
        let depth = heads.shape()[1];
        if let (Some(heads), Some(out)) = (heads.as_slice(), out.as_mut_slice()) {
            for (head, out) in heads.chunks_exact(depth).zip(out.chunks_exact_mut(depth)) {
                self.rotate(head, out);
            }
            return Ok(());
        }
        for index in 0..heads.shape()[0] {
            let head = heads.clone().select(0, index)?.as_slice();
            let out = out.reborrow().select(0, index)?.into_slice();
            let (head, out) = head.zip(out).expect("the step's rows are contiguous");
            self.rotate(head, out);
        }
        Ok(())
    }

    /// Rotates one head. A pair `(x, y)` becomes `(x cos - y sin, x sin + y cos)`.
    fn rotate(&self, head: &[T], out: &mut [T]) {
        let pairs = self.cosines.len();
        let (paired, kept) = head.split_at(2 * pairs);
        let (rotated, kept_out) = out.split_at_mut(2 * pairs);
        kept_out.copy_from_slice(kept);

        let cos = self.cosines;
        let sin = &self.sines[..pairs];
        if self.interleaved {
            for pair in 0..pairs {
                let x = paired[2 * pair];
                let y = paired[2 * pair + 1];
                rotated[2 * pair] = x * cos[pair] - y * sin[pair];
                rotated[2 * pair + 1] = x * sin[pair] + y * cos[pair];
            }
        } else {
            let (x, y) = paired.split_at(pairs);
            let (rotated_x, rotated_y) = rotated.split_at_mut(pairs);
            for pair in 0..pairs {
                rotated_x[pair] = x[pair] * cos[pair] - y[pair] * sin[pair];
                rotated_y[pair] = x[pair] * sin[pair] + y[pair] * cos[pair];
            }
        }
    }
}

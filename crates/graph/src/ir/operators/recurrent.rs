//! Recurrent layers.

use bandwise_simd::Activation;
use bandwise_tensor::stages::Recurrent;
use bandwise_view::View;

use super::*;
use crate::ir::op::{Cell, Direction, Gate};
use crate::ir::weights::Weights;

/// Packs `[directions, gates * size, size]`.
pub(crate) fn pack(weights: View<f32>, cell: Cell) -> Result<Weights, Fault> {
    let each = (0..weights.shape()[0]).map(|at| Ok(cell.pack(weights.clone().select(0, at)?)?));
    Ok(Weights::Recurrent(each.collect::<Result<_, Fault>>()?, weights.shape().into()))
}

/// Whether each direction runs backwards, and its functions.
fn directions(options: &op::Recurrent) -> Result<Vec<(bool, Vec<Gate>)>, Fault> {
    let backward: &[bool] = match options.direction {
        Direction::Forward => &[false],
        Direction::Backward => &[true],
        Direction::Both => &[false, true],
    };
    let (count, given) = (options.cell.counts()[1], options.gates.len());
    let needed = count * backward.len();
    ensure!(given == 0 || given == needed, "it has {given} functions, but needs {needed}");
    let usual = |at| if at == 0 && count > 1 { Activation::Sigmoid } else { Activation::Tanh };
    let gate =
        |at: usize| options.gates.get(at).copied().unwrap_or(Gate::Activation(usual(at % count)));
    let gates = |direction: usize| (direction * count..).take(count).map(gate).collect();
    Ok(backward.iter().enumerate().map(|(at, &backward)| (backward, gates(at))).collect())
}

pub(super) fn recurrent(cx: &mut Lowering, options: &op::Recurrent) -> Result<Ids, Fault> {
    let (directions, gates, given) = (directions(options)?, options.cell.counts()[0], cx.shape(0));
    let (ways, weights) =
        (directions.len(), cx.node.weights.as_ref().map_or_else(|| cx.shape(1), Weights::shape));
    let size = weights.last().copied().unwrap_or(0);
    let width = gates * size;
    let fits = size > 0 && weights[..] == [ways, width, size];
    ensure!(fits, "its state's weights {weights:?} must be [{ways}, {gates} * size, size]");
    let (steps, batch) = match given[..] {
        [steps, batch, all] if all == ways * width => (steps, batch),
        _ => fail!("its input's products {given:?} must be [steps, batch, {}]", ways * width),
    };
    // An optional input of a certain shape, seen in another.
    let optional =
        |cx: &mut Lowering, position: usize, usual: Id, shape: &[usize], seen: [usize; 4]| {
            let Some(value) = cx.optional(position) else { return cx.stretch(usual, &seen) };
            ensure!(
                cx.shape(position)[..] == *shape,
                "input {position} is {:?}, but must be {shape:?}",
                cx.shape(position)
            );
            let value = cast(cx, value, cx.type_of(usual))?;
            cx.reshape(value, &seen)
        };
    let (zero, all) = (cx.constant(&[0.0f32], &[])?, cx.constant(&[steps as i64], &[])?);
    let products = cx.reshape(cx.input(0), &[steps, batch, ways, width])?;
    let [state, cell] =
        [4, 5].map(|at| optional(cx, at, zero, &[ways, batch, size], [1, ways, batch, size]));
    let mut parameters = vec![optional(cx, 2, zero, &[ways, width], [1, ways, 1, width])?];
    if cx.optional(6).is_some() {
        parameters.push(optional(cx, 6, zero, &[ways, 3 * size], [1, ways, 1, 3 * size])?);
    }
    let mut inputs = vec![
        cx.permute(products, &[0, 2, 1, 3])?,
        shape::concat(cx, &[state?, cell?], 0)?,
        optional(cx, 3, all, &[batch], [1, 1, batch, 1])?,
        shape::concat(cx, &parameters, 3)?,
    ];
    let packed = match &cx.node.weights {
        Some(Weights::Recurrent(packed, _)) => Some(packed.clone()),
        _ => cx
            .reshape(cx.input(1), &[1, ways, 1, width * size])
            .map(|it| inputs.push(it))
            .map(|()| None)?,
    };
    let stage = Recurrent { cell: options.cell, directions, clip: options.clip, packed, size };
    let traits =
        Traits { multiply_adds: width as f32, ..Traits::whole("Recurrent", Order::RowMajor) };
    let states = cx.emit(traits.of(stage), &inputs, &[steps + 2, ways, batch, size])?;
    let mut results = Ids::from_elem(cx.slice(states, 0, (0, 1, steps))?, 1);
    for last in [steps, steps + 1] {
        let last = cx.slice(states, 0, (last, 1, 1))?;
        results.push(cx.reshape(last, &[ways, batch, size])?);
    }
    Ok(results)
}

//! RNN, GRU and LSTM. The input's product is one matmul for all steps and directions.

use super::*;

pub(super) fn gru(node: &mut Node) -> Result<Recipe> {
    let resets_after = node.flag("linear_before_reset", false)?;
    layer(node, if resets_after { Cell::GruResetAfter } else { Cell::Gru })
}

pub(super) fn lstm(node: &mut Node) -> Result<Recipe> {
    let is_coupled = node.flag("input_forget", false)?;
    layer(node, if is_coupled { Cell::CoupledLstm } else { Cell::Lstm })
}

/// Each function takes the alphas and betas that it needs from the front of their lists.
fn gates(node: &mut Node) -> Result<Vec<Gate>> {
    let mut lists = [node.floats("activation_alpha")?, node.floats("activation_beta")?]
        .map(|it| it.unwrap_or_default().into_iter());
    let mut next = |list: usize, usual: f32| lists[list].next().unwrap_or(usual);
    let mut gates = Vec::new();
    for name in node.texts("activations")?.unwrap_or_default() {
        gates.push(match &*name.to_ascii_lowercase() {
            "relu" => Gate::Activation(Activation::Relu),
            "tanh" => Gate::Activation(Activation::Tanh),
            "sigmoid" => Gate::Activation(Activation::Sigmoid),
            "softplus" => Gate::Activation(Activation::Softplus),
            "leakyrelu" => Gate::Activation(Activation::LeakyRelu(next(0, 0.01))),
            "elu" => Gate::Activation(Activation::Elu(next(0, 1.0))),
            "hardsigmoid" => Gate::Activation(Activation::HardSigmoid {
                alpha: next(0, 0.2),
                beta: next(1, 0.5),
            }),
            "affine" => Gate::Affine([next(0, 1.0), next(1, 0.0)]),
            "scaledtanh" => Gate::ScaledTanh([next(0, 1.0), next(1, 1.0)]),
            "thresholdedrelu" => Gate::ThresholdedRelu(next(0, 1.0)),
            "softsign" => Gate::Softsign,
            _ => invalid!("there is no activation {name:?}"),
        });
    }
    Ok(gates)
}

pub(super) fn layer(node: &mut Node, cell: Cell) -> Result<Recipe> {
    let directions = [
        ("forward", Direction::Forward),
        ("reverse", Direction::Backward),
        ("bidirectional", Direction::Both),
    ];
    let (direction, mut gates) = (node.choice("direction", &directions)?, gates(node)?);
    // RNN's default lists two functions, whatever the direction.
    if cell == Cell::Simple && direction != Direction::Both {
        gates.truncate(1);
    }
    let options = Recurrent::new()
        .cell(cell)
        .direction(direction)
        .gates(gates)
        .clip(node.optional_float("clip")?);
    let (size, batch_first) = (node.size("hidden_size")?, node.flag("layout", false)?);
    let states = if matches!(cell, Cell::Lstm | Cell::CoupledLstm) { 2 } else { 1 };
    recipe(move |site| {
        let [x, input_weights, state_weights] = site.leading(1 + 2 * states)?;
        let shape = site.graph.constant_value(state_weights).map(|weights| weights.shape());
        if let Some((size, shape)) =
            size.zip(shape).filter(|(size, shape)| shape.last() != Some(size))
        {
            invalid!("hidden_size is {size}, but the state's weights have shape {shape:?}");
        }
        let swapped = |site: &mut Site, x: Value, from: isize| match batch_first {
            true => site.apply(Op::MoveAxis { from, to: 0 }, &[x]),
            false => Ok(x),
        };
        let matrix = site.apply(Op::Flatten { axis: 2 }, &[input_weights])?;
        let factors = [swapped(site, x, 1)?, site.apply(Op::MatrixTranspose, &[matrix])?];
        let (mut products, mut bias) = (site.apply(Op::MatMul, &factors)?, None);
        if let Some(both) = site.input(3) {
            let halves = site.apply_optional(Op::Split { axis: 1, parts: 2 }, &[Some(both)])?;
            let own = site.vector(halves[0])?;
            (products, bias) = (site.apply(Op::Add, &[products, own])?, Some(halves[1]));
        }
        let [state, cell] =
            [5, 6].map(|at| site.input(at).map(|it| swapped(site, it, 1)).transpose());
        let inputs = [
            Some(products),
            Some(state_weights),
            bias,
            site.input(4),
            state?,
            cell?,
            site.input(7),
        ];
        let results = site.apply_optional(Op::Recurrent(options), &inputs)?;
        results.into_iter().take(1 + states).map(|result| swapped(site, result, -2)).collect()
    })
}

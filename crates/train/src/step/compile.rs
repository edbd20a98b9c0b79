//! Builds the graph of a step for one shape of batch: the model, its loss, and the gradients.

use std::collections::HashMap;

use bandwise_graph::{Dim, Model, Port, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyView;

use super::{CompiledStep, Phase};
use crate::backward::differentiate;
use crate::builder::Builder;
use crate::error::{Result, require};
use crate::forward::{Mode, add_forward_pass};
use crate::node::Node;
use crate::parameters::Parameter;
use crate::problem::Problem;
use crate::roles::WeightKind;
use crate::selection::Selection;

/// Compiles a step for a batch, which holds the model's inputs and then any target.
pub(super) fn compile(
    problem: &Problem,
    selection: &Selection,
    batch: &[AnyView<'_>],
    phase: Phase,
) -> Result<CompiledStep> {
    let Problem { source, options, .. } = problem;
    let is_training = phase == Phase::Training;
    let mut builder = Builder::new(&options.engine)?;
    let StepInputs { given, target } = add_inputs(&mut builder, problem, selection, batch)?;

    let momentum_of = |norm: &Node| match phase {
        Phase::Training => selection.momenta.get(&norm.outputs[0]).copied(),
        Phase::Evaluation => None,
    };
    let mode = Mode { has_dropout: is_training, momentum_of: &momentum_of };
    let forward = add_forward_pass(&mut builder, source, given.clone(), problem.output, mode)?;
    let scores = options.loss.add(&mut builder, forward.result, target)?;

    let mut outputs = vec![("loss", scores.loss)];
    if let Some(labels) = scores.labels {
        outputs.push(("labels", labels.counted));
        outputs.push(("correct", labels.correct));
    }
    if is_training {
        let weights: Vec<Value> =
            selection.weights.iter().map(|weight| given[&weight.value]).collect();
        let gradients = differentiate(&mut builder, &forward.norms, scores.loss, &weights)?;
        for (weight, mut gradient) in selection.weights.iter().zip(gradients) {
            // Version 1 trained each repetition of a parameter separately.
            let is_repeated = problem.kinds[&weight.value] == WeightKind::RepeatedParameter;
            if is_repeated && !selection.began_with_version_1 {
                gradient = share_among_repetitions(&mut builder, weight, gradient)?;
            }
            outputs.push((&weight.port_name, gradient));
        }
        for average in selection.averages.iter() {
            // A norm in a branch that is not taken leaves its averages as they are.
            let current = given[&average.value];
            let next = forward.next_averages.get(&current).copied().unwrap_or(current);
            outputs.push((&average.port_name, next));
        }
    }

    let mut graph = builder.finish();
    for (name, value) in outputs {
        graph.output(name, value)?;
    }
    let model = Model::new(graph, options.engine.clone())?;
    Ok(CompiledStep { model, phase, classes: scores.labels.map(|labels| labels.classes) })
}

/// The inputs of a step's graph.
struct StepInputs {
    /// The builder's value for each input of the source, and for each of its weights that changes.
    given: HashMap<Value, Value>,
    target: Option<Value>,
}

/// Adds an input for each tensor of the batch, each trained weight and each running average.
fn add_inputs(
    builder: &mut Builder,
    problem: &Problem,
    selection: &Selection,
    batch: &[AnyView<'_>],
) -> Result<StepInputs> {
    let mut batch_inputs = Vec::new();
    for (index, view) in batch.iter().enumerate() {
        let name = format!("batch {index}");
        batch_inputs.push(builder.input(&name, view.element_type(), view.shape())?);
    }
    let model_inputs = &problem.source.inputs;
    let target = batch_inputs.get(model_inputs.len()).copied();

    let mut given = HashMap::new();
    for (index, (port, model_input)) in model_inputs.iter().enumerate() {
        check_batch_fits(port, &batch[index])?;
        given.insert(*model_input, builder.cast(batch_inputs[index], port.element_type())?);
    }
    for parameter in selection.parameters() {
        let input = builder.input(&parameter.port_name, ElementType::F32, parameter.shape())?;
        given.insert(parameter.value, input);
    }
    selection.add_tied_weights(&mut given);
    Ok(StepInputs { given, target })
}

/// Checks that a batch's tensor has a port's shape, and can be converted to its type.
fn check_batch_fits(port: &Port, tensor: &AnyView<'_>) -> Result<()> {
    let element_type = tensor.element_type();
    let shape = tensor.shape();
    let would_truncate_floats = element_type.is_float() && !port.element_type().is_float();
    require!(
        accepts_shape(port, shape) && !would_truncate_floats,
        Data,
        "a batch is {element_type} {shape:?}, but the model expects {port}"
    );
    require!(!shape.contains(&0), Data, "the batch of {:?} is empty: {shape:?}", port.name());
    Ok(())
}

fn accepts_shape(port: &Port, shape: &[usize]) -> bool {
    let Some(dims) = port.shape() else {
        return true;
    };
    let accepts_len = |(dim, &len): (&Dim, &usize)| match *dim {
        Dim::Fixed(fixed_len) => fixed_len == len,
        _ => true,
    };
    dims.len() == shape.len() && dims.iter().zip(shape).all(accepts_len)
}

/// Gives each repetition of a weight along its first axis the sum of all their gradients, so that
/// they stay equal.
fn share_among_repetitions(
    builder: &mut Builder,
    weight: &Parameter,
    gradient: Value,
) -> Result<Value> {
    let sum = builder.sum(gradient, &[0])?;
    builder.expand(sum, weight.shape())
}

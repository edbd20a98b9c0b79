//! What is to be trained: a graph, the output that the loss reads, and the options.

use std::collections::HashMap;

use bandwise_graph::Value;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyView;

use crate::error::{Error, Result, require};
use crate::loss::Loss;
use crate::options::TrainOptions;
use crate::roles::{self, WeightKind};
use crate::selection::{Choice, Selection, Selector};
use crate::source::Source;

const DEFAULT_BATCH_SIZE: usize = 32;

/// A graph and its objective.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) source: Source,
    pub(crate) options: TrainOptions,
    /// The model's output that the loss reads.
    pub(crate) output: Value,
    /// The kind of each float weight.
    pub(crate) kinds: HashMap<Value, WeightKind>,
}

impl Problem {
    pub(crate) fn new(source: Source, options: TrainOptions) -> Result<Self> {
        source.check_ports_are_tensors()?;
        let weight_names: Vec<&str> =
            source.weights.iter().map(|(name, _)| name.as_str()).collect();
        options.check(&weight_names)?;

        let output = output_for_loss(&source, &options.loss)?;
        let output_type = source.element_type(output);
        require!(
            output_type == ElementType::F32,
            Invalid,
            "the model's output is {output_type}, but only f32 can be trained"
        );
        let kinds = roles::classify(&source, output)?;
        Ok(Self { source, options, output, kinds })
    }

    /// Decides which weights the training changes.
    pub(crate) fn select(&self, choice: &Choice) -> Result<Selection> {
        let Self { source, options, output, kinds } = self;
        Selector { source, options, kinds, output: *output }.select(choice)
    }

    pub(crate) fn batch_size(&self) -> usize {
        self.options.batch_size.or(self.source.fixed_batch_size()).unwrap_or(DEFAULT_BATCH_SIZE)
    }

    /// Picks the tensors that a step reads from some named data: the model's inputs in their order,
    /// and then the target if the loss has one.
    pub(crate) fn pick_tensors<'a>(
        &self,
        data: &[(impl AsRef<str>, AnyView<'a>)],
    ) -> Result<Vec<AnyView<'a>>> {
        let mut tensors = Vec::with_capacity(self.source.inputs.len() + 1);
        for (port, _) in &self.source.inputs {
            tensors.push(find_once(data, "the model's input", port.name())?);
        }
        if !matches!(self.options.loss, Loss::Output(_)) {
            tensors.push(find_once(data, "the target", &self.options.target)?);
        }
        Ok(tensors)
    }
}

/// The output that a loss names, or else the model's first.
fn output_for_loss(source: &Source, loss: &Loss) -> Result<Value> {
    if let Loss::Output(name) = loss {
        return source.output(name);
    }
    match source.outputs.first() {
        Some((_, output)) => Ok(*output),
        None => Err(Error::Invalid("the model has no outputs".to_owned())),
    }
}

/// Finds the only tensor with this name. `purpose` tells the user what the tensor is needed as.
fn find_once<'a>(
    data: &[(impl AsRef<str>, AnyView<'a>)],
    purpose: &str,
    name: &str,
) -> Result<AnyView<'a>> {
    let mut matches = data.iter().filter(|(given_name, _)| given_name.as_ref() == name);
    if let Some((_, view)) = matches.next()
        && matches.next().is_none()
    {
        return Ok(view.clone());
    }
    let names: Vec<&str> = data.iter().map(|(name, _)| name.as_ref()).collect();
    Err(Error::Data(format!("the data must hold {purpose} {name:?} once, but holds {names:?}")))
}

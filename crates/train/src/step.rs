//! What is trained, and the model that computes one batch's loss and gradients.

use std::collections::HashMap;

use bandwise_graph::{Dim, Model, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::AnyView;

use crate::backward::differentiate;
use crate::builder::Builder;
use crate::error::{Error, Result, require};
use crate::forward::{Forward, Mode};
use crate::loss::Loss;
use crate::options::TrainOptions;
use crate::roles::{self, Kind};
use crate::selection::{Choice, Selection, Selector};
use crate::source::{Node, Source};

/// The outputs of a step that are numbers. The last two are there if the target is labels.
pub(crate) const SCALARS: [&str; 3] = ["loss", "labels", "correct"];

const USUAL_BATCH_SIZE: usize = 32;

/// A graph and its objective.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) source: Source,
    pub(crate) options: TrainOptions,
    output: Value,
    /// Of each float weight.
    kinds: HashMap<Value, Kind>,
}

/// A model for batches of one type and shape. Its inputs are the batch, the weights and the running
/// averages. After the [`SCALARS`], its outputs in training are the gradients and the next averages.
#[derive(Debug)]
pub(crate) struct Compiled {
    pub(crate) model: Model,
    pub(crate) is_training: bool,
    /// If the target is labels.
    pub(crate) classes: Option<usize>,
}

impl Compiled {
    pub(crate) fn serves(&self, batch: &[AnyView<'_>], is_training: bool) -> bool {
        let fits = |(view, port): (&AnyView, &bandwise_graph::Port)| {
            let sizes = view.shape().iter().map(|&size| Dim::Fixed(size));
            view.element_type() == port.element_type()
                && sizes.eq(port.shape().into_iter().flatten().cloned())
        };
        self.is_training == is_training && batch.iter().zip(self.model.inputs()).all(fits)
    }
}

impl Problem {
    pub(crate) fn new(source: Source, options: TrainOptions) -> Result<Self> {
        options.check(&Vec::from_iter(source.weights.iter().map(|(name, _)| &name[..])))?;
        let output = match &options.loss {
            Loss::Output(name) => source.output(name)?,
            _ => {
                source
                    .outputs
                    .first()
                    .ok_or_else(|| Error::Invalid("the model has no outputs".to_owned()))?
                    .1
            }
        };
        let of = source.element_type(output);
        require!(
            of == ElementType::F32,
            Invalid,
            "the model's output is {of}, but only f32 can be trained"
        );
        let kinds = roles::classify(&source, output)?;
        Ok(Self { source, options, output, kinds })
    }

    pub(crate) fn select(&self, choice: &Choice) -> Result<Selection> {
        let Self { source, options, output, kinds } = self;
        Selector { source, options, kinds, output: *output }.select(choice)
    }

    /// The tensors that a step reads: the model's inputs, and then the target if there is one.
    pub(crate) fn arranged<'a>(
        &self,
        given: &[(impl AsRef<str>, AnyView<'a>)],
    ) -> Result<Vec<AnyView<'a>>> {
        let target =
            (!matches!(self.options.loss, Loss::Output(_))).then_some(&self.options.target[..]);
        let names = || Vec::from_iter(given.iter().map(|(name, _)| name.as_ref()));
        let inputs = self.source.inputs.iter().map(|(port, _)| ("the model's input", port.name()));
        let find = |(role, name): (&str, &str)| {
            let mut named = given.iter().filter(|(own, _)| own.as_ref() == name);
            let found =
                named.next().filter(|_| named.next().is_none()).map(|(_, view)| view.clone());
            found.ok_or_else(|| {
                Error::Data(format!(
                    "the data must hold {role} {name:?} once, but holds {:?}",
                    names()
                ))
            })
        };
        inputs.chain(target.map(|name| ("the target", name))).map(find).collect()
    }

    pub(crate) fn batch_size(&self) -> usize {
        self.options.batch_size.or(self.source.fixed_batch()).unwrap_or(USUAL_BATCH_SIZE)
    }

    pub(crate) fn compile(
        &self,
        selection: &Selection,
        batch: &[AnyView<'_>],
        is_training: bool,
    ) -> Result<Compiled> {
        let (mut b, mut given) = (Builder::new(&self.options.engine)?, HashMap::new());
        let read = batch
            .iter()
            .enumerate()
            .map(|(at, view)| b.input(&format!("batch {at}"), view.element_type(), view.shape()));
        let read = read.collect::<Result<Vec<_>, _>>()?;
        for ((port, value), &tensor) in self.source.inputs.iter().zip(&read) {
            let (of, shape) = (b.type_of(tensor), b.size(tensor));
            let fits =
                |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if *fixed != size);
            let fits = port
                .shape()
                .is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(&shape).all(fits));
            require!(
                fits && (port.element_type().is_float() || !of.is_float()),
                Data,
                "a batch is {of} {shape:?}, but the model expects {port}"
            );
            require!(b.len(tensor) > 0, Data, "the batch of {:?} is empty: {shape:?}", port.name());
            given.insert(*value, b.cast(tensor, port.element_type())?);
        }
        for parameter in selection.weights.all.iter().chain(&selection.averages.all) {
            given.insert(
                parameter.value,
                b.input(&parameter.port, ElementType::F32, parameter.layout.shape())?,
            );
        }
        for (&copy, original) in &selection.ties {
            if let Some(&input) = given.get(original) {
                given.insert(copy, input);
            }
        }
        let [weights, averages] = [&selection.weights, &selection.averages]
            .map(|group| Vec::from_iter(group.all.iter().map(|it| given[&it.value])));
        let momentum =
            &|node: &Node| selection.momenta.get(&node.outputs[0]).copied().filter(|_| is_training);
        let mut forward = Forward::new(b);
        let output = forward.copy(
            &self.source,
            given,
            &[self.output],
            &Mode { has_dropout: is_training, momentum },
        )?[0];
        let score = self.options.loss.add(
            &mut forward.builder,
            output,
            read.get(self.source.inputs.len()).copied(),
        )?;
        let mut outputs = Vec::from_iter(
            SCALARS
                .into_iter()
                .zip([score.loss].into_iter().chain(score.labels.into_iter().flat_map(|it| it.1))),
        );
        if is_training {
            let mut gradients = differentiate(&mut forward, score.loss, &weights)?;
            for (parameter, gradient) in selection.weights.all.iter().zip(&mut gradients) {
                if self.kinds[&parameter.value] == Kind::RepeatedParameter
                    && !selection.began_with_version_1
                {
                    let sum = forward.builder.sum(*gradient, &[0])?;
                    *gradient = forward.builder.expand(sum, parameter.layout.shape())?;
                }
            }
            let next =
                averages.iter().map(|average| *forward.averages.get(average).unwrap_or(average));
            let ports =
                selection.weights.all.iter().chain(&selection.averages.all).map(|it| &it.port[..]);
            outputs.extend(ports.zip(gradients.into_iter().chain(next)));
        }
        let mut graph = forward.builder.finish();
        outputs.into_iter().try_for_each(|(name, value)| graph.output(name, value))?;
        Ok(Compiled {
            model: Model::new(graph, self.options.engine.clone())?,
            is_training,
            classes: score.labels.map(|it| it.0),
        })
    }
}

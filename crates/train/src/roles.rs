//! Tells a model's parameters from its constants, by what the graph does with them.
//!
//! Exporters store both alike, and training an epsilon, a mask or the deviation that normalises the
//! input ruins a model.

mod elements;
mod uses;

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use bandwise_graph::Value;

use self::elements::Elements;
use self::uses::{Role, Use};
use crate::error::Result;
use crate::source::Source;

/// Why a [`Trainer`](crate::Trainer) keeps a float weight as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kept {
    /// The options freeze it.
    Frozen,
    /// It is applied to the input before the first layer.
    InputPreparation,
    /// It is a mask.
    Mask,
    /// It holds sines, frequencies or coordinates of positions.
    Positions,
    /// It is a running average of a batch norm that does not take the batch's statistics.
    RunningAverage,
    /// A loop's body reads it, and loops have no gradient.
    InLoop,
    /// Subgraphs give its name to different tensors.
    AmbiguousName,
    /// It is no parameter of a layer: a divisor or a fixed filter, for example.
    Constant,
    /// It is a single number, such as an epsilon.
    Scalar,
    /// No gradient reaches it.
    Unreached,
    /// The training goes on from a checkpoint of version 1, which did not train it.
    NotInCheckpoint,
}

impl fmt::Display for Kept {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Frozen => "frozen",
            Self::InputPreparation => "preparation of the input",
            Self::Mask => "mask",
            Self::Positions => "table of positions",
            Self::RunningAverage => "running average",
            Self::InLoop => "read in a loop",
            Self::AmbiguousName => "ambiguous name",
            Self::Constant => "constant",
            Self::Scalar => "scalar",
            Self::Unreached => "no gradient",
            Self::NotInCheckpoint => "not in the checkpoint",
        })
    }
}

/// What a float weight is to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WeightKind {
    /// A weight that is trained unless it is frozen.
    Parameter,
    /// A parameter that an exporter has repeated for each sample of a fixed batch, as it may a class
    /// token. The repetitions share one gradient, so they stay equal.
    RepeatedParameter,
    /// A weight that is trained only if the options name it.
    Constant(Kept),
    /// A weight that holds an infinity, which any update would turn into NaN.
    Infinite,
}

/// The kind of each float weight, for a loss that reads `output`.
pub(crate) fn classify(source: &Source, output: Value) -> Result<HashMap<Value, WeightKind>> {
    let mut uses_by_value = uses::find(source, output)?;
    let mut kinds = HashMap::new();
    for (name, weight) in &source.weights {
        if source.element_type(*weight).is_float() {
            let uses = uses_by_value.remove(weight).unwrap_or_default();
            kinds.insert(*weight, kind_of(source, name, *weight, &uses)?);
        }
    }
    Ok(kinds)
}

fn kind_of(source: &Source, name: &str, weight: Value, uses: &BTreeSet<Use>) -> Result<WeightKind> {
    let elements = Elements::of(&source.constants[&weight])?;
    let kind = if elements.has_infinity() {
        WeightKind::Infinite
    } else if source.read_in_loops.contains(&weight) {
        WeightKind::Constant(Kept::InLoop)
    } else if let Some(reason) = reason_to_keep(&elements, uses) {
        WeightKind::Constant(reason)
    } else if is_placeholder(name, &elements, uses) {
        WeightKind::Constant(Kept::Constant)
    } else if is_repeated(source, &elements, uses) {
        WeightKind::RepeatedParameter
    } else {
        WeightKind::Parameter
    };
    Ok(kind)
}

/// Whether a weight is the ones or zeros that stand in for the parameters of a norm that has none.
/// An untrained norm has the same values, so only the name that PyTorch's exporter makes up, such as
/// `val_12`, tells the two apart.
fn is_placeholder(name: &str, elements: &Elements, uses: &BTreeSet<Use>) -> bool {
    name.strip_prefix("val_").is_some_and(|number| number.parse::<u64>().is_ok())
        && uses.iter().all(|usage| usage.role == Role::NormParameter)
        && (elements.are_all(1.0) || elements.are_all(0.0))
}

/// Whether a weight is a token or an addend that is repeated for each sample of a fixed batch.
fn is_repeated(source: &Source, elements: &Elements, uses: &BTreeSet<Use>) -> bool {
    let shape = elements.shape();
    let has_batch_axis =
        shape.len() >= 3 && shape[0] > 1 && source.fixed_batch_size() == Some(shape[0]);
    has_batch_axis
        && uses.iter().all(|usage| matches!(usage.role, Role::Token | Role::Addend))
        && elements.repeats_along_first_axis()
}

/// Why a weight with these uses is a constant, or `None` if it is a parameter.
///
/// One use as a parameter is enough to train a weight, since a normalised weight is also its own
/// divisor. But nothing may move the input's statistics or a running average.
fn reason_to_keep(elements: &Elements, uses: &BTreeSet<Use>) -> Option<Kept> {
    let has_role = |role| uses.iter().any(|usage| usage.role == role);
    if has_role(Role::RunningAverage) {
        return Some(Kept::RunningAverage);
    }
    if has_role(Role::InputPreparation) {
        return Some(Kept::InputPreparation);
    }
    if elements.len() == 1 {
        let is_parameter = uses.iter().any(|&usage| is_single_parameter(elements, usage));
        return if is_parameter { None } else { Some(Kept::Scalar) };
    }

    let mut reason = Kept::Constant;
    for &usage in uses {
        // A use as a parameter has no reason, and ends the search.
        let reason_for_use = reason_in_use(elements, usage)?;
        // The variants of `Kept` are ordered from the most informative to the least.
        reason = reason.min(reason_for_use);
    }
    Some(reason)
}

/// Whether a weight of one element is a parameter in this use.
fn is_single_parameter(elements: &Elements, Use { role, is_indirect }: Use) -> bool {
    match role {
        Role::Layer | Role::NormParameter => !is_indirect,
        Role::SingleBias => !is_indirect && !elements.shape().is_empty(),
        _ => false,
    }
}

/// Why a weight of several elements is a constant in this use, or `None` if it is a parameter.
fn reason_in_use(elements: &Elements, usage: Use) -> Option<Kept> {
    if is_mask(elements, usage) {
        Some(Kept::Mask)
    } else if holds_positions(elements, usage.role) {
        Some(Kept::Positions)
    } else if shape_rules_out_parameter(elements, usage.role) {
        Some(Kept::Constant)
    } else {
        None
    }
}

fn is_mask(elements: &Elements, Use { role, is_indirect }: Use) -> bool {
    match role {
        Role::Layer | Role::NormParameter => is_indirect && elements.is_mask(),
        Role::ScoreAddend => elements.is_mask() || elements.is_uniform(),
        Role::Addend | Role::SingleBias if elements.is_vector() && !is_indirect => {
            elements.is_additive_mask()
        }
        _ => elements.is_mask(),
    }
}

fn holds_positions(elements: &Elements, role: Role) -> bool {
    match role {
        Role::Layer | Role::NormParameter => false,
        Role::Frequency => true,
        Role::Embedding | Role::Token => elements.is_sine_table(),
        _ => elements.is_wave_table() || elements.is_grid(),
    }
}

/// Whether the weight's shape rules out that it is a parameter in this role.
/// A learned embedding has a row for each
/// index, and a learned factor has one number for each channel.
fn shape_rules_out_parameter(elements: &Elements, role: Role) -> bool {
    match role {
        Role::Embedding => elements.shape().len() < 2,
        Role::Factor => !elements.is_vector(),
        _ => false,
    }
}

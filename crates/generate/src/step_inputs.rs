//! The inputs of a decoder that follow from the tokens: their masks, positions and lengths.

use bandwise_graph::{Dim, Port};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::config::Config;
use crate::error::{Error, Result};

/// What an input tells the decoder about a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The step's tokens.
    Tokens,
    /// A one for each token so far.
    Mask,
    /// The position of each of the step's tokens.
    Positions,
    /// Whether the cache holds anything. A merged decoder chooses its branch by this.
    HasPast,
    /// The number of tokens before the step.
    PastLen,
    /// The number of tokens so far, with the step's own.
    TotalLen,
    /// For how many of the last tokens logits are wanted.
    LogitRows,
}

/// The names that exporters give to the inputs. A configuration uses them as keys, under which it
/// gives the names that its own graph has.
const NAMES: [(&str, Role); 14] = [
    ("input_ids", Role::Tokens),
    ("decoder_input_ids", Role::Tokens),
    ("attention_mask", Role::Mask),
    ("decoder_attention_mask", Role::Mask),
    ("position_ids", Role::Positions),
    ("decoder_position_ids", Role::Positions),
    ("cache_position", Role::Positions),
    ("use_cache_branch", Role::HasPast),
    ("past_sequence_length", Role::PastLen),
    ("past_seq_len", Role::PastLen),
    ("total_sequence_length", Role::TotalLen),
    ("total_seq_len", Role::TotalLen),
    ("num_logits_to_keep", Role::LogitRows),
    ("logits_to_keep", Role::LogitRows),
];

/// The tokens of one run of a decoder.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub(crate) tokens: &'a [u32],
    /// The number of tokens that the cache holds before the run.
    pub(crate) past_len: usize,
}

/// An input that is made anew for each step.
#[derive(Clone, Debug)]
pub(crate) struct StepInput {
    pub(crate) port: Port,
    pub(crate) role: Role,
}

/// Picks out the inputs that follow from the tokens.
pub(crate) fn find(inputs: &[Port], config: &Config) -> Result<Vec<StepInput>> {
    // A graph that holds an encoder too gives the plain names to the encoder's inputs.
    let has_encoder = inputs.iter().any(|port| port.name() == "decoder_input_ids");

    let mut found = Vec::new();
    for port in inputs {
        let is_for_encoder = has_encoder && matches!(port.name(), "input_ids" | "attention_mask");
        let role = match configured_role(port.name(), config) {
            Some(role) => Some(role),
            None if is_for_encoder => None,
            None => role_of(port.name()),
        };
        let Some(role) = role else { continue };
        if role == Role::Mask && port.shape().is_some_and(|dims| dims.len() != 2) {
            return Err(Error::Model(format!("its mask {port} must be [batch, tokens]")));
        }
        found.push(StepInput { port: port.clone(), role });
    }

    if !found.iter().any(|input| input.role == Role::Tokens) {
        let names: Vec<_> = inputs.iter().map(Port::name).collect();
        return Err(Error::Model(format!("it has no input \"input_ids\" among {names:?}")));
    }
    Ok(found)
}

/// The role of the key under which the configuration gives an input's name, if it does.
fn configured_role(input: &str, config: &Config) -> Option<Role> {
    let (key, _) = config.port_names.iter().find(|(_, name)| *name == input)?;
    role_of(key)
}

fn role_of(name: &str) -> Option<Role> {
    NAMES.iter().find(|(known, _)| *known == name).map(|&(_, role)| role)
}

impl StepInput {
    /// The size of the input's last axis, if the graph fixes it.
    pub(crate) fn fixed_len(&self) -> Option<usize> {
        match self.port.shape()?.last()? {
            Dim::Fixed(len) => Some(*len),
            _ => None,
        }
    }

    /// The input's value for a step, in the type and the rank that the graph declares.
    pub(crate) fn value(&self, step: Step<'_>) -> Result<AnyTensor> {
        let total_len = step.past_len + step.tokens.len();
        let row: Vec<i64> = match self.role {
            Role::Tokens => step.tokens.iter().map(|&token| i64::from(token)).collect(),
            Role::Mask => {
                let mut mask = vec![1; total_len];
                mask.resize(self.fixed_len().unwrap_or(total_len), 0);
                mask
            }
            Role::Positions => (step.past_len as i64..total_len as i64).collect(),
            Role::HasPast => vec![if step.past_len > 0 { 1 } else { 0 }],
            Role::PastLen => vec![step.past_len as i64],
            Role::TotalLen => vec![total_len as i64],
            Role::LogitRows => vec![1],
        };

        let shape = self.shape_with_row(row.len());
        // The row repeats only if it holds positions for a rotary embedding of several axes.
        let elements = row.into_iter().cycle().take(shape.iter().product()).collect();
        Ok(AnyTensor::from(Tensor::from_vec(elements, &shape)?).cast(self.port.element_type())?)
    }

    /// The input's shape for one sequence, with `row_len` elements along its last axis.
    fn shape_with_row(&self, row_len: usize) -> Vec<usize> {
        let Some(dims) = self.port.shape() else {
            let has_batch_axis = matches!(self.role, Role::Tokens | Role::Mask | Role::Positions);
            return if has_batch_axis { vec![1, row_len] } else { vec![row_len] };
        };
        let mut shape = vec![1; dims.len()];
        // Positions of three axes are `[rotary axes, batch, tokens]`.
        if let (Role::Positions, [Dim::Fixed(rotary_axes), _, _]) = (self.role, dims) {
            shape[0] = *rotary_axes;
        }
        if let Some(last) = shape.last_mut() {
            *last = row_len;
        }
        shape
    }
}

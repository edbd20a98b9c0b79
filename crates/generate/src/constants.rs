//! The inputs that stay the same in every step, which mostly come from an encoder.

use bandwise_graph::{Model, Port};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::error::{Error, Result};

/// Tensors, each with the name of the input that it is for.
pub(crate) type NamedTensors = Vec<(String, AnyTensor)>;

/// The input by which a decoder reads its encoder's result.
const ENCODER_STATES: &str = "encoder_hidden_states";

/// A mask that hides nothing unless it is given.
struct OptionalMask {
    name: &'static str,
    /// The input that it is a mask of.
    masked_input: &'static str,
}

const OPTIONAL_MASKS: [OptionalMask; 2] = [
    OptionalMask { name: "encoder_attention_mask", masked_input: ENCODER_STATES },
    OptionalMask { name: "attention_mask", masked_input: "input_ids" },
];

/// Checks that there is a tensor for each of the ports and for nothing else, after adding the masks
/// that were left out. Tokens and masks get the integer type that their port declares.
pub(crate) fn complete(ports: &[Port], mut tensors: NamedTensors) -> Result<NamedTensors> {
    for OptionalMask { name, masked_input } in OPTIONAL_MASKS {
        if find_port(ports, name).is_some()
            && find_tensor(&tensors, name).is_none()
            && let Some(&[batch, len, ..]) =
                find_tensor(&tensors, masked_input).map(AnyTensor::shape)
        {
            tensors.push((name.to_owned(), Tensor::<i64>::ones(&[batch, len])?.into()));
        }
    }

    for (name, tensor) in &mut tensors {
        let Some(port) = find_port(ports, name) else {
            let names: Vec<_> = ports.iter().map(Port::name).collect();
            return Err(Error::Input(format!(
                "{name:?} is not an input that can be given. Besides the tokens, those are {names:?}"
            )));
        };
        let holds_tokens = name.ends_with("_ids") && !tensor.element_type().is_float();
        if holds_tokens || name.ends_with("_mask") {
            *tensor = tensor.cast(port.element_type())?;
        }
    }

    match ports.iter().find(|port| find_tensor(&tensors, port.name()).is_none()) {
        Some(port) => Err(Error::Input(format!("the model also needs the input {port}"))),
        None => Ok(tensors),
    }
}

/// Runs an encoder, and returns what a decoder with these ports takes of its inputs and outputs.
pub(crate) fn from_encoder(
    encoder: &Model,
    inputs: NamedTensors,
    decoder_ports: &[Port],
) -> Result<NamedTensors> {
    let inputs = complete(encoder.inputs(), inputs)?;
    let outputs = encoder.run(inputs.iter().map(|(name, tensor)| (name, tensor)))?;

    let mut tensors = Vec::new();
    for port in decoder_ports {
        let tensor = match port.name() {
            // An encoder that does not use this name gives its states as its first output.
            ENCODER_STATES => Some(outputs.get(ENCODER_STATES).unwrap_or(&outputs[0])),
            "encoder_attention_mask" => find_tensor(&inputs, "attention_mask"),
            // Some encoders also compute the keys and values of the decoder's cross-attention.
            name => outputs.get(&name.replacen("past", "present", 1)),
        };
        if let Some(tensor) = tensor {
            tensors.push((port.name().to_owned(), tensor.cast(port.element_type())?));
        }
    }
    Ok(tensors)
}

fn find_port<'a>(ports: &'a [Port], name: &str) -> Option<&'a Port> {
    ports.iter().find(|port| port.name() == name)
}

fn find_tensor<'a>(tensors: &'a NamedTensors, name: &str) -> Option<&'a AnyTensor> {
    tensors.iter().find(|(known, _)| known == name).map(|(_, tensor)| tensor)
}

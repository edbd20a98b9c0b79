//! Finds a decoder's caches among its inputs and outputs, and makes their first, empty values.
//!
//! A cache is an input (the past) whose next value is an output (the present). ONNX has no way to
//! say so, and exporters say it with names.

use std::collections::HashMap;

use bandwise_graph::{Carry, Dim, Port};
use bandwise_tensor::AnyTensor;

use crate::config::Config;
use crate::error::{Error, Result};

// The names of a cache's input and output differ only in these prefixes. The longer prefix is tried
// first, since it starts with the shorter.
const PAST_PREFIXES: [&str; 2] = ["past_key_values", "past"];
const PRESENT_PREFIXES: [&str; 2] = ["present_key_values", "present"];

/// An input whose next value is one of the outputs.
#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub(crate) input: String,
    pub(crate) output: String,
    /// The input's value before the first token.
    initial: AnyTensor,
    pub(crate) kind: CacheKind,
}

/// How a cache changes from step to step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CacheKind {
    /// It grows along this axis, by one for each token.
    Growing { axis: usize },
    /// It holds the encoder's keys or values. The first step computes them, and a merged decoder
    /// gives an empty output after that.
    CrossAttention,
    /// It keeps its size, as a recurrent layer's state does.
    FixedSize,
}

impl Cache {
    fn new(input: &Port, output: &Port, config: &Config) -> Result<Self> {
        let shape = initial_shape(input, config)?;
        let name = input.name();
        // The axis of the tokens is the one that starts empty.
        let token_axis = shape.iter().position(|&size| size == 0);
        let kind = if name.contains("encoder") || name.contains("cross") {
            CacheKind::CrossAttention
        } else if let Some(axis) = token_axis {
            CacheKind::Growing { axis }
        } else {
            CacheKind::FixedSize
        };
        let initial = AnyTensor::zeros(input.element_type(), &shape)?;
        Ok(Self { input: name.to_owned(), output: output.name().to_owned(), initial, kind })
    }

    /// Tells a session how to carry the cache from run to run.
    pub(crate) fn carry(&self) -> Carry {
        let carry = Carry::new(&self.output, &self.input, self.initial.clone());
        match self.kind {
            CacheKind::Growing { axis } => carry.along(axis),
            CacheKind::CrossAttention => carry.unless_empty(),
            CacheKind::FixedSize => carry,
        }
    }
}

/// Pairs each input that is a cache with its output.
pub(crate) fn find(inputs: &[Port], outputs: &[Port], config: &Config) -> Result<Vec<Cache>> {
    let mut outputs_by_suffix = HashMap::new();
    for output in outputs {
        if let Some(suffix) = strip_any_prefix(output.name(), &PRESENT_PREFIXES) {
            outputs_by_suffix.insert(suffix, output);
        }
    }

    let mut caches = Vec::new();
    for input in inputs {
        let output = match configured_output(input.name(), config) {
            Some(name) => outputs.iter().find(|output| output.name() == name),
            None => strip_any_prefix(input.name(), &PAST_PREFIXES)
                .and_then(|suffix| outputs_by_suffix.get(suffix).copied()),
        };
        if let Some(output) = output {
            caches.push(Cache::new(input, output, config)?);
        }
    }
    Ok(caches)
}

fn strip_any_prefix<'a>(name: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))
}

/// The output that the configuration pairs with an input. It gives patterns under matching keys,
/// such as `"past_key_names": "k_in.%d"` and `"present_key_names": "k_out.%d"`.
fn configured_output(input: &str, config: &Config) -> Option<String> {
    for (input_key, input_pattern) in &config.port_names {
        if let Some(layer) = layer_in_name(input, input_pattern)
            && let Some(key_suffix) = input_key.strip_prefix("past")
            && let Some(output_pattern) = config.port_names.get(&format!("present{key_suffix}"))
        {
            return Some(output_pattern.replace("%d", &layer.to_string()));
        }
    }
    None
}

/// The number that `name` has in place of the pattern's `%d`, if the name fits the pattern.
fn layer_in_name(name: &str, pattern: &str) -> Option<usize> {
    let (before, after) = pattern.split_once("%d")?;
    name.strip_prefix(before)?.strip_suffix(after)?.parse().ok()
}

/// What an axis of a cache runs over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Axis {
    /// Keys and values, in a cache that holds both.
    KeysAndValues,
    Batch,
    /// The heads, which in some caches share an axis with the batch.
    Heads,
    Tokens,
    HeadSize,
    /// The elements of all heads, side by side.
    Width,
}

impl Axis {
    /// The axis that a name such as `past_sequence_length` describes, unless it is as opaque as `s0`.
    fn from_name(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let mentions = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if mentions(&["heads"]) {
            Some(Self::Heads)
        } else if mentions(&["batch"]) {
            Some(Self::Batch)
        } else if mentions(&["seq", "len"]) {
            Some(Self::Tokens)
        } else if mentions(&["head_size", "head_dim"]) {
            Some(Self::HeadSize)
        } else {
            None
        }
    }

    /// The axes that a cache of this rank usually has. For an unusual rank, only the first is known.
    fn usual_order(rank: usize) -> &'static [Self] {
        match rank {
            3 => &[Self::Batch, Self::Tokens, Self::Width],
            4 => &[Self::Batch, Self::Heads, Self::Tokens, Self::HeadSize],
            5 => &[Self::KeysAndValues, Self::Batch, Self::Heads, Self::Tokens, Self::HeadSize],
            _ => &[Self::Batch],
        }
    }

    /// The size of this axis before the first token, if it is known.
    fn initial_size(self, config: &Config) -> Option<usize> {
        match self {
            Self::KeysAndValues => Some(2),
            Self::Batch => Some(1),
            Self::Heads => config.key_value_heads,
            Self::Tokens => Some(0),
            Self::HeadSize => config.head_size,
            Self::Width => config.key_value_heads?.checked_mul(config.head_size?),
        }
    }
}

/// The shape of a cache before the first token. An input that declares no shape is taken to have
/// the usual four axes.
fn initial_shape(input: &Port, config: &Config) -> Result<Vec<usize>> {
    let dims = input.shape().unwrap_or(&[Dim::Any, Dim::Any, Dim::Any, Dim::Any]);
    let mut shape = Vec::new();
    for (position, dim) in dims.iter().enumerate() {
        let size = match dim {
            Dim::Fixed(size) => Some(*size),
            _ => open_axis(dims, position).and_then(|axis| axis.initial_size(config)),
        };
        let Some(size) = size else {
            return Err(Error::Model(format!(
                "axis {position} of the cache {input} has no fixed size, and no config.json or \
                 genai_config.json gives the number and the size of the heads"
            )));
        };
        shape.push(size);
    }
    Ok(shape)
}

/// What an axis with no fixed size runs over, judged by its name or else by its position.
fn open_axis(dims: &[Dim], position: usize) -> Option<Axis> {
    if let Dim::Named(name) = &dims[position]
        && let Some(axis) = Axis::from_name(name)
    {
        return Some(axis);
    }
    let usual_order = Axis::usual_order(dims.len());
    let usual = *usual_order.get(position)?;
    if usual == Axis::Batch || usual == Axis::KeysAndValues {
        return Some(usual);
    }
    // The number of tokens is never fixed. So if the axis that usually holds them has a fixed size,
    // they lie along this open axis instead, as in a cache of transposed keys.
    let tokens_position = usual_order.iter().position(|&axis| axis == Axis::Tokens)?;
    if matches!(dims[tokens_position], Dim::Fixed(_)) { Some(Axis::Tokens) } else { Some(usual) }
}

#[cfg(test)]
mod tests {
    use bandwise_storage::ElementType;

    use super::{Config, Dim, Port, initial_shape};

    fn port(dims: &str) -> Port {
        let dims = dims.split(',').map(|dim| dim.parse().map_or(Dim::from(dim), Dim::Fixed));
        Port::new("past", ElementType::F32).with_shape(dims)
    }

    #[test]
    fn an_empty_cache_has_the_shape_that_each_exporter_means() {
        let config = Config { key_value_heads: Some(3), head_size: Some(8), ..Config::default() };
        let cases: [(&str, &[usize]); 9] = [
            ("batch_size,3,past_sequence_length,8", &[1, 3, 0, 8]),
            ("batch_size,3,past_sequence_length,kv_cache_dim", &[1, 3, 0, 8]),
            ("2,batch_size,3,past_seq_len,8", &[2, 1, 3, 0, 8]),
            ("batch_size x num_heads,8,past_sequence_length", &[3, 8, 0]),
            ("batch_size,past_sequence_length,16", &[1, 0, 16]),
            ("s0,s1,s2,s3", &[1, 3, 0, 8]),
            ("s0,3,8,s1", &[1, 3, 8, 0]),
            ("1,s0,3,8", &[1, 0, 3, 8]),
            ("batch_size,16,4", &[1, 16, 4]),
        ];
        for (dims, shape) in cases {
            assert_eq!(initial_shape(&port(dims), &config).unwrap(), shape, "{dims}");
        }
    }

    #[test]
    fn an_axis_that_nothing_describes_is_refused() {
        let error = initial_shape(&port("batch,3,length,depth"), &Config::default()).unwrap_err();
        assert!(error.to_string().contains("axis 3 of the cache past"), "{error}");
    }
}

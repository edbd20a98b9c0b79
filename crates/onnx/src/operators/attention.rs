//! Attention, rotary position embeddings, and writes to a KV cache.

use bandwise_graph::Op;
use bandwise_graph::op::{Attention, RotaryEmbedding, Scores};

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct};

/// Attention, from opset 23.
pub(super) fn attention(node: &mut Node) -> Result<Recipe> {
    // The softmax is always computed in `f32`.
    node.ignore(&["softmax_precision"]);
    let left_window = window_size(node, "left_window_size")?;
    let right_window = window_size(node, "right_window_size")?;
    let scores = match node.size_or("qk_matmul_output_mode", 0)? {
        0 => Scores::Scaled,
        1 => Scores::Capped,
        2 => Scores::Masked,
        3 => Scores::Weights,
        _ => invalid!("attribute qk_matmul_output_mode must be 0 to 3"),
    };
    // A count of 0 means that the operands have an axis of heads already.
    let query_heads = node.size_or("q_num_heads", 0)?;
    let key_value_heads = node.size_or("kv_num_heads", 0)?;
    let scale = node.float("scale")?;
    // A cap of 0 means that the scores are not capped.
    let soft_cap = node.float_or("softcap", 0.0)?;
    let is_causal = node.flag_or("is_causal", false)?;

    let options = Attention::new()
        .heads([query_heads, key_value_heads])
        .scale(scale)
        .cap(soft_cap)
        .before(left_window)
        .after(if is_causal { Some(0) } else { right_window })
        .scores(scores);
    direct(Op::Attention(options))
}

/// Takes the number of keys that a query sees on one side of it. ONNX writes -1 for no limit.
fn window_size(node: &mut Node, name: &str) -> Result<Option<usize>> {
    let size = node.int_or(name, -1)?;
    if size < -1 {
        invalid!("attribute {name} cannot be {size}");
    }
    Ok(usize::try_from(size).ok())
}

/// RotaryEmbedding, from opset 23. If positions are given, the cosines and sines are tables that
/// the positions index.
pub(super) fn rotary_embedding(node: &mut Node) -> Result<Recipe> {
    let options = RotaryEmbedding::new()
        .heads(node.size_or("num_heads", 0)?)
        .features(node.size_or("rotary_embedding_dim", 0)?)
        .interleaved(node.flag_or("interleaved", false)?);
    direct(Op::RotaryEmbedding(options))
}

/// TensorScatter, from opset 24.
pub(super) fn tensor_scatter(node: &mut Node) -> Result<Recipe> {
    let axis = node.axis_or("axis", -2)?;
    let circular = node.choice("mode", &[("linear", false), ("circular", true)])?;
    direct(Op::TensorScatter { axis, circular })
}

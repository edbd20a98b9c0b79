//! The operators that ONNX Runtime's tools write for decoders: grouped-query attention, and rotary
//! position embeddings.

use bandwise_graph::Op;
use bandwise_graph::op::GroupQueryAttention;

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::operators::attention;
use crate::recipe::{Recipe, recipe};

// The positions of GroupQueryAttention's inputs, which are those of the graph's operation.
const QUERIES: usize = 0;
const COSINES: usize = 7;
const SINES: usize = 8;
const SINKS: usize = 11;
/// The inputs that follow the sinks, none of which is supported.
const LATER_INPUTS: [&str; 5] =
    ["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];

/// GroupQueryAttention, over a KV cache of floats.
pub(super) fn group_query_attention(node: &mut Node) -> Result<Recipe> {
    refuse_unsupported_caches(node)?;
    let is_causal = node.flag_or("causal", true)?;
    let options = GroupQueryAttention::new()
        .query_heads(node.required("num_heads", Node::size)?)
        .key_heads(node.required("kv_num_heads", Node::size)?)
        .scale(node.float("scale")?.filter(|&scale| scale != 0.0))
        .cap(node.float_or("softcap", 0.0)?)
        .before(keys_before(node)?)
        .after(if is_causal { Some(0) } else { None })
        .interleaved(node.flag_or("rotary_interleaved", false)?);
    let rotates = node.flag_or("do_rotary", false)?;
    // ONNX Runtime's own default is -1, so only 1 turns this on.
    let is_smooth = node.int_or("smooth_softmax", 0)? == 1;

    recipe(move |context| {
        let mut inputs: Vec<_> = (0..=SINKS).map(|position| context.input(position)).collect();
        for table in [COSINES, SINES] {
            inputs[table] = if rotates { Some(context.required_input(table)?) } else { None };
        }
        // A smooth softmax is one with a sink of zero.
        if is_smooth && inputs[SINKS].is_none() {
            inputs[SINKS] = Some(context.scalar_like(0.0, context.required_input(QUERIES)?)?);
        }
        context.add_node(Op::GroupQueryAttention(options), &inputs)
    })
}

/// Takes the size of the local window, which counts the query's own key, and returns the number of
/// keys before that.
fn keys_before(node: &mut Node) -> Result<Option<usize>> {
    match node.int_or("local_window_size", -1)? {
        -1 => Ok(None),
        size @ 1.. => Ok(usize::try_from(size - 1).ok()),
        size => invalid!("attribute local_window_size must be positive or -1, but is {size}"),
    }
}

/// Reports quantised and evicting caches, and the other rare parts of the operator, as unsupported.
fn refuse_unsupported_caches(node: &mut Node) -> Result<()> {
    for (position, name) in (SINKS + 1..).zip(LATER_INPUTS) {
        if node.has_input(position) {
            node.report_unsupported(format_args!("the input {name}"));
        }
    }
    node.choice("k_quant_type", &[("NONE", ())])?;
    node.choice("v_quant_type", &[("NONE", ())])?;
    node.require_default("sliding_window_cache", 0)?;
    node.require_default("qk_output", 0)?;
    // These apply only to what was just refused.
    node.ignore(&["kv_cache_bit_width", "q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon"]);
    Ok(())
}

/// RotaryEmbedding: the standard operator, with the positions as its second input.
pub(super) fn rotary_embedding(node: &mut Node) -> Result<Recipe> {
    node.require_default("is_packed_batching", 0)?;
    // ONNX Runtime reads the scale, and does nothing with it.
    node.ignore(&["scale"]);
    let standard = attention::rotary_embedding(node)?;
    recipe(move |context| {
        let [x, positions, cosines, sines] = context.exact_inputs()?;
        context.set_inputs(&[x, cosines, sines, positions]);
        standard(context)
    })
}

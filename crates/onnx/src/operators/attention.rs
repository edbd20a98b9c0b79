//! Attention and rotary embeddings.

use super::*;

pub(super) fn attention(node: &mut Node) -> Result<Recipe> {
    // The softmax is always in `f32`.
    node.without_effect(&["softmax_precision"]);
    let mut reach = [None; 2];
    for (reach, name) in reach.iter_mut().zip(["left_window_size", "right_window_size"]) {
        *reach = match node.optional_int(name)?.unwrap_or(-1) {
            size @ ..-1 => invalid!("attribute {name} cannot be {size}"),
            size => usize::try_from(size).ok(),
        };
    }
    let modes = [Scores::Scaled, Scores::Capped, Scores::Masked, Scores::Weights];
    let Some(&scores) = modes.get(node.size("qk_matmul_output_mode")?.unwrap_or(0)) else {
        invalid!("attribute qk_matmul_output_mode must be 0 to 3");
    };
    let options = Attention::new()
        .heads([node.size("q_num_heads")?, node.size("kv_num_heads")?].map(|it| it.unwrap_or(0)))
        .scale(node.optional_float("scale")?)
        .cap(node.float("softcap", 0.0)?)
        .before(reach[0])
        .after(if node.flag("is_causal", false)? { Some(0) } else { reach[1] })
        .scores(scores);
    direct(Op::Attention(options))
}

pub(super) fn rotary(node: &mut Node) -> Result<Recipe> {
    let options = RotaryEmbedding::new()
        .heads(node.size("num_heads")?.unwrap_or(0))
        .features(node.size("rotary_embedding_dim")?.unwrap_or(0))
        .interleaved(node.flag("interleaved", false)?);
    recipe(move |site| {
        let mut inputs: [Value; 3] = site.leading(1)?;
        if let Some(positions) = site.input(3) {
            for cache in &mut inputs[1..] {
                *cache = site.apply(Op::Gather { axis: 0 }, &[*cache, positions])?;
            }
        }
        Ok(vec![site.apply(Op::RotaryEmbedding(options), &inputs)?])
    })
}

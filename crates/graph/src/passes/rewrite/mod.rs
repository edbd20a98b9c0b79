//! Rewrites that make a net cheaper to run.
//!
//! Most are rules that match a pattern upstream of one node and replace that node; [`editor`] says
//! how they are applied. The others are passes over the whole net.
//!
//! Whether a rule that changes rounding applies must not depend on the size of the batch.

mod activations;
mod attention;
mod consensus;
mod editor;
mod elementwise;
mod fuse;
mod layer_norm;
mod reductions;
mod requantize;
mod rotary;
mod slices;
mod squeeze_excite;
mod terms;
mod views;

use self::editor::{Rule, apply_rules};
use crate::ir::{Kind, Net};

/// Applies every rewrite to a net that is to run on this many workers.
pub(super) fn rewrite(net: &mut Net, workers: usize) {
    // Each set of rules builds on those before it. Patterns are recognised before anything is
    // fused, since fusion would take away the nodes that they are made of.
    let views: &[Rule] = &[views::transpose_of_merged_batch, views::softmax_of_flattened];
    let functions: &[Rule] = &[activations::recognise, layer_norm::recognise, rotary::recognise];
    let layers: &[Rule] = &[attention::recognise, layer_norm::absorb_affine, fuse::padding];
    let epilogues: &[Rule] =
        &[fuse::activation, fuse::addend, requantize::recognise, attention::inputs::shrink];
    apply_rules(net, &[views, functions, layers, epilogues]);

    slices::push_upstream(net);
    squeeze_excite::fuse(net);
    elementwise::fuse(net);
    if net.nodes.iter().any(|node| matches!(node.kind, Kind::Concat { .. })) {
        apply_rules(net, &[&[elementwise::join_parts]]);
    }
    if workers > 1 {
        reductions::split(net);
    }
}

/// Replaces each activation that is spelled out as arithmetic by one node, and does nothing else.
pub(crate) fn recognise_activations(net: &mut Net) {
    apply_rules(net, &[&[activations::recognise]]);
}

//! Rewrites that make a net cheaper to run.
//!
//! Whether a rule that changes rounding applies must not depend on the size of the batch.

mod activations;
mod attention;
mod editor;
mod elementwise;
mod fuse;
mod layer_norm;
mod narrow;
mod reductions;
mod terms;
mod views;

use editor::sweep;

use crate::ir::net::Net;

pub(crate) fn rewrite(net: &mut Net, workers: usize) {
    sweep(net, &[views::transpose_of_merged_batch, views::softmax_of_flattened]);
    sweep(net, &[activations::recognise, layer_norm::recognise]);
    sweep(net, &[attention::recognise, layer_norm::absorb_affine, fuse::padding]);
    sweep(net, &[fuse::activation, fuse::addend]);
    narrow::narrow(net);
    elementwise::fuse(net);
    sweep(net, &[elementwise::join_parts]);
    if workers > 1 {
        reductions::split(net);
    }
}

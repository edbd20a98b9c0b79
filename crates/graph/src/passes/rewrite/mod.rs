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
mod requantize;
mod terms;
mod views;

// What every rule's file takes with `use super::*`.
use std::sync::Arc;

use bandwise_ops::{Binary, Comparison, Reduction, Unary};
use bandwise_simd::Activation;
use bandwise_tensor::Tensor;
use bandwise_tensor::stages::*;
use smallvec::{SmallVec, smallvec};

use self::editor::{Editor, Rule, sweep};
use self::terms::{Product, activation_of, both_ways, is_near, operands};
use crate::ir::{Alias, Id, Ids, Info, Kind, Net, Node, Operation, Order, Shape, Traits};

pub(crate) fn rewrite(net: &mut Net, workers: usize) {
    let views: &[Rule] = &[views::transpose_of_merged_batch, views::softmax_of_flattened];
    let functions: &[Rule] = &[activations::recognise, layer_norm::recognise];
    let layers: &[Rule] = &[attention::recognise, layer_norm::absorb_affine, fuse::padding];
    let epilogues: &[Rule] = &[fuse::activation, fuse::addend, requantize::recognise];
    sweep(net, &[views, functions, layers, epilogues]);
    narrow::narrow(net);
    elementwise::fuse(net);
    sweep(net, &[&[elementwise::join_parts]]);
    if workers > 1 {
        reductions::split(net);
    }
}

pub(crate) fn recognise_activations(net: &mut Net) {
    sweep(net, &[&[activations::recognise]]);
}

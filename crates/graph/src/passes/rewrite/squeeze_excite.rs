//! Moves the mean and the scaling of a squeeze-and-excite block into the convolutions around it.

use std::sync::Arc;

use bandwise_ops::{Binary, Reduction};
use bandwise_tensor::stages::{ConvWithRowMeans, Fold, GatedConv, Reduce};
use smallvec::smallvec;

use super::editor::{Editor, apply_rules};
use super::terms::{both_orders, operands};
use crate::ir::{Alias, Id, Kind, Net, Node, Operation};

// The axes of an image's pixels.
const ROWS: usize = 2;
const COLUMNS: usize = 3;

const MEAN: Fold = Fold::Values(Reduction::Mean);

/// An image with a shorter side than this is too small to gain from the means of its rows.
const MIN_AVERAGED_SIDE: usize = 6;

/// Applies both rewrites.
pub(super) fn fuse(net: &mut Net) {
    let has_convolution =
        net.nodes.iter().any(|node| matches!(node.operation(), Some(Operation::Conv(_))));
    if has_convolution {
        // The means come first. They change rounding, and so must not depend on the gates, whose
        // fusion depends on the batch.
        average_rows_in_convolutions(net);
        apply_rules(net, &[&[gate]]);
    }
}

/// The rule that makes a 1×1 convolution multiply its input by a gate for each channel.
fn gate(editor: &mut Editor, node: &Node) -> Option<Node> {
    let Operation::Conv(conv) = node.operation()? else { return None };
    let factors = operands(editor.unshared_producer(node.inputs[0])?, Binary::Mul)?;
    let shape = editor.shape(node.inputs[0]);
    let &[images, channels, _, _] = shape else { return None };
    let (image, gates) = both_orders(factors).find(|&(image, gates)| {
        editor.shape(image) == shape && editor.shape(gates) == [images, channels, 1, 1]
    })?;

    // After other elementwise work, the product is a cheap term of a pass that is made anyway.
    if editor.unshared_producer(image).is_some_and(|producer| producer.function().is_some()) {
        return None;
    }

    let mut inputs = node.inputs.clone();
    inputs[0] = image;
    inputs.push(gates);
    Some(node.replaced(Operation::GatedConv(Arc::new(GatedConv::new(conv)?)), &inputs))
}

/// Makes each convolution whose result is squeezed average its own rows. What is left of the mean
/// then reads only one pixel of each row.
fn average_rows_in_convolutions(net: &mut Net) {
    let is_squeezed = find_squeezed_images(net);
    if !is_squeezed.contains(&true) {
        return;
    }

    // For each image whose convolution has been replaced, the means of its rows.
    let mut row_means: Vec<Option<Id>> = vec![None; net.values.len()];
    let capacity = net.nodes.len();
    for node in std::mem::replace(&mut net.nodes, Vec::with_capacity(capacity)) {
        let result = node.outputs[0];
        if is_squeezed[result]
            && let Some(stage) = with_row_means(&node)
        {
            row_means[result] = Some(push_averaging_conv(net, &node, stage));
        } else if let Some(means) = averaged_image(&node).and_then(|image| row_means[image]) {
            let mean_of_rows = Reduce::new("Reduce", MEAN, &[ROWS], net.shape(means));
            net.nodes.push(node.replaced(Operation::Reduce(mean_of_rows.into()), &[means]));
        } else {
            net.nodes.push(node);
        }
    }
}

/// For each value, whether it is a large enough image that is averaged and also has another reader.
fn find_squeezed_images(net: &Net) -> Vec<bool> {
    let uses = net.uses(&net.nodes);
    let mut is_squeezed = vec![false; net.values.len()];
    for image in net.nodes.iter().filter_map(averaged_image) {
        if let &[_, _, rows, columns] = net.shape(image) {
            is_squeezed[image] = uses[image] > 1 && rows.min(columns) >= MIN_AVERAGED_SIDE;
        }
    }
    is_squeezed
}

/// The input of a node that takes the mean over rows and columns.
fn averaged_image(node: &Node) -> Option<Id> {
    let Operation::Reduce(reduce) = node.operation()? else { return None };
    (reduce.fold == MEAN && reduce.axes[..] == [ROWS, COLUMNS]).then(|| node.inputs[0])
}

/// The stage that does a convolution's work and averages its rows.
fn with_row_means(node: &Node) -> Option<ConvWithRowMeans<'static>> {
    let Operation::Conv(conv) = node.operation()? else { return None };
    // Whether a residual has been fused can depend on the batch, and rounding must not.
    if conv.epilogue.residual || conv.epilogue.residual_after {
        return None;
    }
    ConvWithRowMeans::new(conv)
}

/// Adds the nodes that replace `conv`, and returns the means of its rows. `stage` writes a wider
/// image, of which the old result and those means are views.
fn push_averaging_conv(net: &mut Net, conv: &Node, stage: ConvWithRowMeans<'static>) -> Id {
    let image = conv.outputs[0];
    let columns = net.shape(image)[COLUMNS];
    let widened = push_with_columns(net, image, columns + 1);
    let row_means = push_with_columns(net, image, 1);

    let averaging_conv = conv.replaced(Operation::ConvWithRowMeans(Arc::new(stage)), &conv.inputs);
    net.nodes.push(Node { outputs: smallvec![widened], ..averaging_conv });
    for (view, start) in [(image, 0), (row_means, columns)] {
        let slice = Kind::Alias(Alias::Slice { axis: COLUMNS, start, step: 1 });
        net.nodes.push(Node { outputs: smallvec![view], ..conv.replaced(slice, &[widened]) });
    }
    row_means
}

/// Adds a value that is like `image`, but for its number of columns.
fn push_with_columns(net: &mut Net, image: Id, columns: usize) -> Id {
    let mut info = net.values[image].clone();
    info.shape[COLUMNS] = columns;
    net.push_value(info)
}

//! ResNet-18, from weights named as timm and torchvision name them.

use std::path::Path;

use bandwise::ElementType;
use bandwise::graph::op::Conv;
use bandwise::graph::{Port, Value};
use bandwise::prelude::*;

use crate::Result;

/// The stride of the first block in each of the four stages, which the weights call layers.
const STAGE_STRIDES: [usize; 4] = [1, 2, 2, 2];

/// Builds the model, whose `input` is `[batch, 3, rows, columns]` and whose `logits` are
/// `[batch, classes]`.
pub(crate) fn load(path: &Path) -> Result<Model> {
    let mut net = Graph::from_weights(bandwise::io::read(path)?)?;

    let mut x = net.input(Port::new("input", ElementType::F32))?;
    x = net.conv("conv1", x, Conv::new().strides([2, 2]).padding(3))?;
    x = net.batch_norm("bn1", x)?;
    x = net.relu(x)?;
    // The pool's windows are 3×3, with a stride of 2 and a padding of 1.
    x = net.max_pool2d(x, 3, 2, 1)?;
    for (stage, stride) in (1..).zip(STAGE_STRIDES) {
        x = residual_block(&mut net, &format!("layer{stage}.0"), x, stride)?;
        x = residual_block(&mut net, &format!("layer{stage}.1"), x, 1)?;
    }
    x = net.global_avg_pool(x)?;
    x = net.linear("fc", x)?;
    net.output("logits", x)?;

    if let Some(name) = net.unused_weights().first() {
        return Err(format!("{} holds {name}, which ResNet-18 lacks", path.display()).into());
    }
    Ok(Model::new(net, Options::new())?)
}

/// Adds two 3×3 convolutions, and a shortcut round them.
fn residual_block(net: &mut Graph, name: &str, input: Value, stride: usize) -> Result<Value> {
    let strided = Conv::new().strides([stride, stride]);

    let mut x = net.conv(&format!("{name}.conv1"), input, strided.clone().padding(1))?;
    x = net.batch_norm(&format!("{name}.bn1"), x)?;
    x = net.relu(x)?;
    x = net.conv(&format!("{name}.conv2"), x, Conv::new().padding(1))?;
    x = net.batch_norm(&format!("{name}.bn2"), x)?;

    let mut shortcut = input;
    if stride > 1 {
        shortcut = net.conv(&format!("{name}.downsample.0"), shortcut, strided)?;
        shortcut = net.batch_norm(&format!("{name}.downsample.1"), shortcut)?;
    }

    x = net.add(shortcut, x)?;
    Ok(net.relu(x)?)
}

//! ResNet-18, from weights named as timm and torchvision name them.

use std::path::Path;

use bandwise::ElementType;
use bandwise::graph::op::Conv;
use bandwise::graph::{Port, Value};
use bandwise::prelude::*;

use crate::Result;

/// From `input`, `[batch, 3, rows, columns]`, to `logits`, `[batch, classes]`.
pub(crate) fn load(path: &Path) -> Result<Model> {
    let mut net = Graph::from_weights(bandwise::io::read(path)?)?;
    let mut x = net.input(Port::new("input", ElementType::F32))?;
    x = conv_norm(&mut net, ["conv1", "bn1"], x, 7, 2)?;
    x = net.relu(x)?;
    x = net.max_pool2d(x, 3, 2, 1)?;
    for (layer, stride) in [(1, 1), (2, 2), (3, 2), (4, 2)] {
        x = block(&mut net, &format!("layer{layer}.0"), x, stride)?;
        x = block(&mut net, &format!("layer{layer}.1"), x, 1)?;
    }
    x = net.global_avg_pool(x)?;
    x = net.linear("fc", x)?;
    net.output("logits", x)?;
    if let Some(name) = net.unused_weights().first() {
        return Err(format!("{} holds {name}, which ResNet-18 lacks", path.display()).into());
    }
    Ok(Model::new(net, Options::new())?)
}

fn block(net: &mut Graph, name: &str, mut x: Value, stride: usize) -> Result<Value> {
    let names = |parts: [&str; 2]| parts.map(|part| format!("{name}.{part}"));
    let mut y = conv_norm(net, names(["conv1", "bn1"]), x, 3, stride)?;
    y = net.relu(y)?;
    y = conv_norm(net, names(["conv2", "bn2"]), y, 3, 1)?;
    if stride > 1 {
        x = conv_norm(net, names(["downsample.0", "downsample.1"]), x, 1, stride)?;
    }
    y = net.add(x, y)?;
    Ok(net.relu(y)?)
}

fn conv_norm(
    net: &mut Graph,
    [conv, norm]: [impl AsRef<str>; 2],
    x: Value,
    size: usize,
    stride: usize,
) -> Result<Value> {
    let x = net.conv(conv.as_ref(), x, Conv::new().strides([stride; 2]).padding(size / 2))?;
    Ok(net.batch_norm(norm.as_ref(), x)?)
}

//! ResNet-18, from weights named as timm and torchvision name them.

use std::path::Path;

use bandwise::io::Reader;
use bandwise::prelude::*;
use bandwise::{Filter, Packed};

use crate::Result;

const EPSILON: f32 = 1e-5;

pub(crate) struct ResNet {
    stem: Layer,
    blocks: Vec<Block>,
    classifier: Packed<f32>,
    classifier_bias: Tensor,
}

struct Block {
    first: Layer,
    second: Layer,
    /// Only where the block halves the image.
    shortcut: Option<Layer>,
}

/// A packed convolution, with the batch norm after it folded in.
struct Layer {
    filter: Filter,
    bias: Tensor,
}

impl ResNet {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let file = &mut Reader::open(path)?;
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            for index in 0..2 {
                let stride = if stage > 1 && index == 0 { 2 } else { 1 };
                blocks.push(Block::load(file, &format!("layer{stage}.{index}"), stride)?);
            }
        }
        // A deeper ResNet has all these names too, and would run without some of its layers.
        if file.entries().iter().any(|entry| entry.name().starts_with("layer1.2.")) {
            return Err(format!("{} holds a deeper network than ResNet-18", path.display()).into());
        }
        Ok(Self {
            stem: Layer::load(file, "conv1", "bn1", 2)?,
            blocks,
            classifier: Packed::new(read(file, "fc.weight")?.transpose(0, 1)?.view())?,
            classifier_bias: read(file, "fc.bias")?,
        })
    }

    /// `[batch, 3, rows, columns]` to `[batch, classes]`.
    pub(crate) fn logits(&self, images: &Tensor) -> Result<Tensor> {
        let mut x = self.stem.apply(images, Conv2d::new().activation(Activation::Relu))?;
        x = x.max_pool2d(Pool2d::new(3).stride(2).padding(1))?;
        for block in &self.blocks {
            x = block.apply(x)?;
        }
        let features = x.mean([2, 3])?;
        Ok(features.matmul_with(&self.classifier, Matmul::new().bias(&self.classifier_bias))?)
    }
}

impl Block {
    fn load(file: &mut Reader, name: &str, stride: usize) -> Result<Self> {
        let mut layer = |conv: &str, norm: &str, stride| {
            Layer::load(file, &format!("{name}.{conv}"), &format!("{name}.{norm}"), stride)
        };
        Ok(Self {
            first: layer("conv1", "bn1", stride)?,
            second: layer("conv2", "bn2", 1)?,
            shortcut: (stride > 1)
                .then(|| layer("downsample.0", "downsample.1", stride))
                .transpose()?,
        })
    }

    fn apply(&self, x: Tensor) -> Result<Tensor> {
        let relu = Conv2d::new().activation(Activation::Relu);
        let middle = self.first.apply(&x, relu.clone())?;
        let shortcut = match &self.shortcut {
            Some(layer) => layer.apply(&x, Conv2d::new())?,
            None => x,
        };
        self.second.apply(&middle, relu.residual(&shortcut))
    }
}

impl Layer {
    fn load(file: &mut Reader, conv: &str, norm: &str, stride: usize) -> Result<Self> {
        let [gain, shift, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| read(file, &format!("{norm}.{part}")));
        let scale = gain?.try_div((variance? + EPSILON).sqrt()?)?;
        let per_output = scale.reshape(&[scale.len(), 1, 1, 1])?;
        let weights = read(file, &format!("{conv}.weight"))?.try_mul(per_output)?;
        Ok(Self {
            filter: Conv2d::new().stride(stride).pack(&weights)?,
            bias: shift?.try_sub(mean?.try_mul(scale)?)?,
        })
    }

    fn apply(&self, x: &Tensor, options: Conv2d<'_>) -> Result<Tensor> {
        let padding = self.filter.kernel().map(|side| side / 2);
        Ok(x.conv2d(&self.filter, options.padding(padding).bias(&self.bias))?)
    }
}

fn read(file: &mut Reader, name: &str) -> Result<Tensor> {
    Ok(file.read(name)?.cast(bandwise::ElementType::F32)?.into_typed()?)
}

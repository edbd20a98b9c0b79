//! Direct convolution and its weight gradient, with Winograd off, on each distinct layer of
//! ResNet-50 at 224×224.

use bandwise_conv::{Geometry, WeightGradient};
use bandwise_simd::Isa;
use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;

use crate::harness::{Harness, US, channels_last_noise, noise};

#[derive(Clone, Copy, PartialEq)]
struct Layer {
    /// The side of the input image.
    side: usize,
    inputs: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
}

fn resnet50() -> Vec<Layer> {
    let layer =
        |side, inputs, outputs, kernel, stride| Layer { side, inputs, outputs, kernel, stride };
    let mut layers = vec![layer(224, 3, 64, 7, 2)];
    let (mut side, mut inputs) = (56, 64);
    for (width, stride) in [(64, 1), (128, 2), (256, 2), (512, 2)] {
        let (after, outputs) = (side / stride, 4 * width);
        for layer in [
            layer(side, inputs, width, 1, 1),
            layer(side, width, width, 3, stride),
            layer(side, inputs, outputs, 1, stride),
            layer(after, width, outputs, 1, 1),
            layer(after, outputs, width, 1, 1),
            layer(after, width, width, 3, 1),
        ] {
            if !layers.contains(&layer) {
                layers.push(layer);
            }
        }
        (side, inputs) = (after, outputs);
    }
    layers
}

pub(crate) fn run(harness: &mut Harness) {
    for Layer { side, inputs, outputs, kernel, stride } in resnet50() {
        let bias = noise(&[outputs]);
        let options = Conv2d::new().stride(stride).padding(kernel / 2).winograd(false);
        let options = options.bias(&bias).activation(Activation::Relu);
        let filter = options.pack(&noise(&[outputs, inputs, kernel, kernel])).unwrap();
        let input = channels_last_noise([1, inputs, side, side]);
        let mut out = channels_last_noise([1, outputs, side / stride, side / stride]);

        let name = format!("{kernel}x{kernel} stride {stride}, {inputs} to {outputs} at {side}");
        harness.arithmetic("conv", &name, out.len() * inputs * kernel * kernel).time(US, || {
            Executor::new().conv(input.view(), &filter, &options, out.view_mut()).unwrap()
        });
    }
}

/// The kernel alone, so only beside the peak of one thread.
pub(crate) fn run_gradient(harness: &mut Harness) {
    const IMAGES: usize = 8;
    for Layer { side, inputs, outputs, kernel, stride } in
        resnet50().into_iter().filter(|_| rayon::current_num_threads() == 1)
    {
        let (geometry, sizes) = (
            Geometry::new().stride([stride; 2]),
            [side, side / stride, kernel / 2].map(|len| [len; 2]),
        );
        let gradient =
            WeightGradient::new(&[outputs, inputs, kernel, kernel], geometry, IMAGES, sizes, false)
                .unwrap();
        let [x, g] = [(side, inputs), (side / stride, outputs)]
            .map(|(side, channels)| noise(&[IMAGES, side, side, channels]));
        let (mut sums, mut scratch) = (noise(&gradient.shape()), noise(&[gradient.scratch_len()]));

        let name = format!("{kernel}x{kernel} stride {stride}, {inputs} to {outputs} at {side}");
        harness.arithmetic("weight gradient", &name, g.len() * inputs * kernel * kernel).time(
            US,
            || {
                gradient
                    .compute(
                        Isa::best(),
                        [&x.view(), &g.view()],
                        [0; 4],
                        sums.view_mut(),
                        scratch.as_mut_slice().unwrap(),
                    )
                    .unwrap()
            },
        );
    }
}

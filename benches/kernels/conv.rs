//! Direct convolution and its weight gradient, with Winograd off, on each distinct layer of
//! ResNet-50 at 224×224.

use bandwise_conv::{BatchSizes, Geometry, WeightGradient};
use bandwise_simd::Isa;
use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;

use crate::harness::{BANDWISE, Harness, channels_last_noise, noise};

/// The batch size of the gradient's benchmarks.
const GRADIENT_BATCH: usize = 8;

/// A square convolution over a square image.
#[derive(Clone, Copy, PartialEq)]
struct Layer {
    /// The side of the input image.
    side: usize,
    inputs: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
}

impl Layer {
    fn name(self) -> String {
        let Self { side, inputs, outputs, kernel, stride } = self;
        format!("{kernel}x{kernel} stride {stride}, {inputs} to {outputs} at {side}")
    }

    fn output_side(self) -> usize {
        self.side / self.stride
    }

    fn padding(self) -> usize {
        self.kernel / 2
    }

    fn weight_shape(self) -> [usize; 4] {
        [self.outputs, self.inputs, self.kernel, self.kernel]
    }

    fn multiply_adds_per_image(self) -> usize {
        let weights: usize = self.weight_shape().iter().product();
        weights * self.output_side().pow(2)
    }
}

/// Lists the distinct layers of ResNet-50.
fn resnet50() -> Vec<Layer> {
    let mut layers = vec![Layer { side: 224, inputs: 3, outputs: 64, kernel: 7, stride: 2 }];
    let mut side = 56;
    let mut inputs = 64;
    for (width, stride) in [(64, 1), (128, 2), (256, 2), (512, 2)] {
        let next_side = side / stride;
        let outputs = 4 * width;
        let stage = [
            // The first bottleneck block, and its shortcut.
            Layer { side, inputs, outputs: width, kernel: 1, stride: 1 },
            Layer { side, inputs: width, outputs: width, kernel: 3, stride },
            Layer { side, inputs, outputs, kernel: 1, stride },
            Layer { side: next_side, inputs: width, outputs, kernel: 1, stride: 1 },
            // What the later blocks add.
            Layer { side: next_side, inputs: outputs, outputs: width, kernel: 1, stride: 1 },
            Layer { side: next_side, inputs: width, outputs: width, kernel: 3, stride: 1 },
        ];
        for layer in stage {
            if !layers.contains(&layer) {
                layers.push(layer);
            }
        }
        side = next_side;
        inputs = outputs;
    }
    layers
}

pub(crate) fn run(harness: &mut Harness) {
    for layer in resnet50() {
        time_convolution(harness, layer);
    }
    // The gradient's kernel is timed without the executor, so only one thread's peak bounds it.
    if rayon::current_num_threads() == 1 {
        for layer in resnet50() {
            time_weight_gradient(harness, layer);
        }
    }
}

fn time_convolution(harness: &mut Harness, layer: Layer) {
    let bias = noise(&[layer.outputs]);
    let options = Conv2d::new()
        .stride(layer.stride)
        .padding(layer.padding())
        .winograd(false)
        .bias(&bias)
        .activation(Activation::Relu);
    let filter = options.pack(&noise(&layer.weight_shape())).unwrap();
    let input = channels_last_noise([1, layer.inputs, layer.side, layer.side]);
    let mut out = channels_last_noise([1, layer.outputs, layer.output_side(), layer.output_side()]);

    let name = layer.name();
    let mut case = harness.arithmetic("conv", &name, layer.multiply_adds_per_image());
    case.time(BANDWISE, || {
        Executor::new().conv(input.view(), &filter, &options, out.view_mut()).unwrap()
    });
}

fn time_weight_gradient(harness: &mut Harness, layer: Layer) {
    let output_side = layer.output_side();
    let geometry = Geometry::new().stride([layer.stride; 2]);
    let sizes = BatchSizes {
        images: GRADIENT_BATCH,
        input: [layer.side; 2],
        output: [output_side; 2],
        pad_before: [layer.padding(); 2],
    };
    let gradient =
        WeightGradient::new(&layer.weight_shape(), geometry, sizes).unwrap().winograd(false);

    let input = noise(&[GRADIENT_BATCH, layer.side, layer.side, layer.inputs]);
    let output_gradient = noise(&[GRADIENT_BATCH, output_side, output_side, layer.outputs]);
    let mut sums = noise(&gradient.shape());
    let mut scratch = noise(&[gradient.scratch_len()]);
    let scratch = scratch.as_mut_slice().unwrap();

    let name = layer.name();
    let multiply_adds = GRADIENT_BATCH * layer.multiply_adds_per_image();
    let mut case = harness.arithmetic("weight gradient", &name, multiply_adds);
    case.time(BANDWISE, || {
        let origin = [0; 4];
        gradient
            .compute(
                Isa::best(),
                &input.view(),
                &output_gradient.view(),
                origin,
                sums.view_mut(),
                scratch,
            )
            .unwrap()
    });
}

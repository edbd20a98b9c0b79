//! Convolutions of signals and images, against the plain loop.

use bandwise_tensor::prelude::*;
use proptest::prelude::*;

use crate::support::{
    Random, assert_close, assert_refused, assert_same_bits, config, however_batched, however_run,
};

#[derive(Debug, Clone, Copy)]
struct Layer {
    stride: [usize; 2],
    dilation: [usize; 2],
    padding: [[usize; 2]; 2],
    groups: usize,
    transposed: bool,
}

impl Layer {
    fn options(self) -> Conv2d<'static> {
        let options = Conv2d::new().stride(self.stride).dilation(self.dilation).groups(self.groups);
        options.padding_sides(self.padding).transposed(self.transposed).winograd(false)
    }

    /// The input position that a tap joins to an output position, if it is not before the image.
    fn source(self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let stride = self.stride[axis];
        let reach = tap * self.dilation[axis];
        let [before, _] = self.padding[axis];
        if !self.transposed {
            return (output * stride + reach).checked_sub(before);
        }
        let window_start = (output + before).checked_sub(reach)?;
        window_start.is_multiple_of(stride).then_some(window_start / stride)
    }

    /// The plain loop over kernel rows, kernel columns and channels.
    fn reference(self, input: &Tensor, weights: &Tensor, shape: &[usize]) -> Tensor {
        let group_inputs = input.shape()[1] / self.groups;
        let group_outputs = shape[1] / self.groups;
        let weight = |output: usize, input_in_group: usize, row: usize, column: usize| {
            if !self.transposed {
                return weights[[output, input_in_group, row, column]];
            }
            let input = output / group_outputs * group_inputs + input_in_group;
            weights[[input, output % group_outputs, row, column]]
        };

        let element = |index: &[usize]| {
            let first_input = index[1] / group_outputs * group_inputs;
            let mut sum = 0.0f32;
            for row in 0..weights.shape()[2] {
                let Some(y) = self.source(0, index[2], row) else { continue };
                for column in 0..weights.shape()[3] {
                    let Some(x) = self.source(1, index[3], column) else { continue };
                    for channel in 0..group_inputs {
                        if let Some(value) = input.get(&[index[0], first_input + channel, y, x]) {
                            sum = value.mul_add(weight(index[1], channel, row, column), sum);
                        }
                    }
                }
            }
            sum
        };
        Tensor::from_fn(shape, element).unwrap()
    }
}

fn layers() -> impl Strategy<Value = Layer> {
    let padding = [[0..2usize, 0..2], [0..2usize, 0..2]];
    ([1..3usize, 1..3], [1..3usize, 1..3], padding, 1..4usize, any::<bool>()).prop_map(
        |(stride, dilation, padding, groups, transposed)| Layer {
            stride,
            dilation,
            padding,
            groups,
            transposed,
        },
    )
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn convolutions_equal_the_plain_loop(
        mut layer in layers(),
        kernel in [1..4usize, 1..4],
        size in [5..10usize, 5..12],
        [mut inputs, mut outputs] in [1..5usize, 1..24],
        depthwise in prop::bool::weighted(0.2),
        seed: u64,
    ) {
        if depthwise {
            layer.groups = outputs + 10;
            inputs = 1;
            outputs = 1;
        }
        let random = &mut Random(seed);
        let input = random.tensor(&[2, layer.groups * inputs, size[0], size[1]]);
        let [first, second] = if layer.transposed { [inputs, outputs] } else { [outputs, inputs] };
        let weights = random.tensor(&[layer.groups * first, second, kernel[0], kernel[1]]);
        let filter = layer.options().pack(&weights).unwrap();
        let found = however_batched(random, &input, |input| input.conv2d(&filter, layer.options()));
        assert_same_bits(&found, &layer.reference(&input, &weights, found.shape()));
    }

    #[test]
    fn fused_steps_equal_separate_ones(
        size in [1..9usize, 1..9],
        outputs in 1..50usize,
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let input = random.tensor(&[2, 5, size[0], size[1]]);
        let weights = random.tensor(&[outputs, 5, 3, 3]);
        let bias = random.tensor(&[outputs]);
        let skip = random.tensor(&[2, outputs, size[0], size[1]]);
        let plain = Conv2d::new().padding(1);
        let operands = [&input, &weights, &bias, &skip];
        let found = however_run(random, operands, |[input, weights, bias, skip]| {
            let first = skip.select(0, 0)?;
            let fused = plain.clone().bias(&bias).residual(&skip).residual_after(&first);
            input.conv2d(&weights, fused.activation(Activation::Silu))
        });
        let bias = bias.reshape(&[outputs, 1, 1]).unwrap();
        let sums = input.conv2d(&weights, plain).unwrap() + bias + &skip;
        assert_same_bits(&found, &(sums.silu().unwrap() + skip.select(0, 0).unwrap()));
    }
}

#[test]
fn winograd_gives_the_same_bits_however_run_and_can_be_turned_off() {
    let random = &mut Random(3);
    let input = random.tensor(&[2, 32, 30, 27]);
    let weights = random.tensor(&[32, 32, 3, 3]) / 16.0;
    let options = Conv2d::new().padding(1);
    let filter = options.pack(&weights).unwrap();
    let fast = however_batched(random, &input, |input| input.conv2d(&filter, options.clone()));
    let direct = input.conv2d(&filter, options.winograd(false)).unwrap();
    assert_ne!(fast, direct);
    assert_close(&fast, &direct.cast().unwrap(), 1e-4);
}

#[test]
fn signals_convolve_as_in_pytorch() {
    let signal = Tensor::from([[[1.0, 2.0, 3.0, 4.0]]]);
    let kernel = Tensor::from([[[1.0, 10.0]]]);
    let options = Conv1d::new().stride(2).padding_sides([[1, 0]]);
    assert_eq!(signal.conv1d(&kernel, options.clone()).unwrap(), Tensor::from([[[10.0, 32.0]]]));
    assert_eq!(
        signal.conv_transpose1d(&kernel, options.output_padding(1)).unwrap(),
        Tensor::from([[[10.0, 2.0, 20.0, 3.0, 30.0, 4.0, 40.0, 0.0]]])
    );
}

#[test]
fn mismatches_are_named() {
    let zeros = |shape: &[usize]| Tensor::<f32>::zeros(shape).unwrap();
    let image = zeros(&[1, 3, 8, 8]);
    let weights = zeros(&[8, 3, 3, 3]);
    let plain = Conv2d::new;
    assert_refused(
        zeros(&[1, 4, 32, 32]).conv2d(&weights, plain()),
        &["conv2d: input [1, 4, 32, 32] has 4 channels, but weights [8, 3, 3, 3] expect 3"],
    );
    assert_refused(zeros(&[3, 8, 8]).conv2d(&weights, plain()), &["conv2d", "[3, 8, 8]", "batch"]);
    assert_refused(image.conv2d(&weights, plain().stride(0)), &["conv2d", "stride"]);
    assert_refused(image.conv2d(&weights, plain().dilation(5)), &["conv2d", "11"]);
    assert_refused(image.conv2d(&weights, plain().bias(&zeros(&[3]))), &["bias", "[3]", "[8]"]);
    let filter = plain().pack(&weights).unwrap();
    assert_refused(image.conv2d(&filter, plain().stride(2)), &["packed for"]);
    assert_refused(image.conv_transpose2d(&filter, plain()), &["conv_transpose2d", "packed for"]);
    assert_eq!(zeros(&[0, 3, 8, 8]).conv2d(&filter, plain()).unwrap().shape(), [0, 8, 6, 6]);
}

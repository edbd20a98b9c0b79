//! The operators on images: convolutions, pools, resizes, pads, shuffles and norms of channels.

use bandwise_graph::Op;
use bandwise_graph::op::{
    Aspect, Blocks, Conv, ConvTranspose, GroupNorm, Interpolation, LocalResponseNorm, Norm,
    PadMode, Padding, Pool, Resize,
};
use bandwise_tensor::Tensor;

use crate::reference::{self, at, moved, tabulate};
use crate::support::{assert_close, list, node, noise, ramp, tensor};

/// A batch of one signal that has one channel.
fn line(values: &[f32]) -> Tensor {
    tensor(values, &[1, 1, values.len()])
}

#[test]
fn convolution() {
    let x = noise(1, &[2, 3, 7, 6]);
    let weights = noise(2, &[5, 3, 3, 2]);
    let bias = noise(3, &[5]);
    let sums = reference::conv(&x, &weights, 2, 1);
    let want = reference::zip(&sums, &bias.reshape(&[5, 1, 1]).unwrap(), |sum, bias| sum + bias);
    let conv = Op::Conv(Conv::new().strides([2, 2]).padding(1));
    assert_close(&node!(conv, x, weights, bias), &want);
}

#[test]
fn same_padding_counts_dilation_and_chooses_its_side() {
    let x = line(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let dilated = Op::Conv(Conv::new().dilations([2]).padding(Padding::SameUpper));
    assert_close(&node!(dilated, x, line(&[1.0; 3])), &line(&[4.0, 6.0, 9.0, 12.0, 8.0, 10.0]));
    let lower = Op::Conv(Conv::new().padding(Padding::SameLower));
    assert_close(&node!(lower, x, line(&[1.0; 2])), &line(&[1.0, 3.0, 5.0, 7.0, 9.0, 11.0]));
}

#[test]
fn transposed_convolution() {
    let x = line(&[1.0, 10.0]);
    let weights = line(&[1.0, 2.0, 3.0]);
    let spread = |options: ConvTranspose| {
        let result: Tensor = node!(Op::ConvTranspose(options.strides([2])), x, weights);
        result.to_vec()
    };
    assert_eq!(spread(ConvTranspose::new()), [1.0, 2.0, 13.0, 20.0, 30.0]);
    assert_eq!(
        spread(ConvTranspose::new().padding(1).output_padding([1])),
        [2.0, 13.0, 20.0, 30.0]
    );
    assert_eq!(spread(ConvTranspose::new().padding(Padding::SameUpper)), [1.0, 2.0, 13.0, 20.0]);
    assert_eq!(spread(ConvTranspose::new().output_size([6])), [1.0, 2.0, 13.0, 20.0, 30.0, 0.0]);
}

#[test]
fn pools() {
    let x = line(&[1.0, 2.0, 3.0, 4.0]);
    let pool = Pool::new().size([3]).strides([2]).padding(1).ceil_mode(true);
    assert_close(&node!(Op::MaxPool(pool.clone()), x), &line(&[2.0, 4.0, 4.0]));
    assert_close(&node!(Op::AveragePool(pool.clone()), x), &line(&[1.5, 3.0, 4.0]));
    assert_close(&node!(Op::AveragePool(pool.count_padding(true)), x), &line(&[1.0, 3.0, 2.0]));
}

#[test]
fn global_pools() {
    let x = ramp(&[1, 2, 2, 2]);
    assert_close(&node!(Op::GlobalAveragePool, x), &tensor(&[1.5, 5.5], &[1, 2, 1, 1]));
    assert_close(&node!(Op::GlobalMaxPool, x), &tensor(&[3.0, 7.0], &[1, 2, 1, 1]));
}

#[test]
fn resizing_any_axes() {
    let x = ramp(&[2, 1, 2, 2]);
    let repeated = |factors: [usize; 4]| {
        let shape = [2 * factors[0], factors[1], 2 * factors[2], 2 * factors[3]];
        tabulate(&shape, |index| at(&x, &[0, 1, 2, 3].map(|axis| index[axis] / factors[axis])))
    };
    let scales = tensor(&[1.0f32, 1.0, 2.0, 2.0], &[4]);
    assert_close(&node!(Op::Resize(Resize::new()), x, scales), &repeated([1, 1, 2, 2]));

    let no_scales = ramp(&[0]);
    let outer_axes = Op::Resize(Resize::new().axes([0, -1]));
    assert_close(&node!(outer_axes, x, no_scales, list(&[4, 4])), &repeated([2, 1, 1, 2]));
    let fitted = Op::Resize(Resize::new().axes([2, 3]).aspect(Aspect::NotLarger));
    assert_close(&node!(fitted, x, no_scales, list(&[4, 9])), &repeated([1, 1, 2, 2]));
}

#[test]
fn a_linear_resize_of_a_ramp_gives_the_positions_that_it_reads() {
    let linear = Op::Resize(Resize::new().interpolation(Interpolation::Linear).axes([2]));
    let want = tabulate(&[1, 1, 10], |index| ((index[2] as f64 + 0.5) / 1.5 - 0.5).clamp(0.0, 6.0));
    assert_close(&node!(linear, ramp(&[1, 1, 7]), tensor(&[1.5f32], &[1])), &want);
}

#[test]
fn padding() {
    let x = line(&[1.0, 2.0, 3.0]);
    let last_axis = list(&[-1]);
    let padded = |mode, pads: &[i64]| -> Tensor {
        node!(Op::Pad(mode), x, list(pads), Tensor::scalar(9.0f32), last_axis)
    };
    assert_close(&padded(PadMode::Constant, &[1, -1]), &line(&[9.0, 1.0, 2.0]));
    assert_close(&padded(PadMode::Reflect, &[2, 1]), &line(&[3.0, 2.0, 1.0, 2.0, 3.0, 2.0]));
}

#[test]
fn pixel_shuffles() {
    let deep = ramp(&[1, 8, 2, 3]);
    for channel_major in [false, true] {
        let wide = tabulate(&[1, 2, 4, 6], |index| {
            let [_, channel, row, column] = index.try_into().unwrap();
            let in_block = row % 2 * 2 + column % 2;
            let deep_channel =
                if channel_major { channel * 4 + in_block } else { in_block * 2 + channel };
            at(&deep, &[0, deep_channel, row / 2, column / 2])
        });
        let blocks = Blocks::new().channel_major(channel_major);
        assert_close(&node!(Op::DepthToSpace(blocks.clone()), deep), &wide);
        assert_close(&node!(Op::SpaceToDepth(blocks), wide), &deep);
    }
}

#[test]
fn normalising_channels() {
    let x = noise(1, &[2, 4, 5]);
    let scale = noise(2, &[4]);
    let bias = noise(3, &[4]);
    let scaled_and_shifted = |normalised: &Tensor| {
        tabulate(normalised.shape(), |index| {
            let channel = [index[1]];
            at(normalised, index) * at(&scale, &channel) + at(&bias, &channel)
        })
    };

    let mean = tensor(&[0.5f32; 4], &[4]);
    let variance = tensor(&[3.0f32; 4], &[4]);
    let got = node!(Op::BatchNorm(Norm::new().epsilon(1.0)), x, scale, bias, mean, variance);
    assert_close(&got, &scaled_and_shifted(&reference::map(&x, |x| (x - 0.5) / 2.0)));

    let got = node!(Op::InstanceNorm(Norm::new()), x, scale, bias);
    assert_close(&got, &scaled_and_shifted(&reference::normalise(&x, 2, 1e-5)));

    let groups = x.reshape(&[2, 2, 10]).unwrap();
    let normalised = reference::normalise(&groups, 2, 1e-5).reshape(x.shape()).unwrap();
    let got = node!(Op::GroupNorm(GroupNorm::new().groups(2)), x, scale, bias);
    assert_close(&got, &scaled_and_shifted(&normalised));
}

#[test]
fn local_response_norm() {
    let x = noise(1, &[2, 4, 5]);
    let want = tabulate(x.shape(), |index| {
        let window = index[1]..4.min(index[1] + 2);
        let squares: f64 = window.map(|channel| at(&x, &moved(index, 1, channel)).powi(2)).sum();
        at(&x, index) / (1.0 + 0.25 * squares).powf(0.75)
    });
    let norm = Op::LocalResponseNorm(LocalResponseNorm::new().size(2).alpha(0.5));
    assert_close(&node!(norm, x), &want);
}

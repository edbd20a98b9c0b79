//! Operators on images.

use bandwise_graph::Op;
use bandwise_graph::op::{
    Aspect, Blocks, Conv, ConvTranspose, GroupNorm, Interpolation, LocalResponseNorm, Norm,
    PadMode, Padding, Pool, Resize,
};
use bandwise_tensor::Tensor;

use crate::reference::{self, at, moved, tabulate};
use crate::support::{assert_close, list, node, noise, ramp, tensor};

/// One row of one channel.
fn line(values: &[f32]) -> Tensor {
    tensor(values, &[1, 1, values.len()])
}

#[test]
fn convolution() {
    let (x, weights, bias) = (noise(1, &[2, 3, 7, 6]), noise(2, &[5, 3, 3, 2]), noise(3, &[5]));
    let want = reference::conv(&x, &weights, 2, 1);
    let want = reference::zip(&want, &bias.reshape(&[5, 1, 1]).unwrap(), |a, b| a + b);
    assert_close(&node!(Op::Conv(Conv::new().strides([2, 2]).padding(1)), x, weights, bias), &want);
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
    let spread = |options: ConvTranspose| -> Vec<f32> {
        let result: Tensor = node!(
            Op::ConvTranspose(options.strides([2])),
            line(&[1.0, 10.0]),
            line(&[1.0, 2.0, 3.0])
        );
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
    let (x, pool) = (
        line(&[1.0, 2.0, 3.0, 4.0]),
        Pool::new().size([3]).strides([2]).padding(1).ceil_mode(true),
    );
    assert_close(&node!(Op::MaxPool(pool.clone()), x), &line(&[2.0, 4.0, 4.0]));
    assert_close(&node!(Op::AveragePool(pool.clone()), x), &line(&[1.5, 3.0, 4.0]));
    assert_close(&node!(Op::AveragePool(pool.count_padding(true)), x), &line(&[1.0, 3.0, 2.0]));
    let x = ramp(&[1, 2, 2, 2]);
    assert_close(&node!(Op::GlobalAveragePool, x), &tensor(&[1.5, 5.5], &[1, 2, 1, 1]));
    assert_close(&node!(Op::GlobalMaxPool, x), &tensor(&[3.0, 7.0], &[1, 2, 1, 1]));
}

#[test]
fn resizing_any_axes() {
    let (x, none) = (ramp(&[2, 1, 2, 2]), ramp(&[0]));
    let doubled = |axes: [usize; 4]| {
        let shape = [2 * axes[0], axes[1], 2 * axes[2], 2 * axes[3]];
        tabulate(&shape, |index| at(&x, &[0, 1, 2, 3].map(|axis| index[axis] / axes[axis])))
    };
    let scales = tensor(&[1.0f32, 1.0, 2.0, 2.0], &[4]);
    assert_close(&node!(Op::Resize(Resize::new()), x, scales), &doubled([1, 1, 2, 2]));
    assert_close(
        &node!(Op::Resize(Resize::new().axes([0, -1])), x, none, list(&[4, 4])),
        &doubled([2, 1, 1, 2]),
    );
    let fitted = Op::Resize(Resize::new().axes([2, 3]).aspect(Aspect::NotLarger));
    assert_close(&node!(fitted, x, none, list(&[4, 9])), &doubled([1, 1, 2, 2]));

    let linear = Op::Resize(Resize::new().interpolation(Interpolation::Linear).axes([2]));
    let want = tabulate(&[1, 1, 10], |index| ((index[2] as f64 + 0.5) / 1.5 - 0.5).clamp(0.0, 6.0));
    assert_close(&node!(linear, ramp(&[1, 1, 7]), tensor(&[1.5f32], &[1])), &want);
}

#[test]
fn padding_and_shuffling() {
    let (x, axis) = (line(&[1.0, 2.0, 3.0]), list(&[-1]));
    let padded = |mode, pads: &[i64]| -> Tensor {
        node!(Op::Pad(mode), x, list(pads), Tensor::scalar(9.0f32), axis)
    };
    assert_close(&padded(PadMode::Constant, &[1, -1]), &line(&[9.0, 1.0, 2.0]));
    assert_close(&padded(PadMode::Reflect, &[2, 1]), &line(&[3.0, 2.0, 1.0, 2.0, 3.0, 2.0]));

    let x = ramp(&[1, 8, 2, 3]);
    for channel_major in [false, true] {
        let want = tabulate(&[1, 2, 4, 6], |index| {
            let pixel = index[2] % 2 * 2 + index[3] % 2;
            let deep = if channel_major { index[1] * 4 + pixel } else { pixel * 2 + index[1] };
            at(&x, &[0, deep, index[2] / 2, index[3] / 2])
        });
        let blocks = Blocks::new().channel_major(channel_major);
        assert_close(&node!(Op::DepthToSpace(blocks.clone()), x), &want);
        assert_close(&node!(Op::SpaceToDepth(blocks), want), &x);
    }
}

#[test]
fn normalising_channels() {
    let (x, scale, bias) = (noise(1, &[2, 4, 5]), noise(2, &[4]), noise(3, &[4]));
    let affine =
        |x: &Tensor| tabulate(x.shape(), |i| at(x, i) * at(&scale, &i[1..2]) + at(&bias, &i[1..2]));
    let (mean, variance) = (tensor(&[0.5f32; 4], &[4]), tensor(&[3.0f32; 4], &[4]));
    let got = node!(Op::BatchNorm(Norm::new().epsilon(1.0)), x, scale, bias, mean, variance);
    assert_close(&got, &affine(&reference::map(&x, |x| (x - 0.5) / 2.0)));
    assert_close(
        &node!(Op::InstanceNorm(Norm::new()), x, scale, bias),
        &affine(&reference::normalise(&x, 2, 1e-5)),
    );
    let grouped =
        reference::normalise(&x.reshape(&[2, 2, 10]).unwrap(), 2, 1e-5).reshape(x.shape()).unwrap();
    assert_close(
        &node!(Op::GroupNorm(GroupNorm::new().groups(2)), x, scale, bias),
        &affine(&grouped),
    );

    let want = tabulate(x.shape(), |index| {
        let near = index[1]..4.min(index[1] + 2);
        let squares: f64 = near.map(|channel| at(&x, &moved(index, 1, channel)).powi(2)).sum();
        at(&x, index) / (1.0 + 0.25 * squares).powf(0.75)
    });
    assert_close(
        &node!(Op::LocalResponseNorm(LocalResponseNorm::new().size(2).alpha(0.5)), x),
        &want,
    );
}

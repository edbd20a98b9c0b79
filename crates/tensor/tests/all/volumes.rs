//! Convolutions, pools and resizes over three axes, against plain loops.

use bandwise_band::ResizeOptions;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Conv3d, Pool3d};

use crate::support::*;

fn taps(size: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    let [_, rows, columns] = size;
    (0..size.iter().product())
        .map(move |at| [at / columns / rows, at / columns % rows, at % columns])
}

fn voxel(x: &Tensor, [item, channel]: [usize; 2], place: [Option<usize>; 3]) -> Option<f64> {
    x.get(&[item, channel, place[0]?, place[1]?, place[2]?]).map(|&value| value.into())
}

#[test]
fn convolutions_are_the_plain_sums() {
    let random = &mut Random(5);
    for transposed in [false, true].repeat(6) {
        let kernel = [(); 3].map(|()| 1 + random.below(3));
        let stride = [(); 3].map(|()| 1 + random.below(2));
        let padding = kernel.map(|size| random.below(size));
        let x = random.tensor(&[2, 3, 4, 5, 6]);
        let weights = random.tensor(&[&[3, 3], &kernel[..]].concat());
        let options = || Conv3d::new().stride(stride).padding(padding).winograd(false);
        let found = however_batched(random, &x, |x| match transposed {
            true => x.conv_transpose3d(&weights, options()),
            false => x.conv3d(&weights, options()),
        });
        let expected = Tensor::from_fn(found.shape(), |out| {
            let product = |channel: usize, tap: [usize; 3]| {
                let place = [0, 1, 2].map(|axis| match transposed {
                    true => (out[2 + axis] + padding[axis])
                        .checked_sub(tap[axis])
                        .filter(|at| at % stride[axis] == 0)
                        .map(|at| at / stride[axis]),
                    false => (out[2 + axis] * stride[axis] + tap[axis]).checked_sub(padding[axis]),
                });
                let pair = if transposed { [channel, out[1]] } else { [out[1], channel] };
                Some(voxel(&x, [out[0], channel], place)? * voxel(&weights, pair, tap.map(Some))?)
            };
            (0..3)
                .flat_map(|channel| taps(kernel).filter_map(move |tap| product(channel, tap)))
                .sum()
        });
        let size = |axis: usize| match transposed {
            true => (3 + axis) * stride[axis] + kernel[axis] - 2 * padding[axis],
            false => (4 + axis + 2 * padding[axis] - kernel[axis]) / stride[axis] + 1,
        };
        assert_eq!(found.shape()[2..], [0, 1, 2].map(size));
        assert_close(&found, &expected.unwrap(), 1e-5);
    }
}

#[test]
fn pools_take_their_whole_windows() {
    let random = &mut Random(6);
    let (x, size) = (random.tensor(&[2, 3, 5, 6, 7]), [2, 3, 2]);
    let window = |out: &[usize]| -> Vec<f64> {
        let place = |tap: [usize; 3]| [0, 1, 2].map(|axis| Some(out[2 + axis] * 2 + tap[axis]));
        taps(size).map(|tap| voxel(&x, [out[0], out[1]], place(tap)).unwrap()).collect()
    };
    let expected = |fold: fn(Vec<f64>) -> f64| {
        Tensor::from_fn(&[2, 3, 2, 2, 3], |out| fold(window(out))).unwrap()
    };
    let options = Pool3d::new(size).stride(2);
    let largest = however_batched(random, &x, |x| x.max_pool3d(options));
    assert_close(&largest, &expected(|all| all.into_iter().fold(f64::MIN, f64::max)), 0.0);
    let means = however_batched(random, &x, |x| x.avg_pool3d(options));
    assert_close(&means, &expected(|all| all.iter().sum::<f64>() / 12.0), 1e-6);
}

#[test]
fn a_linear_resize_keeps_a_slope() {
    let slope = |at: [f64; 3]| 3.0 * at[0] - 2.0 * at[1] + 0.5 * at[2];
    let (from, to) = ([3, 4, 5], [7, 6, 3]);
    let x =
        Tensor::from_fn(&[1, 2, 3, 4, 5], |at| slope([2, 3, 4].map(|axis| at[axis] as f64)) as f32);
    let found =
        however_run(&mut Random(7), [&x.unwrap()], |[x]| x.resize3d(to, ResizeOptions::linear()));
    let expected = Tensor::from_fn(&[1, 2, 7, 6, 3], |at| {
        slope([0, 1, 2].map(|axis| {
            let (from, to) = (f64::from(from[axis]), to[axis] as f64);
            ((at[2 + axis] as f64 + 0.5) * from / to - 0.5).clamp(0.0, from - 1.0)
        }))
    });
    assert_close(&found, &expected.unwrap(), 1e-6);
}

//! Operations from far below the size at which the planner starts to use threads to a little above
//! it. More threads must at least do them no harm.

use bandwise_tensor::prelude::*;
use bandwise_tensor::{Binary, Executor, Reduction};

use crate::harness::{BANDWISE, Harness, channels_last_noise, noise};

pub(crate) fn run(harness: &mut Harness) {
    let executor = Executor::new();
    for len in [64, 16_384, 131_072, 524_288] {
        time_addition(harness, &executor, len);
        time_sum(harness, &executor, len);
    }
    for side in [8, 48, 96, 160] {
        time_product(harness, &executor, side);
    }
    for side in [8, 48] {
        time_convolution(harness, &executor, side);
    }
}

fn time_addition(harness: &mut Harness, executor: &Executor, len: usize) {
    let input = noise(&[len]);
    let mut out = noise(&[len]);

    let name = format!("add {len}");
    let mut case = harness.traffic("small", &name, 3 * len);
    case.time(BANDWISE, || {
        executor.combine(Binary::Add, input.view(), input.view(), out.view_mut()).unwrap()
    });
}

fn time_sum(harness: &mut Harness, executor: &Executor, len: usize) {
    let input = noise(&[len]);
    let mut sum = noise(&[1]);

    let name = format!("sum {len}");
    let mut case = harness.traffic("small", &name, len);
    case.time(BANDWISE, || {
        executor.reduce(Reduction::Sum, input.view(), &[0], sum.view_mut()).unwrap()
    });
}

fn time_product(harness: &mut Harness, executor: &Executor, side: usize) {
    let input = noise(&[side, side]);
    let mut out = noise(&[side, side]);

    let name = format!("product {side}x{side}");
    let mut case = harness.traffic("small", &name, 3 * input.len());
    case.time(BANDWISE, || {
        executor.matmul(input.view(), input.view(), &Matmul::new(), out.view_mut()).unwrap()
    });
}

fn time_convolution(harness: &mut Harness, executor: &Executor, side: usize) {
    let options = Conv2d::new().padding(1);
    let filter = options.pack(&noise(&[16, 16, 3, 3])).unwrap();
    let input = channels_last_noise([1, 16, side, side]);
    let mut out = channels_last_noise([1, 16, side, side]);

    let name = format!("filter {side}x{side}");
    let mut case = harness.traffic("small", &name, 2 * input.len());
    case.time(BANDWISE, || executor.conv(input.view(), &filter, &options, out.view_mut()).unwrap());
}

//! Operations from far below the planner's grain to a little above it, where more threads must at
//! least do no harm.

use bandwise_tensor::prelude::*;
use bandwise_tensor::{Binary, Executor, Reduction};

use crate::harness::{Harness, US, channels_last_noise, noise};

pub(crate) fn run(harness: &mut Harness) {
    let executor = Executor::new();
    for len in [64, 16_384, 131_072, 524_288] {
        let (input, mut out, mut sum) = (noise(&[len]), noise(&[len]), noise(&[1]));
        harness.traffic("small", &format!("add {len}"), 3 * len).time(US, || {
            executor.combine(Binary::Add, input.view(), input.view(), out.view_mut()).unwrap()
        });
        harness.traffic("small", &format!("sum {len}"), len).time(US, || {
            executor.reduce(Reduction::Sum, input.view(), &[0], sum.view_mut()).unwrap()
        });
    }
    for side in [8, 48, 96, 160] {
        let (input, mut out) = (noise(&[side; 2]), noise(&[side; 2]));
        harness
            .traffic("small", &format!("product {side}x{side}"), 3 * input.len())
            .time(US, || {
                executor.matmul(input.view(), input.view(), &Matmul::new(), out.view_mut()).unwrap()
            });
    }
    let options = Conv2d::new().padding(1);
    let filter = options.pack(&noise(&[16, 16, 3, 3])).unwrap();
    for side in [8, 48] {
        let [input, mut out] = [[1, 16, side, side]; 2].map(channels_last_noise);
        harness
            .traffic("small", &format!("filter {side}x{side}"), 2 * input.len())
            .time(US, || executor.conv(input.view(), &filter, &options, out.view_mut()).unwrap());
    }
}

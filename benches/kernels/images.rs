//! Large pools and upsampling, beside a plain copy of as many bytes.

use bandwise_band::Resize;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Executor, Pool};
use bandwise_view::Window;

use crate::harness::{Harness, US, channels_last_noise, noise};

/// Times `compute` between images of these shapes, in both memory orders.
fn in_both_orders(
    harness: &mut Harness,
    [group, name]: [&str; 2],
    shapes: [[usize; 4]; 2],
    compute: impl Fn(View<'_, f32>, ViewMut<'_, f32>),
) {
    for (order, channels_last) in [("NCHW", false), ("channels-last", true)] {
        let image = |shape| if channels_last { channels_last_noise(shape) } else { noise(&shape) };
        let [input, mut out] = shapes.map(image);
        let (name, elements) = (format!("{name}, {order}"), input.len() + out.len());
        let mut case = harness.traffic(group, &name, elements);
        case.time(US, || compute(input.view(), out.view_mut()));
        case.time_copy("plain copy", elements);
    }
}

pub(crate) fn run(harness: &mut Harness) {
    let halving = Window::new(2).stride(2);
    let overlapping = Window::new(3).stride(2).padding(1, 1);
    let same_size = Window::new(5).padding(2, 2);
    for (name, pool) in [
        ("max 2x2 stride 2", Pool::max(halving, halving)),
        ("max 3x3 stride 2", Pool::max(overlapping, overlapping)),
        ("max 5x5 stride 1", Pool::max(same_size, same_size)),
        ("average 2x2 stride 2", Pool::average(halving, halving)),
    ] {
        let [rows, columns] = pool.output_size([720, 640]).unwrap();
        let shapes = [[1, 32, 720, 640], [1, 32, rows, columns]];
        in_both_orders(harness, ["pool", name], shapes, |input, out| {
            Executor::new().pool(input, &pool, out).unwrap();
        });
    }
    for (name, [channels, rows, columns], factor) in [
        ("32 channels by 2", [32, 360, 320], 2),
        ("RGB by 2", [3, 1080, 1920], 2),
        ("RGB by 3", [3, 720, 1280], 3),
    ] {
        let shapes = [1, factor].map(|scale| [1, channels, rows * scale, columns * scale]);
        in_both_orders(harness, ["upsample", name], shapes, |input, out| {
            let resize = Resize::upsample([rows, columns], [factor; 2]).unwrap();
            Executor::new().resize(input, &resize, out).unwrap();
        });
    }
}

//! Large pools and upsampling, beside a plain copy of as many bytes, and photos beside `fast_image_resize`.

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

/// The peer only resizes, and leaves bytes.
fn photos(harness: &mut Harness) {
    use fast_image_resize::images::{Image, ImageRef};
    use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
    for ([height, width], [rows, columns]) in [
        ([480, 640], [224, 224]),
        ([1080, 1920], [224, 224]),
        ([1080, 1920], [360, 640]),
        ([3000, 4000], [480, 640]),
    ] {
        let photo = (noise(&[height, width, 3]) * 127.0 + 127.0).cast::<u8>().unwrap();
        let source =
            ImageRef::new(width as u32, height as u32, photo.as_slice().unwrap(), PixelType::U8x3)
                .unwrap();
        let (mut out, mut target) = (
            channels_last_noise([1, 3, rows, columns]),
            Image::new(columns as u32, rows as u32, PixelType::U8x3),
        );
        let linear = Preprocess::new([rows, columns]).imagenet();
        for (ours, filter) in
            [(linear.clone(), FilterType::Bilinear), (linear.bicubic(), FilterType::CatmullRom)]
        {
            let name = format!("{width}x{height} to {columns}x{rows}, {filter:?}");
            let mut case =
                harness.traffic("photo", &name, photo.len() / size_of::<f32>() + out.len());
            case.time(US, || {
                ours.apply_into(&photo, out.view_mut().select(0, 0).unwrap()).unwrap()
            });
            let (mut resizer, options) =
                (Resizer::new(), ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)));
            case.time("fast_image_resize", || {
                resizer.resize(&source, &mut target, &options).unwrap()
            });
        }
    }
}

pub(crate) fn run(harness: &mut Harness) {
    photos(harness);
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

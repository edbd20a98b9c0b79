//! Large pools and upsampling beside a plain copy of as many bytes, and the preprocessing of photos
//! beside `fast_image_resize`.

use bandwise_band::Resize;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Executor, Pool};
use bandwise_view::Window;
use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

use crate::harness::{BANDWISE, Harness, channels_last_noise, noise};

/// An operation from one NCHW image to another.
struct ImageCase<'a> {
    group: &'a str,
    name: &'a str,
    input_shape: [usize; 4],
    output_shape: [usize; 4],
}

pub(crate) fn run(harness: &mut Harness) {
    time_photo(harness, [480, 640], [224, 224]);
    time_photo(harness, [1080, 1920], [224, 224]);
    time_photo(harness, [1080, 1920], [360, 640]);
    time_photo(harness, [3000, 4000], [480, 640]);

    let halving = Window::new(2).stride(2);
    let overlapping = Window::new(3).stride(2).padding(1, 1);
    let same_size = Window::new(5).padding(2, 2);
    time_pool(harness, "max 2x2 stride 2", &Pool::max(halving, halving));
    time_pool(harness, "max 3x3 stride 2", &Pool::max(overlapping, overlapping));
    time_pool(harness, "max 5x5 stride 1", &Pool::max(same_size, same_size));
    time_pool(harness, "average 2x2 stride 2", &Pool::average(halving, halving));

    time_upsampling(harness, "32 channels by 2", [1, 32, 360, 320], 2);
    time_upsampling(harness, "RGB by 2", [1, 3, 1080, 1920], 2);
    time_upsampling(harness, "RGB by 3", [1, 3, 720, 1280], 3);
}

/// Times the step from a photo to a model's input. The peer does less: it only resizes the bytes.
fn time_photo(harness: &mut Harness, [height, width]: [usize; 2], [rows, columns]: [usize; 2]) {
    let photo = (noise(&[height, width, 3]) * 127.0 + 127.0).cast::<u8>().unwrap();
    let mut out = channels_last_noise([1, 3, rows, columns]);
    let elements = photo.len() / size_of::<f32>() + out.len();

    let bytes = photo.as_slice().unwrap();
    let peer_photo = ImageRef::new(width as u32, height as u32, bytes, PixelType::U8x3).unwrap();
    let mut peer_out = Image::new(columns as u32, rows as u32, PixelType::U8x3);

    let bilinear = Preprocess::new([rows, columns]).imagenet();
    let bicubic = bilinear.clone().bicubic();
    for (preprocess, filter) in
        [(bilinear, FilterType::Bilinear), (bicubic, FilterType::CatmullRom)]
    {
        let name = format!("{width}x{height} to {columns}x{rows}, {filter:?}");
        let mut case = harness.traffic("photo", &name, elements);
        case.time(BANDWISE, || {
            preprocess.apply_into(&photo, out.view_mut().select(0, 0).unwrap()).unwrap()
        });

        let mut resizer = Resizer::new();
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter));
        case.time("fast_image_resize", || {
            resizer.resize(&peer_photo, &mut peer_out, &options).unwrap()
        });
    }
}

fn time_pool(harness: &mut Harness, name: &str, pool: &Pool) {
    let [rows, columns] = pool.output_size([720, 640]).unwrap();
    let case = ImageCase {
        group: "pool",
        name,
        input_shape: [1, 32, 720, 640],
        output_shape: [1, 32, rows, columns],
    };
    case.time_in_both_orders(harness, |input, out| {
        Executor::new().pool(input, pool, out).unwrap();
    });
}

fn time_upsampling(harness: &mut Harness, name: &str, input_shape: [usize; 4], factor: usize) {
    let [batch, channels, rows, columns] = input_shape;
    let output_shape = [batch, channels, rows * factor, columns * factor];
    let case = ImageCase { group: "upsample", name, input_shape, output_shape };
    case.time_in_both_orders(harness, |input, out| {
        let resize = Resize::upsample([rows, columns], [factor; 2]).unwrap();
        Executor::new().resize(input, &resize, out).unwrap();
    });
}

impl ImageCase<'_> {
    /// Times `compute` beside a plain copy, in row-major and in channels-last memory.
    fn time_in_both_orders(
        &self,
        harness: &mut Harness,
        compute: impl Fn(View<'_, f32>, ViewMut<'_, f32>),
    ) {
        let mut time = |order: &str, input: Tensor, mut out: Tensor| {
            let name = format!("{}, {order}", self.name);
            let elements = input.len() + out.len();
            let mut case = harness.traffic(self.group, &name, elements);
            case.time(BANDWISE, || compute(input.view(), out.view_mut()));
            case.time_copy("plain copy", elements);
        };
        time("NCHW", noise(&self.input_shape), noise(&self.output_shape));
        time(
            "channels-last",
            channels_last_noise(self.input_shape),
            channels_last_noise(self.output_shape),
        );
    }
}

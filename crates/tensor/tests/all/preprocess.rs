//! Turning photos into a model's input.

use bandwise_simd::Isa;
use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;

use crate::support::{eager_prices, pool};

/// A photo of noise with runs of black and white, as `data/generate.py` makes it too.
fn photo(shape: [usize; 3]) -> Tensor<u8> {
    let byte = |index: u64| {
        let noise = ((index * index).wrapping_mul(2_654_435_761) >> 13) as u8;
        if (index / 21).is_multiple_of(3) { noise / 128 * 255 } else { noise }
    };
    let len = shape.iter().product::<usize>() as u64;
    Tensor::from_vec((0..len).map(byte).collect(), &shape).unwrap()
}

#[test]
fn it_gives_the_bytes_that_pillow_does() {
    let stretched = [[11, 17], [1, 2], [7, 83], [50, 9], [3, 90]].map(Preprocess::new);
    let cropped = [15, 9].map(|side| Preprocess::new(12).center_crop(side));
    let bilinear = [&stretched[..], &cropped].concat();
    let bicubic = bilinear.iter().cloned().map(Preprocess::bicubic).collect();

    let mut expected = include_bytes!("data/pillow.bin").iter();
    for case in [bilinear, bicubic].concat() {
        let result = case.apply(photo([45, 83, 3])).unwrap().permute(&[0, 2, 3, 1]).unwrap();
        for (&found, &byte) in result.iter().zip(&mut expected) {
            assert!(
                (found * 255.0 - f32::from(byte)).abs() < 0.001,
                "{case:?}: {found} for {byte}"
            );
        }
    }
    assert_eq!(expected.len(), 0);
}

#[test]
fn strides_threads_and_instruction_sets_change_no_bit() {
    for (shape, size) in
        [([70, 400, 4], [33, 21]), ([5, 3, 1], [40, 37]), ([131, 90, 3], [131, 90])]
    {
        let cases = [
            Preprocess::new(size).letterbox(114).imagenet(),
            Preprocess::new(size).center_crop(50).bicubic(),
        ];
        let dense = photo(shape);
        let planes = dense.permute(&[2, 0, 1]).unwrap().to_row_major().unwrap();
        let planar = planes.permute(&[1, 2, 0]).unwrap();
        let wider = dense.pad(&[(0, 0), (1, 2), (0, 0)], PadMode::Constant).unwrap();
        let with_gaps = wider.narrow(1, 1..shape[1] + 1).unwrap();

        for case in &cases {
            let expected = case.apply(&dense).unwrap();
            for isa in Isa::available() {
                let executor = Executor::new().with_isa(isa).with_prices(eager_prices()).unwrap();
                for (threads, source) in [(1, &planar), (5, &with_gaps)] {
                    let source = source.clone().with_executor(&executor);
                    let mut out = Tensor::zeros(&[1, 3, size[0], size[1]]).unwrap();
                    let image = out.view_mut().select(0, 0).unwrap();
                    pool(threads).install(|| case.apply_into(source, image)).unwrap();
                    assert_eq!(out, expected);
                }
            }
        }
    }
}

#[test]
fn each_channel_is_resized_as_if_it_were_alone() {
    let cases: [(usize, &[usize]); 6] = [
        (1, &[0, 0]),
        (2, &[1, 0, 1]),
        (3, &[2, 0, 1, 1, 0]),
        (4, &[3, 1, 2, 0]),
        (4, &[2]),
        (7, &[6, 0, 3, 5, 1, 2]),
    ];
    let resize = Preprocess::new([29, 47]).letterbox(114).bicubic();
    for (photo_channels, sources) in cases {
        for [height, width] in [[37, 301], [90, 11]] {
            let whole = photo([height, width, photo_channels]);
            for isa in Isa::available() {
                let on_isa = whole.clone().with_executor(&Executor::new().with_isa(isa));
                let together = resize.clone().channels(sources).apply(&on_isa).unwrap();
                for (channel, &source) in sources.iter().enumerate() {
                    let grey = whole.narrow(2, source..source + 1).unwrap();
                    let alone = resize.apply(&grey).unwrap().select(1, 0).unwrap();
                    assert_eq!(together.select(1, channel).unwrap(), alone, "{isa} {sources:?}");
                }
            }
        }
    }
}

#[test]
fn a_level_survives_a_window_of_millions_of_pixels() {
    let line = Tensor::from([200u8]).stretch(&[1, 3 << 20, 1]).unwrap();
    let pixel = Preprocess::new(1).channels([0]).apply(&line).unwrap();
    assert_eq!((pixel[[0, 0, 0, 0]] * 255.0).round(), 200.0);
}

#[test]
fn a_letterbox_has_borders_and_channels_in_the_order_asked_for() {
    let wide = Tensor::from([10u8, 20, 30, 99]).stretch(&[8, 16, 4]).unwrap();
    let letterbox =
        Preprocess::new(8).letterbox(114).channels([2, 1, 0]).normalize([0.0], [1.0 / 255.0]);
    let column = letterbox.apply(&wide).unwrap().select(3, 5).unwrap().round().unwrap();
    let rows = |level| [114.0, 114.0, level, level, level, level, 114.0, 114.0];
    assert_eq!(column.to_vec(), [30.0, 20.0, 10.0].map(rows).as_flattened());
    let boxes = letterbox.boxes_in_photo(Tensor::from([1.0, 0.0, 9.0, 5.0]), &wide).unwrap();
    assert_eq!(boxes.to_vec(), [2.0, 0.0, 16.0, 6.0]);
}

#[test]
fn bad_photos_and_options_are_refused() {
    for (case, shape, cause) in [
        (Preprocess::new(4), [0, 4, 3], "not empty"),
        (Preprocess::new(0), [4, 4, 3], "from 1 to"),
        (Preprocess::new(4).center_crop(0), [4, 4, 3], "from 1 to"),
        (Preprocess::new(4).center_crop(usize::MAX), [4, 4, 3], "from 1 to"),
        (Preprocess::new(4).channels([3]), [4, 4, 3], "a photo that has 3"),
        (Preprocess::new(4).normalize([0.0; 2], [1.0]), [4, 4, 3], "do not suit 3 channels"),
    ] {
        let error = case.apply(photo(shape)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

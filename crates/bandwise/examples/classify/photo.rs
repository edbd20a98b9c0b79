//! From a photo to the input that the network was trained on.

use bandwise::prelude::*;
use image::DynamicImage;
use image::imageops::FilterType;

use crate::Result;

const SIDE: u32 = 224;
/// The share of the shorter side that the network sees.
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The middle of the photo as a normalised `[1, 3, 224, 224]` tensor.
pub(crate) fn prepare(photo: DynamicImage) -> Result<Tensor> {
    let (width, height) = (photo.width(), photo.height());
    let side = (f64::from(width.min(height)) * CROP).round() as u32;
    let middle = photo.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let pixels = middle.resize_exact(SIDE, SIDE, FilterType::CatmullRom).into_rgb8().into_raw();

    let pixels = Tensor::from_vec(pixels, &[1, SIDE as usize, SIDE as usize, 3])?.cast::<f32>()?;
    let normalised = (pixels / 255.0 - Tensor::from(MEAN)) / Tensor::from(DEVIATION);
    Ok(normalised.permute(&[0, 3, 1, 2])?)
}

#[test]
fn a_gray_photo_of_any_shape_becomes_three_normalised_planes() -> Result<()> {
    for (width, height) in [(1, 1), (640, 3), (300, 451)] {
        let input = prepare(image::GrayImage::from_pixel(width, height, [255].into()).into())?;
        assert_eq!(input.shape(), [1, 3, 224, 224]);
        assert_eq!(input[[0, 2, 100, 223]], (1.0 - 0.406) / 0.225);
    }
    Ok(())
}

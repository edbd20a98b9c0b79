//! Picture files, for the examples.

use std::io::Cursor;
use std::path::Path;

use bandwise::prelude::*;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

use crate::Result;

/// Decodes a photo, and turns it upright as its camera says.
pub(crate) fn open(path: &Path) -> Result<DynamicImage> {
    let open = || -> Result<_> {
        let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
        let orientation = decoder.orientation()?;
        let mut photo = DynamicImage::from_decoder(decoder)?;
        photo.apply_orientation(orientation);
        Ok(photo)
    };
    open().map_err(|cause| format!("{}: {cause}", path.display()).into())
}

/// The picture as `[1, 3, height, width]`, from 0 to 1. A pixel's colours stay together in memory.
pub(crate) fn to_tensor(picture: &RgbImage) -> Result<Tensor> {
    let (height, width) = (picture.height() as usize, picture.width() as usize);
    let bytes = View::from_slice(picture.as_raw(), &[1, height, width, 3])?;
    Ok(bytes.permute(&[0, 3, 1, 2])?.map(|byte| f32::from(byte) / 255.0)?)
}

/// Writes the format that the extension names. The file appears whole or not at all.
pub(crate) fn save(picture: &RgbImage, path: &Path) -> Result<()> {
    let mut encoded = Cursor::new(Vec::new());
    ImageFormat::from_path(path)
        .and_then(|format| picture.write_to(&mut encoded, format))
        .map_err(|cause| format!("{}: {cause}", path.display()))?;
    Ok(bandwise::io::write_bytes(path, encoded.get_ref())?)
}

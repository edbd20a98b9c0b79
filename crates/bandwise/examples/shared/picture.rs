//! Picture files, for the examples.

use std::io::Cursor;
use std::path::Path;

use bandwise::prelude::*;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, RgbImage};

use crate::Result;

/// Decodes a photo, and turns it upright as its camera says.
pub(crate) fn open(path: &Path) -> Result<RgbImage> {
    Ok(decode(path).map_err(|cause| format!("{}: {cause}", path.display()))?)
}

fn decode(path: &Path) -> ImageResult<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(photo.into_rgb8())
}

/// Views a picture as `[height, width, 3]`.
pub(crate) fn pixels(picture: &RgbImage) -> Result<View<'_, u8>> {
    let shape = [picture.height() as usize, picture.width() as usize, 3];
    Ok(View::from_slice(picture.as_raw(), &shape)?)
}

/// Writes a picture in the format that the extension names. The file appears whole or not at all.
pub(crate) fn save(picture: &RgbImage, path: &Path) -> Result<()> {
    let mut encoded = Cursor::new(Vec::new());
    ImageFormat::from_path(path)
        .and_then(|format| picture.write_to(&mut encoded, format))
        .map_err(|cause| format!("{}: {cause}", path.display()))?;
    Ok(bandwise::io::write_bytes(path, encoded.get_ref())?)
}

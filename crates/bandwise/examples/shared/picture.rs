//! Picture files, for the examples.

use std::io::BufWriter;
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
    let save = || -> Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().make_in(folder, |at| std::fs::File::create_new(at))?;
        let mut writer = BufWriter::new(draft);
        picture.write_to(&mut writer, ImageFormat::from_path(path)?)?;
        writer.into_inner()?.persist(path)?;
        Ok(())
    };
    save().map_err(|cause| format!("{}: {cause}", path.display()).into())
}

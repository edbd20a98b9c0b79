//! Boxes and captions on a picture.

use font8x8::legacy::BASIC_LEGACY;
use image::RgbImage;

const COLOURS: [[u8; 3]; 6] =
    [[220, 38, 38], [37, 99, 235], [21, 128, 61], [194, 65, 12], [147, 51, 234], [14, 116, 144]];

/// Draws a frame, with its caption inside the top left corner.
pub(crate) fn object(picture: &mut RgbImage, corners: [f32; 4], class: usize, caption: &str) {
    let [left, top, right, bottom] = corners.map(|position| position.round() as u32);
    let dot = 1 + picture.width().max(picture.height()) / 800;
    let (line, colour) = (2 * dot, COLOURS[class % COLOURS.len()]);
    let caption_width = (8 * caption.chars().count() as u32 + 2) * dot;
    for side in [
        [left, top, right, top + line],
        [left, bottom.saturating_sub(line), right, bottom],
        [left, top, left + line, bottom],
        [right.saturating_sub(line), top, right, bottom],
        [left, top, left + caption_width, top + 11 * dot],
    ] {
        fill(picture, side, colour);
    }
    for (position, letter) in (0..).zip(caption.chars()) {
        let glyph = BASIC_LEGACY.get(letter as usize).unwrap_or(&BASIC_LEGACY[usize::from(b'?')]);
        for (row, bits) in (0..).zip(glyph) {
            for column in (0..8).filter(|column| bits >> column & 1 == 1) {
                let (x, y) = (left + (8 * position + column + 2) * dot, top + (row + 2) * dot);
                fill(picture, [x, y, x + dot, y + dot], [255; 3]);
            }
        }
    }
}

fn fill(picture: &mut RgbImage, [left, top, right, bottom]: [u32; 4], colour: [u8; 3]) {
    for y in top..bottom.min(picture.height()) {
        (left..right.min(picture.width())).for_each(|x| picture.put_pixel(x, y, colour.into()));
    }
}

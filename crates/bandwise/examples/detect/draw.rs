//! Boxes and captions on a picture.

use std::ops::Range;

use font8x8::legacy::BASIC_LEGACY;
use image::{Rgb, RgbImage};

const CLASS_COLOURS: [[u8; 3]; 6] =
    [[220, 38, 38], [37, 99, 235], [21, 128, 61], [194, 65, 12], [147, 51, 234], [14, 116, 144]];
const TEXT_COLOUR: Rgb<u8> = Rgb([255, 255, 255]);

// These lengths are in dots. A dot is one pixel, or several in a large picture.
const FRAME_WIDTH: u32 = 2;
const GLYPH_SIZE: u32 = 8;
const CAPTION_HEIGHT: u32 = 11;

/// A dot is one pixel larger each time the picture's longer side grows by this many pixels.
const PIXELS_PER_DOT_STEP: u32 = 800;

/// Draws an object's frame, with its caption inside the top left corner.
pub(crate) fn object(picture: &mut RgbImage, corners: [f32; 4], class: usize, caption: &str) {
    let [left, top, right, bottom] = corners.map(|position| position.round() as u32);
    let colour = Rgb(CLASS_COLOURS[class % CLASS_COLOURS.len()]);
    let dot = dot_size(picture);

    let border = FRAME_WIDTH * dot;
    fill(picture, left..right, top..top + border, colour);
    fill(picture, left..right, bottom.saturating_sub(border)..bottom, colour);
    fill(picture, left..left + border, top..bottom, colour);
    fill(picture, right.saturating_sub(border)..right, top..bottom, colour);

    let letter_width = GLYPH_SIZE * dot;
    let caption_width = border + letter_width * caption.chars().count() as u32;
    fill(picture, left..left + caption_width, top..top + CAPTION_HEIGHT * dot, colour);
    for (position, letter) in (0..).zip(caption.chars()) {
        draw_letter(picture, letter, left + border + position * letter_width, top + border);
    }
}

fn dot_size(picture: &RgbImage) -> u32 {
    1 + picture.width().max(picture.height()) / PIXELS_PER_DOT_STEP
}

/// Draws a letter, or a question mark if the font lacks it.
fn draw_letter(picture: &mut RgbImage, letter: char, left: u32, top: u32) {
    let dot = dot_size(picture);
    // A glyph has a byte for each row, whose lowest bit is the leftmost dot.
    let glyph = BASIC_LEGACY.get(letter as usize).unwrap_or(&BASIC_LEGACY['?' as usize]);
    for (row, bits) in (0..).zip(glyph) {
        for column in 0..GLYPH_SIZE {
            if bits & (1 << column) != 0 {
                let x = left + column * dot;
                let y = top + row * dot;
                fill(picture, x..x + dot, y..y + dot, TEXT_COLOUR);
            }
        }
    }
}

/// Fills the part of a rectangle that lies inside the picture.
fn fill(picture: &mut RgbImage, columns: Range<u32>, rows: Range<u32>, colour: Rgb<u8>) {
    for y in rows.start..rows.end.min(picture.height()) {
        for x in columns.start..columns.end.min(picture.width()) {
            picture.put_pixel(x, y, colour);
        }
    }
}

//! Fits a photo into the model's input without stretching it, and takes boxes back to the photo.

use bandwise::prelude::*;

use crate::Result;

/// The grey that YOLO models see round their photos in training.
const BORDER: f32 = 114.0 / 255.0;

/// Each size is a height and a width.
pub(crate) struct Letterbox {
    photo: [usize; 2],
    scaled: [usize; 2],
    input: [usize; 2],
}

impl Letterbox {
    pub(crate) fn new(photo: [usize; 2], input: [usize; 2]) -> Self {
        let scale = f64::min(input[0] as f64 / photo[0] as f64, input[1] as f64 / photo[1] as f64);
        let scaled = photo.map(|side| ((side as f64 * scale).round() as usize).max(1));
        Self { photo, scaled, input }
    }

    /// The border before and after the photo.
    fn border(&self, axis: usize) -> (isize, isize) {
        let both = (self.input[axis] - self.scaled[axis]) as isize;
        (both / 2, both - both / 2)
    }

    pub(crate) fn fit(&self, photo: &Tensor) -> Result<Tensor> {
        let scaled = photo.resize2d(self.scaled, ResizeOptions::linear())?;
        Ok(scaled.pad_with(&[(0, 0), (0, 0), self.border(0), self.border(1)], BORDER)?)
    }

    /// From the left, top, right and bottom in the input to those in the photo.
    pub(crate) fn undo(&self, [left, top, right, bottom]: [f32; 4]) -> [f32; 4] {
        [(left, 1), (top, 0), (right, 1), (bottom, 0)].map(|(position, axis)| {
            let part = (position - self.border(axis).0 as f32) / self.scaled[axis] as f32;
            part.clamp(0.0, 1.0) * self.photo[axis] as f32
        })
    }
}

#[test]
fn a_wide_photo_gets_borders_above_and_below() -> Result<()> {
    let letterbox = Letterbox::new([8, 16], [8, 8]);
    let input = letterbox.fit(&Tensor::ones(&[1, 3, 8, 16])?)?;
    let column = input.select(3, 5)?.select(1, 2)?.to_vec();
    assert_eq!(column, [BORDER, BORDER, 1.0, 1.0, 1.0, 1.0, BORDER, BORDER]);
    assert_eq!(letterbox.undo([1.0, 0.0, 9.0, 5.0]), [2.0, 0.0, 16.0, 6.0]);
    Ok(())
}

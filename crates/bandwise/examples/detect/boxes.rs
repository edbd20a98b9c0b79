//! From a detector's output to a short list of objects.

use bandwise::prelude::*;

use crate::Result;

const MAX_OBJECTS: usize = 300;
/// A box starts with this many values: its centre and its size.
const COORDINATES: usize = 4;

/// The layout of a detector's output.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Style {
    /// A row for each box: its centre and size, whether it holds an object, and each class's score
    V5,
    /// A column for each box: its centre and size, and each class's score
    V8,
}

/// An object that the detector found.
#[derive(Debug, PartialEq)]
pub(crate) struct Object {
    pub(crate) score: f32,
    pub(crate) class: usize,
    /// The box's left, top, right and bottom.
    pub(crate) corners: [f32; 4],
}

/// All the boxes that a detector proposes, with a row of each tensor for each box.
pub(crate) struct Candidates {
    centres_and_sizes: Tensor,
    /// How likely each box is to hold an object at all. Only YOLOv5 says so.
    objectness: Option<Tensor>,
    class_scores: Tensor,
}

impl Candidates {
    /// Takes a detector's output apart. Without a `style`, the longer axis counts the boxes.
    pub(crate) fn from_output(output: &Tensor, style: Option<Style>) -> Result<Self> {
        let wrong_shape =
            || format!("the output is {:?}, as in neither YOLOv5 nor YOLOv8", output.shape());
        let &[1, rows, columns] = output.shape() else { return Err(wrong_shape().into()) };
        let style = style.unwrap_or(if rows > columns { Style::V5 } else { Style::V8 });

        let boxes = match style {
            Style::V5 => output.select(0, 0)?,
            Style::V8 => output.select(0, 0)?.transpose(0, 1)?,
        };
        let first_class = match style {
            Style::V5 => COORDINATES + 1,
            Style::V8 => COORDINATES,
        };
        let values_per_box = boxes.shape()[1];
        if values_per_box <= first_class {
            return Err(wrong_shape().into());
        }

        let objectness = match style {
            Style::V5 => Some(boxes.select(1, COORDINATES)?),
            Style::V8 => None,
        };
        Ok(Self {
            centres_and_sizes: boxes.narrow(1, 0..COORDINATES)?,
            objectness,
            class_scores: boxes.narrow(1, first_class..values_per_box)?,
        })
    }

    pub(crate) fn class_count(&self) -> usize {
        self.class_scores.shape()[1]
    }

    /// Keeps the boxes that score above `confidence`, and that overlap no better box of their class
    /// by more than `overlap` (non-maximum suppression). The best comes first.
    pub(crate) fn best(&self, confidence: f32, overlap: f32) -> Result<Vec<Object>> {
        let mut scores = self.class_scores.max(1)?;
        if let Some(objectness) = &self.objectness {
            scores *= objectness;
        }

        let confident_rows = scores.greater(confidence)?.nonzero()?.select(1, 0)?;
        let scores = scores.index_select(0, &confident_rows)?;
        let classes = self.class_scores.argmax(1)?.index_select(0, &confident_rows)?;
        let corners = self.centres_and_sizes.index_select(0, &confident_rows)?.box_corners()?;

        let mut objects = Vec::new();
        for &kept in corners.batched_nms(&scores, &classes, overlap)?.iter().take(MAX_OBJECTS) {
            let row = kept as usize;
            objects.push(Object {
                score: scores[[row]],
                class: classes[[row]] as usize,
                corners: std::array::from_fn(|side| corners[[row, side]]),
            });
        }
        Ok(objects)
    }
}

#[test]
fn both_styles_keep_the_best_box_of_each_class() -> Result<()> {
    let v5_boxes = [
        [11.0, 10.0, 10.0, 10.0, 1.0, 0.5, 0.125],
        [10.0, 10.0, 10.0, 10.0, 1.0, 0.75, 0.125],
        [10.0, 10.0, 10.0, 10.0, 0.5, 0.0, 0.75],
        [90.0, 90.0, 10.0, 10.0, 0.25, 0.75, 0.0],
    ];
    let v8_boxes = v5_boxes.map(|[x, y, width, height, objectness, first, second]| {
        [x, y, width, height, objectness * first, objectness * second]
    });
    let v5 = Tensor::from_slice(v5_boxes.as_flattened(), &[1, 4, 7])?;
    let v8 = Tensor::from_slice(v8_boxes.as_flattened(), &[1, 4, 6])?.transpose(1, 2)?;

    let corners = [5.0, 5.0, 15.0, 15.0];
    let expected =
        [Object { score: 0.75, class: 0, corners }, Object { score: 0.375, class: 1, corners }];
    for (output, style) in [(v5, Style::V5), (v8, Style::V8)] {
        let candidates = Candidates::from_output(&output, Some(style))?;
        assert_eq!(candidates.class_count(), 2);
        assert_eq!(candidates.best(0.25, 0.45)?, expected);
    }
    Ok(())
}

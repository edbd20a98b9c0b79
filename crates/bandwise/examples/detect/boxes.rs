//! From a detector's output to a short list of objects.

use bandwise::prelude::*;

use crate::Result;

const MAX_OBJECTS: usize = 300;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Style {
    /// A row for each box: its centre and size, whether it holds an object, and each class's score
    V5,
    /// A column for each box: its centre and size, and each class's score
    V8,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Object {
    pub(crate) score: f32,
    pub(crate) class: usize,
    /// Left, top, right and bottom.
    pub(crate) corners: [f32; 4],
}

/// The boxes that score above `confidence`, each with its best class, and the number of classes.
pub(crate) fn decode(
    output: &Tensor,
    style: Option<Style>,
    confidence: f32,
) -> Result<(Vec<Object>, usize)> {
    let unfit = || format!("the output is {:?}, as in neither YOLOv5 nor YOLOv8", output.shape());
    let &[1, rows, columns] = output.shape() else { return Err(unfit().into()) };
    let style = style.unwrap_or(if rows > columns { Style::V5 } else { Style::V8 });
    let (boxes, first_class) = match style {
        Style::V5 => (output.select(0, 0)?, 5),
        Style::V8 => (output.select(0, 0)?.transpose(0, 1)?, 4),
    };
    let classes = boxes.shape()[1].checked_sub(first_class).filter(|&count| count > 0);
    let classes = classes.ok_or_else(unfit)?;

    let by_class = boxes.narrow(1, first_class..first_class + classes)?;
    let mut scores = by_class.max(1)?;
    if style == Style::V5 {
        scores *= boxes.select(1, 4)?;
    }
    let mut objects = Vec::new();
    for (row, &score) in scores.iter().enumerate().filter(|(_, score)| **score > confidence) {
        let [x, y, width, height] = [0, 1, 2, 3].map(|column| boxes[[row, column]]);
        let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
        let class = by_class.select(0, row)?.argmax(0)?.item()? as usize;
        objects.push(Object { score, class, corners });
    }
    Ok((objects, classes))
}

/// Non-maximum suppression: best first, without those that overlap a better one of their class.
pub(crate) fn suppress(mut candidates: Vec<Object>, overlap: f32) -> Vec<Object> {
    candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut kept: Vec<Object> = Vec::new();
    for next in candidates {
        let hides = |better: &Object| better.class == next.class && better.overlap(&next) > overlap;
        if kept.len() < MAX_OBJECTS && !kept.iter().any(hides) {
            kept.push(next);
        }
    }
    kept
}

impl Object {
    /// The intersection over the union.
    fn overlap(&self, other: &Self) -> f32 {
        let area = |[left, top, right, bottom]: [f32; 4]| {
            (right - left).max(0.0) * (bottom - top).max(0.0)
        };
        let (a, b) = (self.corners, other.corners);
        let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        shared / (area(a) + area(b) - shared)
    }
}

#[test]
fn both_styles_keep_the_best_box_of_each_class() -> Result<()> {
    let rows = [
        [11.0, 10.0, 10.0, 10.0, 1.0, 0.5, 0.125],
        [10.0, 10.0, 10.0, 10.0, 1.0, 0.75, 0.125],
        [10.0, 10.0, 10.0, 10.0, 0.5, 0.0, 0.75],
        [90.0, 90.0, 10.0, 10.0, 0.25, 0.75, 0.0],
    ];
    let v5 = Tensor::from_slice(rows.as_flattened(), &[1, 4, 7])?;
    let columns = rows.map(|[x, y, w, h, object, a, b]| [x, y, w, h, object * a, object * b]);
    let v8 = Tensor::from_slice(columns.as_flattened(), &[1, 4, 6])?.transpose(1, 2)?;
    for (output, style) in [(v5, Style::V5), (v8, Style::V8)] {
        let (candidates, classes) = decode(&output, Some(style), 0.25)?;
        let object = |score, class| Object { score, class, corners: [5.0, 5.0, 15.0, 15.0] };
        assert_eq!((candidates.len(), classes), (3, 2));
        assert_eq!(suppress(candidates, 0.45), [object(0.75, 0), object(0.375, 1)]);
    }
    Ok(())
}

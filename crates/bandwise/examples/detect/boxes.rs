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

/// The boxes that score above `confidence` and overlap no better one of their class, best first, and
/// the number of classes.
pub(crate) fn decode(
    output: &Tensor,
    style: Option<Style>,
    confidence: f32,
    overlap: f32,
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
    let rows = scores.greater(confidence)?.nonzero()?.select(1, 0)?;
    let (scores, best) =
        (scores.index_select(0, &rows)?, by_class.argmax(1)?.index_select(0, &rows)?);
    let corners = boxes.narrow(1, 0..4)?.index_select(0, &rows)?.box_corners()?;
    let object = |at: usize| Object {
        score: scores[[at]],
        class: best[[at]] as usize,
        corners: [0, 1, 2, 3].map(|side| corners[[at, side]]),
    };
    let kept = corners.batched_nms(&scores, &best, overlap)?;
    Ok((kept.iter().take(MAX_OBJECTS).map(|&at| object(at as usize)).collect(), classes))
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
        let object = |score, class| Object { score, class, corners: [5.0, 5.0, 15.0, 15.0] };
        assert_eq!(
            decode(&output, Some(style), 0.25, 0.45)?,
            (vec![object(0.75, 0), object(0.375, 1)], 2)
        );
    }
    Ok(())
}

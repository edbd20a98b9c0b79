//! The resize that only moves elements.

use super::Job;
use crate::region::{Piece, pieces};
use crate::sheet::{CHANNELS, COLUMNS, Image, ImageMut, Line};

pub(super) fn compute<T: Copy>(job: &Job<'_>, input: Image<'_, T>, mut output: ImageMut<'_, T>) {
    let [images, channels, _, width] = output.frame().shape;
    let group = if output.frame().is_interleaved() { channels } else { 1 };
    let pixel = Line::along(CHANNELS, group);
    let whole_row = [Line::along(COLUMNS, width), pixel];
    let input_row = [Line::along(COLUMNS, input.frame().shape[COLUMNS]), pixel];

    let ([rows, columns], [top, left]) = (&job.region, job.input_origin);
    let (source_rows, source_columns) =
        (job.rows.indices(rows.clone()), job.columns.indices(columns.clone()));
    let repeats = job.columns.repeats.filter(|&factor| group == 1 || factor == 1);
    let repeated = repeats.map(|factor| (factor, pieces(columns.clone(), factor)));

    for image in 0..images {
        for channel in (0..channels).step_by(group) {
            for (row, &source_row) in source_rows.iter().enumerate() {
                let from = |column| [image, channel, source_row as usize - top, column];
                let to = |column| [image, channel, row, column];
                if row > 0 && source_rows[row - 1] == source_row {
                    let (above, mut sheet) = output.sheet_with_above(to(0), whole_row);
                    sheet.copy_from(above);
                } else if let Some((factor, pieces)) = repeated.clone() {
                    // The input, seen with a stride of zero across each pixel's copies.
                    for Piece { blocks, phases } in pieces {
                        let pixels = Line::along(COLUMNS, blocks.len());
                        let copies = Line::along(COLUMNS, phases.len());
                        let inner = if factor == 1 { [pixel; 2] } else { [copies.step(0), copies] };
                        let first = blocks.start * factor + phases.start - columns.start;
                        let source = input.sheet(from(blocks.start - left), [pixels, inner[0]]);
                        output.sheet(to(first), [pixels.step(factor), inner[1]]).copy_from(source);
                    }
                } else {
                    let source = input.sheet(from(0), input_row);
                    output.sheet(to(0), whole_row).gather_from(source, source_columns, left);
                }
            }
        }
    }
}

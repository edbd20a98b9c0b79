//! The resize that only moves elements.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use smallvec::SmallVec;

use super::Request;
use crate::plane::{CHANNELS, COLUMNS, Image, ImageMut, Line};
use crate::region::{Piece, pieces};

/// An output of more bytes than this is taken to outgrow a worker's share of the cache.
const CACHED_BYTES: usize = 8 << 20;
/// The shortest row that pays for the wait after writing past the cache.
const STREAMED_ROW_BYTES: usize = 8192;

/// Input columns that are each repeated equally often.
struct Repeated {
    /// The first column in the input view and in the output view.
    first: [usize; 2],
    columns: usize,
    times: usize,
}

pub(super) fn compute<T: Element>(
    _: Isa,
    request: &Request<'_>,
    input: Image<'_, T>,
    mut output: ImageMut<'_, T>,
) {
    let [images, channels, height, width] = output.frame().shape;
    let group = if output.frame().is_interleaved() { channels } else { 1 };
    let pixels = |len: usize| [Line::along(COLUMNS, len), Line::along(CHANNELS, group)];
    let streams = width * group * size_of::<T>() >= STREAMED_ROW_BYTES
        && images * channels * height * width * size_of::<T>() > CACHED_BYTES;

    let ([rows, columns], [top, left]) = (&request.region, request.input_origin);
    let (source_rows, source_columns) =
        (request.rows.indices(rows.clone()), request.columns.indices(columns.clone()));
    let repeated: Option<SmallVec<[Repeated; 3]>> = request.columns.repeats.map(|factor| {
        let repeated = |Piece { blocks, phases }| Repeated {
            first: [blocks.start - left, blocks.start * factor + phases.start - columns.start],
            columns: blocks.len(),
            times: phases.len(),
        };
        pieces(columns.clone(), factor).map(repeated).collect()
    });

    for image in 0..images {
        for channel in (0..channels).step_by(group) {
            // The last row that was made from the input.
            let mut made = 0;
            for (row, &source_row) in source_rows.iter().enumerate() {
                let from = |column| [image, channel, source_row as usize - top, column];
                let to = |column| [image, channel, row, column];
                if !streams || source_rows.get(row + 2) != source_rows.get(row + 1) {
                    output.prefetch([image, channel, row + 2, 0], width * group);
                }
                if row > 0 && source_rows[made] == source_row {
                    let (above, mut plane) =
                        output.plane_with_above(to(0), row - made, pixels(width));
                    if streams {
                        plane.stream_from(above);
                    } else {
                        plane.copy_from(above);
                    }
                    continue;
                }
                made = row;
                let Some(repeated) = &repeated else {
                    let source = input.plane(from(0), pixels(input.frame().shape[COLUMNS]));
                    output.plane(to(0), pixels(width)).gather_from(source, source_columns, left);
                    continue;
                };
                for &Repeated { first: [read, write], columns, times } in repeated {
                    if group == 1 {
                        // The input, seen with a stride of zero across each element's copies.
                        let (across, copies) =
                            (Line::along(COLUMNS, columns), Line::along(COLUMNS, times));
                        let source = input.plane(from(read), [across, copies.step(0)]);
                        output.plane(to(write), [across.step(times), copies]).copy_from(source);
                        continue;
                    }
                    let source = input.plane(from(read), pixels(columns));
                    let mut plane = output.plane(to(write), pixels(columns * times));
                    if times == 1 {
                        plane.copy_from(source);
                    } else if plane.can_repeat(&source) {
                        plane.repeat_from(source, times);
                    } else {
                        let indices = &source_columns[write..][..columns * times];
                        plane.gather_from(source, indices, left + read);
                    }
                }
            }
        }
    }
}

//! An operation on images, applied to each plane of a volume.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Origins, Resize, Stage};

use super::pool::Pool;

/// The axis of a volume that runs over its planes.
pub(super) const DEPTH: usize = 2;
/// The axis of a volume that runs over the pixels of a plane, row by row.
pub(super) const AREA: usize = 3;

/// The axis of an image that runs over its rows.
const IMAGE_ROWS: usize = 2;

/// A pool or a resize of each plane of some volumes.
///
/// Stages see a volume as an image whose rows are its planes: `[volumes, channels, depth, area]`.
/// A band is then a few planes, and a tile's columns are some whole rows of each plane.
#[derive(Clone, Debug)]
pub struct Planes {
    operation: ImageOperation,
    widths: PlaneWidths,
}

#[derive(Clone, Debug)]
enum ImageOperation {
    Pool(Pool),
    Resize(Box<Resize>),
}

/// The number of columns in a plane of a stage's input, and in one of its output.
#[derive(Clone, Copy, Debug)]
pub(super) struct PlaneWidths {
    pub(super) input: usize,
    pub(super) output: usize,
}

impl PlaneWidths {
    /// The part of an input plane's area that a part of an output plane's area needs.
    /// `rows_needed` gives the input rows that some output rows need.
    pub(super) fn area_needed(
        self,
        output_area: Range<usize>,
        rows_needed: impl FnOnce(Range<usize>) -> Range<usize>,
    ) -> Range<usize> {
        let output_rows = output_area.start / self.output..output_area.end.div_ceil(self.output);
        let input_rows = rows_needed(output_rows);
        input_rows.start * self.input..input_rows.end * self.input
    }
}

impl Planes {
    /// Pools planes whose size is `input`, as `[rows, columns]`, into planes of `output_width`
    /// columns.
    pub fn pool(pool: bandwise_ops::Pool, input: [usize; 2], output_width: usize) -> Self {
        let [_, input_width] = input;
        Self {
            operation: ImageOperation::Pool(Pool { pool, input, rank: 4 }),
            widths: PlaneWidths { input: input_width, output: output_width },
        }
    }

    /// Resizes each plane.
    pub fn resize(resize: Resize) -> Self {
        let [_, input_width] = resize.input_size();
        let [_, output_width] = resize.output_size();
        let widths = PlaneWidths { input: input_width, output: output_width };
        Self { operation: ImageOperation::Resize(Box::new(resize)), widths }
    }

    fn image_stage(&self) -> &dyn Stage {
        match &self.operation {
            ImageOperation::Pool(pool) => pool,
            ImageOperation::Resize(resize) => resize.as_ref(),
        }
    }
}

/// The shape of one plane of each of some volumes, as a batch of images.
fn image_shape(volumes: &[usize], width: usize) -> [usize; 4] {
    let batch = volumes[0];
    let channels = volumes[1];
    let rows = volumes[AREA] / width.max(1);
    [batch, channels, rows, width]
}

impl Stage for Planes {
    fn name(&self) -> &'static str {
        self.image_stage().name()
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis != AREA {
            return outputs;
        }
        self.widths.area_needed(outputs, |rows| self.image_stage().needs(input, IMAGE_ROWS, rows))
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        Some(if axis == AREA { self.widths.output } else { 1 })
    }

    fn load(&self, size: &[usize]) -> Load {
        self.image_stage().load(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let isa = call.isa();
        let input = call.any_input(0)?;
        let mut output = call.any_output()?;
        let input_shape = image_shape(input.shape(), self.widths.input);
        let output_shape = image_shape(output.shape(), self.widths.output);

        let first_input_row = call.input_start(0, AREA) / self.widths.input.max(1);
        let first_output_row = call.region()[AREA].start / self.widths.output;
        let origins = Origins::new([first_input_row, 0], [first_output_row, 0]);

        for plane in 0..output.shape()[DEPTH] {
            let source = input.clone().part(DEPTH, plane, &input_shape)?;
            let target = output.reborrow().part(DEPTH, plane, &output_shape)?;
            match &self.operation {
                ImageOperation::Pool(pool) => pool.compute_part(isa, source, target, origins)?,
                ImageOperation::Resize(resize) => {
                    resize.compute_any(isa, source, target, origins)?
                }
            }
        }
        Ok(())
    }
}

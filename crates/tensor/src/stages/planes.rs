//! An operation on images, applied to each plane of a volume.
//!
//! Stages see a volume as an image whose rows are its planes: `[volumes, channels, depth, area]`.
//! A band is then a few planes, and a tile's columns are some whole rows of each plane.

use bandwise_band::{Origins, Resize};

use super::*;

#[derive(Clone, Debug)]
enum Planar {
    Pool(Pool),
    Resize(Box<Resize>),
}

#[derive(Clone, Debug)]
pub struct Planes {
    planar: Planar,
    /// The columns in a plane of the input, and of the output.
    widths: [usize; 2],
}

impl Planes {
    /// A pool of planes of `[rows, columns]`, which leaves `width` columns.
    pub fn pool(pool: bandwise_ops::Pool, input: [usize; 2], width: usize) -> Self {
        Self { planar: Planar::Pool(Pool { pool, input, rank: 4 }), widths: [input[1], width] }
    }

    pub fn resize(resize: Resize) -> Self {
        let widths = [resize.input_size()[1], resize.output_size()[1]];
        Self { planar: Planar::Resize(resize.into()), widths }
    }

    fn inner(&self) -> &dyn Stage {
        match &self.planar {
            Planar::Pool(pool) => pool,
            Planar::Resize(resize) => &**resize,
        }
    }
}

/// The part of a plane's area that `outputs` need, given the rows that their rows need.
pub(super) fn area_needed(
    outputs: Range<usize>,
    [from, to]: [usize; 2],
    rows: impl FnOnce(Range<usize>) -> Range<usize>,
) -> Range<usize> {
    let rows = rows(outputs.start / to..outputs.end.div_ceil(to));
    rows.start * from..rows.end * from
}

impl Stage for Planes {
    fn name(&self) -> &'static str {
        self.inner().name()
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match axis {
            3 => area_needed(outputs, self.widths, |rows| self.inner().needs(0, 2, rows)),
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        Some(if axis == 3 { self.widths[1] } else { 1 })
    }

    fn load(&self, size: &[usize]) -> Load {
        self.inner().load(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let ([from, to], input, mut output) = (self.widths, call.any_input(0)?, call.any_output()?);
        let at = Origins::new(
            [call.input_start(0, 3) / from.max(1), 0],
            [call.region()[3].start / to, 0],
        );
        let image =
            |shape: &[usize], width: usize| [shape[0], shape[1], shape[3] / width.max(1), width];
        let [from, to] = [image(input.shape(), from), image(output.shape(), to)];
        (0..output.shape()[2]).try_for_each(|plane| {
            let (input, output) =
                (input.clone().part(2, plane, &from)?, output.reborrow().part(2, plane, &to)?);
            match &self.planar {
                Planar::Pool(Pool { pool, input: size, .. }) => Ok(pool
                    .region(*size, at.input, at.output)
                    .compute_any(call.isa(), input, output)?),
                Planar::Resize(resize) => resize.compute_any(call.isa(), input, output, at),
            }
        })
    }
}

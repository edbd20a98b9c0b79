//! An operation on images, applied to each plane of a volume.
//!
//! Stages see a volume as an image whose rows are its planes: `[volumes, channels, depth, area]`.
//! A band is then a few planes, and a tile's columns are some whole rows of each plane.

use bandwise_band::{Origins, Resize};
use bandwise_ops::with_number;
use bandwise_storage::{Element, with_element_type};
use bandwise_view::{View, ViewMut};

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

    fn for_each<T: Element>(
        &self,
        mut call: Call<'_>,
        compute: impl Fn(View<'_, T>, ViewMut<'_, T>, Origins) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let ([from, to], input, mut output) =
            (self.widths, call.input::<T>(0)?, call.output::<T>()?);
        let origins = Origins::new(
            [call.input_start(0, 3) / from.max(1), 0],
            [call.region()[3].start / to, 0],
        );
        let image =
            |shape: &[usize], width: usize| [shape[0], shape[1], shape[3] / width.max(1), width];
        let [from, to] = [image(input.shape(), from), image(output.shape(), to)];
        (0..output.shape()[2]).try_for_each(|plane| {
            let input = input.clone().select(2, plane)?.reshape(&from)?;
            compute(input, output.reborrow().select(2, plane)?.reshape(&to)?, origins)
        })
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

    fn compute(&self, call: Call<'_>) -> Result<(), Error> {
        let (isa, of) = (call.isa(), call.any_input(0)?.element_type());
        match &self.planar {
            Planar::Pool(Pool { pool, input: size, .. }) => with_number!(of, T => {
                self.for_each::<T>(call, |from, to, at| Ok(pool.region(*size, at.input, at.output).compute(isa, from, to)?))
            }),
            Planar::Resize(resize) => with_element_type!(of, T => {
                self.for_each::<T>(call, |from, to, at| resize.compute(isa, from, to, at))
            }),
        }
    }
}

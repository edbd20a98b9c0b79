//! Max and average pools.

use bandwise_view::{DynView, DynViewMut};

use super::*;

const STAGED_BYTES: usize = 64 << 10;

/// A pool of the last two of `rank` axes, which are `input` long.
#[derive(Clone, Debug)]
pub struct Pool {
    pub pool: bandwise_ops::Pool,
    pub input: [usize; 2],
    pub rank: usize,
}

impl Stage for Pool {
    fn name(&self) -> &'static str {
        self.pool.name()
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match (axis + 2).checked_sub(self.rank) {
            Some(side) => self.pool.windows()[side].input_range(outputs, self.input[side]),
            None => outputs,
        }
    }

    fn load(&self, size: &[usize]) -> Load {
        let [down, along] = self.pool.windows();
        let taps = down.size as f64 * along.stride as f64 + along.size as f64;
        Load::new().operations(taps).for_each(size)
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        let len = size.iter().fold(size_of::<f64>(), |len, &size| len.saturating_mul(size));
        if operands.channels_last || self.rank != 4 { 0 } else { len.min(STAGED_BYTES) }
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (sides, isa, input) = ([self.rank - 2, self.rank - 1], call.isa(), call.any_input(0)?);
        let (from, [top, left]) = (
            sides.map(|axis| call.input_start(0, axis)),
            sides.map(|axis| call.region()[axis].start),
        );
        let (mut output, scratch) = (call.any_output()?, call.scratch::<u8>());
        let of = output.element_type();
        let pool = |input: DynView<'_>, origin, output: DynViewMut<'_>| -> Result<(), Error> {
            let pool = self.pool.region(self.input, from, origin);
            Ok(pool.compute_any(isa, input, output)?)
        };
        let (is_last, pixels) =
            (|strides: &[isize]| strides[1] == 1, |channels| scratch.len() / of.size() / channels);
        let (&[images, channels @ (2..), rows, columns @ (1..)], input_strides) =
            (output.shape(), input.layout().strides())
        else {
            return pool(input, [top, left], output);
        };
        let pixels = pixels(channels);
        if pixels == 0 || !is_last(input_strides) || is_last(output.layout().strides()) {
            return pool(input, [top, left], output);
        }
        // Vectors run across channels, so the result is made channels-last and then transposed.
        let (height, width) = ((pixels / columns).max(1), columns.min(pixels));
        for (image, row) in
            (0..images).flat_map(|image| (0..rows).step_by(height).map(move |row| (image, row)))
        {
            for column in (0..columns).step_by(width) {
                let part =
                    [image..image + 1, 0..channels, row..row + height, column..column + width];
                let target = output.reborrow().crop(|axis, _| part[axis].clone());
                let mut staged = DynViewMut::dense(of, scratch, target.shape(), &[0, 2, 3, 1])?;
                let source = input
                    .clone()
                    .crop(|axis, len| if axis == 0 { part[0].clone() } else { 0..len });
                pool(source, [top + row, left + column], staged.reborrow())?;
                bandwise_ops::raw::convert(isa, staged.into_view(), target)?;
            }
        }
        Ok(())
    }
}

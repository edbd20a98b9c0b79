//! Max and average pools.

use bandwise_ops::with_number;

use super::*;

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

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let sides = [self.rank - 2, self.rank - 1];
        let from = sides.map(|axis| call.input_start(0, axis));
        let pool = self.pool.region(self.input, from, sides.map(|axis| call.region()[axis].start));
        let output = call.any_output()?;
        with_number!(output.element_type(), T => Ok(pool.compute::<T>(call.isa(), call.input(0)?, output.typed()?)?))
    }
}

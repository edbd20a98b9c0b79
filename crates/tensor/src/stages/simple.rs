//! A stage made of a closure, for operations that need of each axis a tile's own range or all.

use super::*;

#[derive(Debug)]
pub struct Simple<F> {
    name: &'static str,
    /// The load of each element, and of each region.
    each: Load,
    once: Load,
    /// A bit for each axis that inputs are given whole. Axes past these are never cut.
    read_whole: u64,
    uncut: u64,
    /// An axis, and the size of the groups on it that stay together.
    groups: (usize, usize),
    scratch: usize,
    compute: F,
}

fn has(axes: u64, axis: usize) -> bool {
    axis >= u64::BITS as usize || axes >> axis & 1 == 1
}

fn bit(axis: usize) -> u64 {
    1u64.unbounded_shl(axis.min(u64::BITS as usize) as u32)
}

impl<F: Fn(Call<'_>) -> Result<(), Error> + Send + Sync> Simple<F> {
    /// It does this many simple operations for each element of the output.
    pub fn new(name: &'static str, operations: f64, compute: F) -> Self {
        let (each, once) = (Load::new().operations(operations), Load::new());
        Self { name, each, once, read_whole: 0, uncut: 0, groups: (0, 1), scratch: 0, compute }
    }

    pub fn costing(self, per_element: Load, per_region: Load) -> Self {
        Self { each: per_element, once: per_region, ..self }
    }

    /// Any region needs all of this axis.
    pub fn reading_whole(self, axis: usize) -> Self {
        Self { read_whole: self.read_whole | bit(axis), ..self }
    }

    /// These axes are never cut.
    pub fn uncut(self, axes: Range<usize>) -> Self {
        let axes = bit(axes.end).wrapping_sub(1) & !bit(axes.start).wrapping_sub(1);
        Self { read_whole: self.read_whole | axes, uncut: self.uncut | axes, ..self }
    }

    pub fn grouped(self, axis: usize, size: usize) -> Self {
        Self { groups: (axis, size), ..self }
    }

    pub fn scratch(self, bytes: usize) -> Self {
        Self { scratch: bytes, ..self }
    }
}

impl<F: Fn(Call<'_>) -> Result<(), Error> + Send + Sync> Stage for Simple<F> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if has(self.read_whole, axis) { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (!has(self.uncut, axis)).then_some(if axis == self.groups.0 { self.groups.1 } else { 1 })
    }

    fn load(&self, size: &[usize]) -> Load {
        self.each.for_each(size) + self.once
    }

    fn scratch_bytes(&self, _: &[usize], _: Operands) -> usize {
        self.scratch
    }

    fn compute(&self, call: Call<'_>) -> Result<(), Error> {
        (self.compute)(call)
    }
}

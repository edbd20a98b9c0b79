//! What the planner needs to know of an operation.

use std::ops::Range;

use bandwise_band::Load;

/// An operation, described by the work in any tile of its output.
///
/// [`StageOperation`](crate::StageOperation), [`Matmul`](crate::Matmul) and [`Conv`](crate::Conv)
/// describe what Bandwise runs. Implement this trait to have a kernel of your own planned.
pub trait Operation {
    /// The name that an explanation prints.
    fn name(&self) -> &str;

    /// The shape of the output.
    fn shape(&self) -> &[usize];

    /// The number that every cut of `axis` must be a multiple of, or `None` if it cannot be cut.
    fn multiple(&self, axis: usize) -> Option<usize>;

    /// The work in the whole output. Every plan asks for it, so it should be quick to compute.
    fn load(&self) -> Load;

    /// The work in one tile, given as a range for each axis.
    fn tile_load(&self, tile: &[Range<usize>]) -> Load;

    /// The size of the input that a change of partition moves between cores, in bytes.
    fn input_bytes(&self) -> f64;

    /// What an explanation calls the indices of `axis`, such as "rows".
    fn axis_name(&self, axis: usize) -> String {
        format!("axis {axis}")
    }
}

//! The memory traffic of a kernel: the bytes that it reads and writes, its halos, the windows that
//! it assembles, and the runs of memory that it starts.
//!
//! A kernel counts only its own arithmetic and weights. All the rest follows from the layouts of
//! its operands, and from the range of each input that a tile needs.

use std::ops::Range;

use bandwise_band::Load;
use bandwise_view::{Layout, Shape};

use crate::counts::{LANES, float, product};

/// What the planner knows of an input or an output of a stage.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    /// Which of the stage's inputs it is. For the output this is 0.
    pub index: usize,
    /// The size of an element, in bytes.
    pub element_size: usize,
    /// The length of each axis.
    pub shape: &'a [usize],
    /// The stride of each axis, in elements. An axis that is broadcast has a stride of 0.
    pub strides: &'a [isize],
    /// Whether a tile first copies all that it reads of this input into a window of its own.
    pub is_assembled: bool,
}

impl<'a> Operand<'a> {
    /// An operand with this layout, which is read or written in place.
    #[inline]
    pub fn new(index: usize, element_size: usize, layout: &'a Layout) -> Self {
        let shape = layout.shape();
        let strides = layout.strides();
        Self { index, element_size, shape, strides, is_assembled: false }
    }

    /// The bytes in a region of this size. An axis that is broadcast counts once.
    #[inline]
    fn region_bytes(&self, size: &[usize]) -> f64 {
        let mut bytes = self.element_size;
        for (&len, &stride) in size.iter().zip(self.strides) {
            if stride != 0 {
                bytes = bytes.saturating_mul(len);
            }
        }
        float(bytes)
    }

    #[inline]
    fn total_bytes(&self) -> f64 {
        self.region_bytes(self.shape)
    }

    /// How many separate runs of memory a region of this size is: one for each index of the axes
    /// that lie outside its innermost cut. A region that is not cut at all counts as none.
    fn runs(&self, size: &[usize]) -> f64 {
        let stride = |axis: usize| self.strides[axis].unsigned_abs();
        let cut_axes = (0..size.len()).filter(|&axis| size[axis] < self.shape[axis]);
        let Some(innermost_cut_stride) = cut_axes.map(stride).min() else {
            return 0.0;
        };
        let outer_axes = (0..size.len()).filter(|&axis| stride(axis) > innermost_cut_stride);
        product(outer_axes.map(|axis| size[axis]))
    }

    /// Whether this operand is contiguous along its match of `axis` in an output of `output_rank`
    /// axes. Axes match from the last, as in broadcasting.
    fn is_contiguous_along(&self, axis: usize, output_rank: usize) -> bool {
        match (axis + self.shape.len()).checked_sub(output_rank) {
            Some(matching_axis) => self.strides[matching_axis] == 1,
            None => false,
        }
    }
}

/// What must be known of a kernel to price the tiles of its output.
pub(crate) trait KernelModel {
    /// The arithmetic and the weights in a region of the output with this size.
    fn region_load(&self, size: &[usize]) -> Load;

    /// How many indices along `axis` of `input` are needed for a tile of the output.
    fn needed_len(&self, input: &Operand<'_>, axis: usize, tile: &[Range<usize>]) -> usize;
}

/// The operands of a kernel, from which its traffic follows.
#[derive(Clone, Copy)]
pub(crate) struct Traffic<'a> {
    pub(crate) inputs: &'a [Operand<'a>],
    pub(crate) output: &'a Operand<'a>,
}

impl Traffic<'_> {
    /// The number that cuts of `axis` must be a multiple of, for a kernel that can start a region
    /// at any multiple of `granularity`.
    pub(crate) fn cut_multiple(&self, axis: usize, granularity: usize) -> usize {
        let granularity = granularity.max(1);
        let rank = self.output.shape.len();
        // Threads must not share a cache line of the output, nor cut the first input's vectors.
        let is_contiguous = self.output.is_contiguous_along(axis, rank)
            || self.inputs.first().is_some_and(|input| input.is_contiguous_along(axis, rank));
        if is_contiguous { LANES.next_multiple_of(granularity) } else { granularity }
    }

    /// The bytes of the first input, which is the one that a change of partition moves.
    pub(crate) fn first_input_bytes(&self) -> f64 {
        self.inputs.first().map_or(0.0, Operand::total_bytes)
    }

    /// The kernel's work and the traffic for the whole output.
    #[inline]
    pub(crate) fn whole_load(&self, kernel: &impl KernelModel) -> Load {
        let mut load = kernel.region_load(self.output.shape);
        let mut read_bytes = 0.0;
        for input in self.inputs {
            let bytes = input.total_bytes();
            read_bytes += bytes;
            if input.is_assembled {
                load.assembled_bytes += bytes;
            }
        }
        load.bytes += self.output.total_bytes() + read_bytes;
        load
    }

    /// The kernel's work and the traffic for one tile of the output.
    pub(crate) fn tile_load(&self, kernel: &impl KernelModel, tile: &[Range<usize>]) -> Load {
        let mut size = Shape::from_slice(self.output.shape);
        for (len, range) in size.iter_mut().zip(tile) {
            *len = range.len();
        }
        let mut load = kernel.region_load(&size);

        let written_bytes = self.output.region_bytes(&size);
        load.bytes += written_bytes;
        load.runs += self.output.runs(&size);

        let tile_fraction = written_bytes / self.output.total_bytes().max(1.0);
        // A tile may need a whole axis, as a gather's does, and yet read only what it works on.
        let most_elements_read =
            load.multiply_adds + load.operations + product(size.iter().copied());

        for input in self.inputs {
            let mut window = Shape::from_slice(input.shape);
            for (axis, len) in window.iter_mut().enumerate() {
                *len = kernel.needed_len(input, axis, tile);
            }
            let most_bytes_read = most_elements_read * float(input.element_size);
            let read_bytes = input.region_bytes(&window).min(most_bytes_read);
            load.bytes += read_bytes;

            // What a tile reads beyond its own fraction of the input was written by another core.
            load.halo_bytes += (read_bytes - tile_fraction * input.total_bytes()).max(0.0);
            if input.is_assembled {
                load.assembled_bytes += read_bytes;
            }
            if input.index == 0 {
                load.runs = load.runs.max(input.runs(&window));
            }
        }
        load
    }
}

//! A convolution as an operation that can be planned by itself: its kernel's load, plus the traffic
//! that a stage with the same operands would pay.

use std::ops::Range;

use bandwise_band::Load;
use bandwise_view::Window;

use super::Conv;
use super::kernel::ConvKernel;
use crate::axes::{CHANNELS, COLUMNS, IMAGES, ROWS, channels_last_strides, row_major_strides};
use crate::counts::LANES;
use crate::operation::Operation;
use crate::traffic::{KernelModel, Operand, Traffic};

impl Conv {
    /// Calls `query` with the traffic of the convolution's input and output.
    fn with_traffic<T>(&self, query: impl FnOnce(Traffic<'_>) -> T) -> T {
        let strides = if self.is_channels_last { channels_last_strides } else { row_major_strides };
        let input = Operand {
            // The images are the first input, and the only one whose traffic is counted here.
            index: 0,
            element_size: size_of::<f32>(),
            shape: &self.input,
            strides: &strides(self.input),
            is_assembled: !self.is_channels_last,
        };
        let output = Operand {
            // The index tells inputs apart. For an output it is always 0.
            index: 0,
            element_size: size_of::<f32>(),
            shape: &self.output,
            strides: &strides(self.output),
            is_assembled: false,
        };
        query(Traffic { inputs: &[input], output: &output })
    }

    /// The side of the squares of outputs that the kernel computes together.
    fn tile_side(&self) -> usize {
        match self.chosen_kernel() {
            ConvKernel::Winograd(winograd) => winograd.tile_side.max(1),
            _ => 1,
        }
    }

    fn channel_granularity(&self) -> usize {
        if let Some(multiple) = self.channel_multiple {
            multiple
        } else if self.groups == 1 || self.outputs_per_group() == 1 {
            LANES
        } else {
            self.outputs_per_group()
        }
    }

    /// The inputs that `outputs` need, along an axis of `input_len` over which `window` slides.
    fn input_range(&self, window: Window, outputs: Range<usize>, input_len: usize) -> Range<usize> {
        if outputs.is_empty() {
            return 0..0;
        }
        if self.is_transposed {
            return transposed_input_range(window, outputs, input_len);
        }
        // Winograd's method reads whole tiles, even where it computes only a part of one.
        let side = self.tile_side();
        let start = outputs.start / side * side;
        let end = outputs.end.div_ceil(side).saturating_mul(side);
        window.input_range(start..end, input_len)
    }
}

/// The inputs whose windows overlap `outputs`, which must not be empty. In a transposed layer the
/// window of input `i` starts at output `i × stride − padding`.
fn transposed_input_range(window: Window, outputs: Range<usize>, input_len: usize) -> Range<usize> {
    let stride = window.stride.max(1);
    let first_output = outputs.start.saturating_add(window.pad_before);
    let last_output = (outputs.end - 1).saturating_add(window.pad_before);

    let earliest_window_start = first_output.saturating_sub(window.extent().saturating_sub(1));
    let end = (last_output / stride).saturating_add(1).min(input_len);
    earliest_window_start.div_ceil(stride).min(end)..end
}

impl KernelModel for Conv {
    fn region_load(&self, size: &[usize]) -> Load {
        self.kernel_load([size[IMAGES], size[CHANNELS], size[ROWS], size[COLUMNS]])
    }

    fn needed_len(&self, input: &Operand<'_>, axis: usize, tile: &[Range<usize>]) -> usize {
        let outputs = tile[axis].clone();
        let input_len = input.shape[axis];
        match axis {
            IMAGES => outputs.len(),
            // Any output channel is given all the input's channels, even in a grouped layer.
            CHANNELS => input_len,
            ROWS => self.input_range(self.row_window, outputs, input_len).len(),
            COLUMNS => self.input_range(self.column_window, outputs, input_len).len(),
            _ => unreachable!("a batch of images has no axis {axis}"),
        }
    }
}

impl Operation for Conv {
    fn name(&self) -> &str {
        if self.is_transposed { "conv_transpose2d" } else { "conv2d" }
    }

    fn shape(&self) -> &[usize] {
        &self.output
    }

    fn multiple(&self, axis: usize) -> Option<usize> {
        let granularity = match axis {
            IMAGES => 1,
            CHANNELS => self.channel_granularity(),
            ROWS | COLUMNS => self.tile_side(),
            _ => return None,
        };
        Some(self.with_traffic(|traffic| traffic.cut_multiple(axis, granularity)))
    }

    fn load(&self) -> Load {
        self.with_traffic(|traffic| traffic.whole_load(self))
    }

    fn tile_load(&self, tile: &[Range<usize>]) -> Load {
        // A tile without exactly one range for each axis is priced as the whole output.
        if tile.len() != self.output.len() {
            return self.load();
        }
        self.with_traffic(|traffic| traffic.tile_load(self, tile))
    }

    fn input_bytes(&self) -> f64 {
        self.with_traffic(|traffic| traffic.first_input_bytes())
    }

    fn axis_name(&self, axis: usize) -> String {
        let name = match axis {
            IMAGES => "images",
            CHANNELS => "output channels",
            ROWS => "rows",
            _ => "columns",
        };
        name.to_owned()
    }
}

//! The work of a convolution.

use std::ops::Range;

use bandwise_band::Halo;
use bandwise_view::Window;

use crate::matmul::setters;
use crate::operation::{LANES, TILE_ROWS, padded, product};
use crate::{Load, Operation};

const ELEMENT_SIZE: f64 = size_of::<f32>() as f64;

/// A 2-D convolution of `f32` images with packed weights. Its NCHW output is split by images,
/// output channels or rows; and by columns if its rows are long.
///
/// Bands of rows pay for halos and each read all the weights; bands of channels each read all the
/// input. So large images split by rows, and deep layers with few pixels by channels.
#[derive(Clone, Debug)]
pub struct Conv {
    input: [usize; 4],
    output: [usize; 4],
    windows: [Window; 2],
    groups: usize,
    transposed: bool,
    activation: bool,
    winograd_tile: usize,
    channel_multiple: Option<usize>,
}

impl Conv {
    /// A convolution between these NCHW shapes, with a window for rows and one for columns.
    pub fn new(input: [usize; 4], output: [usize; 4], windows: [Window; 2]) -> Self {
        Self {
            input,
            output,
            windows,
            groups: 1,
            transposed: false,
            activation: false,
            winograd_tile: 1,
            channel_multiple: None,
        }
    }

    setters! {
        /// Sets the number of groups.
        groups(groups: usize) => groups: groups.max(1);
        /// Says whether the convolution is transposed, so that the windows slide over the output.
        transposed(transposed: bool) => transposed: transposed;
        /// Says whether a transcendental activation follows.
        activation(activation: bool) => activation: activation;
        /// Says that Winograd's method computes tiles of `side` by `side` outputs. Cuts then fall
        /// between tiles. A side of 1 is the direct method.
        winograd_tile(side: usize) => winograd_tile: side.max(1);
        /// Cuts output channels only at multiples of this. The default is whole groups, or 16 when
        /// there is one group or one channel in each.
        channel_multiple(multiple: usize) => channel_multiple: Some(multiple);
    }

    /// The work in `[images, channels, rows, columns]` of output, which read `pixels` per image.
    fn block_load(&self, block: [usize; 4], pixels: f64) -> Load {
        let [images, channels, rows, columns] = block;
        let depth = self.input[1] as f64 / self.groups as f64;
        let side = self.winograd_tile;
        let positions = if self.transposed {
            product([rows, columns]) / product(self.windows.map(|window| window.stride.max(1)))
        } else {
            padded(rows.div_ceil(side).saturating_mul(columns.div_ceil(side)), TILE_ROWS)
        };
        let taps = |it: Window| it.size.saturating_add((side - 1).saturating_mul(it.stride));
        let weights = product(self.windows.map(taps)) * depth * padded(channels, LANES);
        let outputs = product([channels, rows, columns]);
        let inputs = pixels * self.channels_read(channels);
        let transformed = if side > 1 { (inputs + outputs) * TRANSFORM_OPERATIONS } else { 0.0 };
        let each = Load::new()
            .multiply_adds(positions * weights)
            .operations(transformed)
            .bytes((inputs + weights + outputs) * ELEMENT_SIZE)
            .activations(if self.activation { outputs } else { 0.0 });
        each * images as f64
    }

    /// The input channels behind this many output channels.
    fn channels_read(&self, channels: usize) -> f64 {
        let share = channels as f64 / self.output[1].max(1) as f64;
        self.input[1] as f64 * share.max(1.0 / self.groups as f64)
    }

    /// A tile's core along one axis of the image, all that it reads there, and whether its windows
    /// cover more than the core.
    fn reach(&self, axis: usize, outputs: &Range<usize>) -> (usize, usize, bool) {
        let (window, input_len) = (self.windows[axis - 2], self.input[axis]);
        if !self.transposed
            && let Ok(halo) = Halo::new(window, outputs.clone(), input_len)
        {
            return (halo.core.len(), halo.rows().len(), !halo.is_core_only());
        }
        let stride = window.stride.max(1);
        let core = outputs.len().div_ceil(stride).min(input_len);
        let read = core.saturating_add(window.extent().saturating_sub(1) / stride).min(input_len);
        (core, read, read > core)
    }
}

/// Cutting columns shortens every run, so it is kept for images at least this wide.
const WIDE: usize = 512;

/// Roughly the adds and multiplies that Winograd's transforms spend on an input or output element.
const TRANSFORM_OPERATIONS: f64 = 8.0;

impl Operation for Conv {
    fn name(&self) -> &str {
        if self.transposed { "conv_transpose2d" } else { "conv2d" }
    }

    fn shape(&self) -> &[usize] {
        &self.output
    }

    fn multiple(&self, axis: usize) -> Option<usize> {
        let per_group = self.output[1] / self.groups;
        let channels = if self.groups == 1 || per_group == 1 { LANES } else { per_group };
        let channels = self.channel_multiple.unwrap_or(channels);
        let side = self.winograd_tile;
        let columns = (self.output[3] >= WIDE).then(|| side.saturating_mul(LANES));
        [Some(1), Some(channels), Some(side), columns].get(axis).copied().flatten()
    }

    fn load(&self) -> Load {
        let pixels = product([self.input[2], self.input[3]]);
        let is_padded = self.windows.iter().any(|w| w.pad_before > 0 || w.pad_after > 0);
        let assembled = if is_padded && !self.transposed { self.input_bytes() } else { 0.0 };
        self.block_load(self.output, pixels).assembled_bytes(assembled)
    }

    fn tile_load(&self, tile: &[Range<usize>]) -> Load {
        let [images, channels, rows, columns] = tile else { return self.load() };
        let (core_rows, read_rows, assembles_rows) = self.reach(2, rows);
        let (core_columns, read_columns, assembles_columns) = self.reach(3, columns);
        let (read, core) = (product([read_rows, read_columns]), product([core_rows, core_columns]));
        let pixel_bytes = images.len() as f64 * self.channels_read(channels.len()) * ELEMENT_SIZE;
        let assembled = if assembles_rows || assembles_columns { read } else { 0.0 };
        // In channels-last memory, a cut of the channels breaks every pixel.
        let runs_in_row = if channels.len() < self.output[1] { columns.len() } else { 1 };
        self.block_load([images, channels, rows, columns].map(Range::len), read)
            .halo_bytes((read - core) * pixel_bytes)
            .assembled_bytes(assembled * pixel_bytes)
            .runs(product([images.len(), rows.len(), runs_in_row]))
    }

    fn input_bytes(&self) -> f64 {
        product(self.input) * ELEMENT_SIZE
    }

    fn axis_name(&self, axis: usize) -> String {
        ["images", "output channels", "rows", "columns"][axis.min(3)].into()
    }
}

//! The arithmetic and the weights of each convolution kernel.
//!
//! Arithmetic is counted as the number of multiply-adds that a core at its peak would do in the
//! same time. So it includes idle lanes, transforms, and stalls for loads and stores.

use bandwise_band::Load;

use super::Conv;
use crate::axes::CHANNELS;
use crate::counts::{LANES, float, product, round_up};

/// Fewer pixels than this cannot hide the latency of a multiply-add, and take as long as this many.
const MIN_PIXELS: f64 = 5.0;

/// Setting up and storing one output costs this many multiply-adds.
const OUTPUT_COST: f64 = 6.0;

/// A depthwise multiply-add costs this many ordinary ones, since it loads a whole vector of inputs
/// where those load one number.
const DEPTHWISE_COST: f64 = 1.6;

/// Fewer Winograd tiles than this leave the microkernel partly idle, and take as long as this many.
const MIN_WINOGRAD_TILES: usize = 4;

/// Setting up and storing one vector of Winograd's products costs this many vector multiply-adds.
const WINOGRAD_OUTPUT_COST: f64 = 4.0;

/// The vector operations in one Winograd transform: of a tile's inputs, of its outputs or of a
/// 3×3 kernel.
const TRANSFORM_OPERATIONS: f64 = 150.0;

/// A transform takes this much longer than its operations alone, because of its loads and stores.
const TRANSFORM_SLOWDOWN: f64 = 1.3;

/// Where two cores write different channels of a pixel, the prefetcher of each runs on into the
/// other's cache lines. That costs as much as a halo of this many bytes for each pixel.
const SHARED_PIXEL_BYTES: f64 = 2048.0;

/// The kernel that computes a convolution. Most differ in what the lanes of a vector hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvKernel {
    /// Vectors run across the output channels of one group.
    Direct,
    /// Vectors run across channels, each of which is a group of its own.
    Depthwise,
    /// Vectors run across small groups, whose inputs are repeated for each of their outputs.
    AcrossGroups,
    /// Vectors run across the few outputs of a transposed layer, in all the phases of its stride.
    AcrossPhases,
    /// Vectors run across the pixels of a row, in a depthwise layer with few channels.
    AcrossPixels,
    /// Winograd's method, with vectors across the output channels.
    Winograd(Winograd),
}

/// How Winograd's method computes a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Winograd {
    /// The rows and the columns of outputs in a tile.
    pub tile_side: usize,
    /// The number of 3×3 convolutions that the layer is the sum of. It is 1 for a 3×3 layer with a
    /// stride of 1, and more for a larger window or stride.
    pub phases: usize,
    /// The multiplications in one tile for each pair of an input and an output channel, over all
    /// phases. It is 36 for a 4×4 tile of a 3×3 layer.
    pub products: usize,
    /// If the weights are transformed again for each batch of tiles, the number of tiles in a
    /// batch. It is `None` if the transformed weights are kept.
    pub batch_tiles: Option<usize>,
}

/// The size of a region of one output image.
#[derive(Clone, Copy)]
struct Region {
    channels: usize,
    rows: usize,
    columns: usize,
}

impl Conv {
    /// The kernel's work in a region of the output with this NCHW `size`: its multiply-adds, its
    /// activations, the bytes of weights that it reads, and any contention for its pixels.
    ///
    /// The multiply-adds stand for all the time that the kernel takes with its operands in cache,
    /// so they include idle lanes and transforms. The traffic of the input and the output is left
    /// out, as in [`Stage::load`](bandwise_band::Stage::load).
    pub fn kernel_load(&self, size: [usize; 4]) -> Load {
        let [images, channels, rows, columns] = size;
        let multiply_adds_per_image = self.multiply_adds(Region { channels, rows, columns });
        let mut load = Load::new()
            .multiply_adds(multiply_adds_per_image * float(images))
            .weight_bytes(self.weight_bytes(channels));
        if self.has_activation {
            load.activations = product(size);
        }
        if self.contends_for_pixels(channels) {
            load.halo_bytes = product([images, rows, columns]) * SHARED_PIXEL_BYTES;
        }
        load
    }

    /// Whether a region of this many channels waits for the cores that write the other channels.
    /// Winograd's kernel does not, since it fetches its outputs while it multiplies.
    fn contends_for_pixels(&self, channels: usize) -> bool {
        let is_winograd = matches!(self.chosen_kernel(), ConvKernel::Winograd(_));
        self.is_channels_last && channels < self.output[CHANNELS] && !is_winograd
    }

    /// The bytes of weights that a region with this many output channels reads.
    fn weight_bytes(&self, channels: usize) -> f64 {
        let weights_per_channel_pair = match self.chosen_kernel() {
            ConvKernel::Winograd(Winograd { products, batch_tiles: None, .. }) => float(products),
            _ => self.window_taps(),
        };
        let weights_per_lane = weights_per_channel_pair * float(self.inputs_per_group());
        weights_per_lane * float(size_of::<f32>()) * self.occupied_lanes(channels)
    }

    /// The cost of a region of one image.
    fn multiply_adds(&self, region: Region) -> f64 {
        let taps = self.taps_per_output();
        let inputs = float(self.inputs_per_group());
        let kernel = self.chosen_kernel();

        // The cost of the sum that gives one output. Beside its products, a direct kernel pays for
        // finding each tap's pixel, and the kernels across pixels and across groups pay for
        // rearranging their data.
        let cost_of_sum = match kernel {
            ConvKernel::Winograd(winograd) => return self.winograd_multiply_adds(winograd, region),
            ConvKernel::Direct | ConvKernel::AcrossPhases => taps * (inputs + 1.0),
            ConvKernel::Depthwise => taps * DEPTHWISE_COST,
            ConvKernel::AcrossPixels => (taps + 2.0 * OUTPUT_COST) * DEPTHWISE_COST,
            ConvKernel::AcrossGroups => (taps * DEPTHWISE_COST + OUTPUT_COST) * inputs,
        };

        let (pixels, lanes) = if kernel == ConvKernel::AcrossPhases {
            // This kernel's pixel is a block of outputs, one for each phase of the stride.
            let blocks = blocks_touched(region.rows, self.row_window.stride)
                * blocks_touched(region.columns, self.column_window.stride);
            let block_outputs = self.stride_phases().saturating_mul(self.outputs_per_group());
            (blocks, round_up(block_outputs, LANES))
        } else {
            (product([region.rows, region.columns]), self.occupied_lanes(region.channels))
        };
        pixels.max(MIN_PIXELS) * lanes * (cost_of_sum + OUTPUT_COST)
    }

    /// The cost of a region of one image under Winograd's method. It is first counted in vector
    /// operations: those of the products, and those of the three kinds of transform.
    fn winograd_multiply_adds(&self, winograd: Winograd, region: Region) -> f64 {
        let side = winograd.tile_side.max(1);
        let tiles = region.rows.div_ceil(side).saturating_mul(region.columns.div_ceil(side));
        let phases = float(winograd.phases);
        let input_vectors = float(self.inputs_per_group().div_ceil(LANES));
        let output_vectors = float(region.channels.div_ceil(LANES));
        let weight_vectors = float(self.inputs_per_group()) * output_vectors;

        let product_operations = float(tiles.max(MIN_WINOGRAD_TILES))
            * float(winograd.products)
            * (weight_vectors + WINOGRAD_OUTPUT_COST * output_vectors);

        let mut transforms = float(tiles) * (phases * input_vectors + output_vectors);
        if let Some(batch_tiles) = winograd.batch_tiles {
            let batches = tiles.div_ceil(batch_tiles.max(1));
            transforms += float(batches) * phases * weight_vectors;
        }
        let transform_operations = TRANSFORM_SLOWDOWN * TRANSFORM_OPERATIONS * transforms;
        (product_operations + transform_operations) * float(LANES)
    }

    /// The vector lanes that this many output channels occupy, counting idle ones.
    fn occupied_lanes(&self, channels: usize) -> f64 {
        match self.chosen_kernel() {
            // Other phases or pixels fill the rest of each vector.
            ConvKernel::AcrossPhases | ConvKernel::AcrossPixels => float(channels),
            // Each group is padded to whole vectors.
            ConvKernel::Direct if self.groups > 1 => {
                let group_size = self.outputs_per_group().max(1);
                float(channels.div_ceil(group_size)) * round_up(group_size, LANES)
            }
            _ => round_up(channels, LANES),
        }
    }

    fn window_taps(&self) -> f64 {
        product([self.row_window.size, self.column_window.size])
    }

    /// The mean number of taps that are multiplied for one output.
    fn taps_per_output(&self) -> f64 {
        self.window_taps() / float(self.stride_phases()) * self.tap_fraction
    }

    /// The number of phases among which a transposed layer's taps are shared out. Each output
    /// belongs to one phase. An ordinary layer has a single one.
    fn stride_phases(&self) -> usize {
        if self.is_transposed {
            self.row_window.stride.saturating_mul(self.column_window.stride).max(1)
        } else {
            1
        }
    }
}

/// How many blocks of `stride` outputs a range of `len` outputs touches, on average over where it
/// starts.
fn blocks_touched(len: usize, stride: usize) -> f64 {
    let stride = stride.max(1);
    float(len.saturating_add(stride - 1)) / float(stride)
}

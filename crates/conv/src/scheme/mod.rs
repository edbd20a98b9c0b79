//! Whether and how Winograd's method computes a layer.
//!
//! All here follows from the layer and the size of its image alone, since it decides the rounding.

mod phases;

use bandwise_simd::LANES;

pub(crate) use self::phases::{Phases, PositionGroup};
use crate::geometry::Geometry;
use crate::layout::{FilterLayout, VectorAxis};

/// The side of an output tile.
pub(crate) const TILE: usize = 4;
/// The side of an input tile, and of a transformed one.
pub(crate) const SIDE: usize = 6;
/// The values in a transformed tile or kernel, for one channel. Each is called a *position*.
pub(crate) const POSITIONS: usize = SIDE * SIDE;

/// How Winograd's method computes a layer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scheme {
    pub(crate) phases: Phases,
    /// The layer's input channels.
    pub(crate) inputs: usize,
    /// The layer's output channels.
    outputs: usize,
    /// The tiles of the whole output.
    tiles: usize,
}

impl Scheme {
    /// The scheme for a filter and an output of `[rows, columns]`, if the method applies and takes
    /// clearly fewer vector operations than direct convolution.
    pub(crate) fn if_it_pays(layout: &FilterLayout, output: [usize; 2]) -> Option<Self> {
        /// The method must take less than this share of the direct method's operations.
        const MAX_SHARE: f64 = 0.8;

        let [size, width] = layout.kernel;
        let stride = layout.geometry.stride[0];
        let is_plain = size == width && layout.geometry == Geometry::new().stride([stride; 2]);
        let has_phases = matches!((size, stride), (3..=9, 1) | (3..=7, 2));
        // Suspect tiles go to the direct kernel, which reads panels of outputs.
        let has_panels = layout.vector_axis == VectorAxis::Outputs;
        if !is_plain || !has_phases || !has_panels {
            return None;
        }

        let [rows, columns] = output;
        let scheme = Self {
            phases: Phases { size, stride },
            inputs: layout.inputs,
            outputs: layout.outputs,
            tiles: rows.div_ceil(TILE).saturating_mul(columns.div_ceil(TILE)),
        };
        let direct = rows as f64 * columns as f64 * layout.taps() as f64 * scheme.vector_kernels();
        let saves_work = scheme.vector_operations() < MAX_SHARE * direct;
        let is_deep_enough = layout.inputs * scheme.phases.count() >= 8;
        // Nine phases of more channels would take tens of megabytes of scratch.
        let fits_scratch = size < 7 || layout.inputs <= 256;
        (saves_work && is_deep_enough && fits_scratch).then_some(scheme)
    }

    /// The filter's kernels, where those of 16 output channels count as one.
    fn vector_kernels(self) -> f64 {
        self.inputs as f64 * self.outputs.div_ceil(LANES) as f64
    }

    /// The vector operations of the whole layer.
    fn vector_operations(self) -> f64 {
        /// The vector operations of one transform, of a tile or of a kernel.
        const TRANSFORM: f64 = 150.0;

        let input_blocks = self.inputs.div_ceil(LANES) as f64;
        let panels = self.outputs.div_ceil(LANES) as f64;
        let phases = self.phases.count() as f64;
        let kernels = self.vector_kernels();

        let tile_products = self.phases.products() as f64 * kernels;
        let tile_transforms = TRANSFORM * (phases * input_blocks + panels);
        let weight_transforms =
            if self.caches_weights() { 0.0 } else { TRANSFORM * phases * kernels };
        self.tiles as f64 * (tile_products + tile_transforms) + weight_transforms
    }

    /// The number of 3×3 kernels, over all phases.
    fn kernels(self) -> usize {
        self.inputs * self.outputs * self.phases.count()
    }

    /// Whether the transformed weights are kept, or else made again for each batch of tiles.
    pub(crate) fn caches_weights(self) -> bool {
        let kernels = self.kernels();
        kernels <= 64 * 64 || (kernels <= 128 * 128 && self.tiles >= 128)
    }

    /// The elements of one panel of transformed weights.
    pub(crate) fn transformed_panel_len(self) -> usize {
        POSITIONS * self.phases.count() * self.inputs * LANES
    }

    /// The most tiles in a batch: as few as keep the weights' traffic small beside the arithmetic.
    pub(crate) fn max_batch_tiles(self) -> usize {
        if !self.caches_weights() {
            (8192 / self.inputs / self.phases.count()).clamp(30, 64)
        } else if self.kernels() <= 2048 && self.outputs <= 48 {
            8
        } else if self.kernels() <= 4096 {
            12
        } else {
            24
        }
    }

    /// No transform or sum can overflow on inputs under this magnitude, given that of the weights.
    /// It is zero if the weights' own transform can.
    pub(crate) fn overflow_limit(self, largest_weight: f32) -> f32 {
        /// Covers how far each transform magnifies its operand, and how far a value can lie above
        /// its magnitude. All three together magnify a product less than 2¹³ times.
        const HEADROOM: f32 = 65536.0;

        let largest_safe = f32::MAX / HEADROOM;
        if largest_weight >= largest_safe {
            return 0.0;
        }
        let products = (self.inputs * self.phases.count()) as f32;
        largest_safe / (products * largest_weight).max(1.0)
    }
}

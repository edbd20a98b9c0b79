//! What follows from a layer and its image size alone. That includes whatever decides the rounding.

use bandwise_simd::LANES;

use super::TILE;
use super::phases::Phases;
use crate::filter::{Filter, Geometry, Lanes};

/// The vector operations of one transform, of a tile or of a kernel.
const TRANSFORM: f64 = 150.0;

/// How Winograd's method computes a layer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scheme {
    pub(super) phases: Phases,
    pub(super) inputs: usize,
    outputs: usize,
    tiles: usize,
}

fn tile_count([rows, columns]: [usize; 2]) -> usize {
    rows.div_ceil(TILE).saturating_mul(columns.div_ceil(TILE))
}

impl Scheme {
    /// `None` unless it takes clearly fewer vector operations than direct convolution.
    pub(crate) fn if_it_pays(filter: &Filter, output: [usize; 2]) -> Option<Self> {
        let ([size, width], geometry) = (filter.kernel(), filter.geometry());
        let stride = geometry.stride[0];
        let is_plain = size == width && geometry == Geometry::new().stride([stride; 2]);
        // Suspect tiles go to the direct kernel, which reads panels of outputs.
        let has_panels = filter.lanes == Lanes::Outputs;
        if !is_plain || !has_panels || !matches!((size, stride), (3..=9, 1) | (3..=7, 2)) {
            return None;
        }
        let (inputs, outputs) = (filter.input_channels(), filter.output_channels());
        let phases = Phases { size, stride };
        let scheme = Self { phases, inputs, outputs, tiles: tile_count(output) };

        let [blocks, panels] = [inputs, outputs].map(|n| n.div_ceil(LANES) as f64);
        let (kernels, count) = (inputs as f64 * panels, phases.count() as f64);
        let per_tile = phases.products() as f64 * kernels + TRANSFORM * (count * blocks + panels);
        let weights = if scheme.caches_weights() { 0.0 } else { TRANSFORM * count * kernels };
        let direct = output[0] as f64 * output[1] as f64 * filter.taps() as f64 * kernels;
        let pays = scheme.tiles as f64 * per_tile + weights < 0.8 * direct;
        // Nine phases of more channels would take tens of megabytes of scratch.
        (pays && inputs * phases.count() >= 8 && (size < 7 || inputs <= 256)).then_some(scheme)
    }

    /// The 3×3 kernels of all phases.
    fn kernels(self) -> usize {
        self.inputs * self.outputs * self.phases.count()
    }

    pub(crate) fn caches_weights(self) -> bool {
        self.kernels() <= 64 * 64 || self.kernels() <= 128 * 128 && self.tiles >= 128
    }

    /// The tiles of one batch: as few as keep the weights' traffic small beside the arithmetic.
    pub(super) fn most_tiles(self) -> usize {
        if !self.caches_weights() {
            return (8192 / self.inputs / self.phases.count()).clamp(30, 64);
        }
        match (self.kernels(), self.outputs) {
            (..=2048, ..=48) => 8,
            (..=4096, _) => 12,
            _ => 24,
        }
    }

    /// No transform or sum can overflow on inputs under this magnitude, given that of the weights.
    /// It is zero if the weights' own transform can.
    pub(super) fn overflow_limit(self, largest_weight: f32) -> f32 {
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

    /// The numbers that are read for each pair of channels.
    pub(crate) fn stored_taps(self) -> usize {
        if self.caches_weights() { self.phases.products() } else { self.phases.size.pow(2) }
    }

    /// The lanes of vector operations in a region, counting those that loads and stores hold up.
    pub(crate) fn cost(self, [channels, rows, columns]: [usize; 3]) -> f64 {
        let (tiles, count) = (tile_count([rows, columns]), self.phases.count() as f64);
        let [blocks, panels] = [self.inputs, channels].map(|n| n.div_ceil(LANES) as f64);
        let kernels = self.inputs as f64 * panels;
        let batches = if self.caches_weights() { 0 } else { tiles.div_ceil(self.most_tiles()) };
        let products =
            tiles.max(4) as f64 * self.phases.products() as f64 * (kernels + 4.0 * panels);
        let transforms =
            tiles as f64 * (count * blocks + panels) + batches as f64 * count * kernels;
        (products + 1.3 * TRANSFORM * transforms) * LANES as f64
    }
}

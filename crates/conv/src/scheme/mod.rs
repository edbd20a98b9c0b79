//! Whether and how Winograd's method computes a layer.
//!
//! These choices decide the rounding, so they depend only on the layer and the size of its image.

mod line;
mod phases;

use bandwise_simd::LANES;

pub(crate) use self::line::{LineScheme, MAX_LINE_TILES};
pub(crate) use self::phases::{Phases, PositionGroup};
use crate::geometry::{Geometry, VERTICAL};
use crate::layout::{FilterLayout, MAX_PIXEL_OUTPUTS, VectorAxis};

/// The side of an output tile.
pub(crate) const TILE: usize = 4;
/// The side of an input tile, and of a transformed one.
pub(crate) const SIDE: usize = 6;
/// The values in a transformed tile or kernel, for one channel. Each is called a *position*.
pub(crate) const POSITIONS: usize = SIDE * SIDE;

/// The form of Winograd's method that computes a layer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AnyScheme {
    /// Tiles of 4×4 outputs, for a square kernel.
    Square(Scheme),
    /// Tiles of four outputs, for a 1-D layer.
    Line(LineScheme),
}

impl AnyScheme {
    /// The scheme for a filter and an image, if one applies and pays. The sizes are
    /// `[rows, columns]`.
    pub(crate) fn if_it_pays(
        layout: &FilterLayout,
        input: [usize; 2],
        output: [usize; 2],
    ) -> Option<Self> {
        /// The most inputs whose planes fit the scratch of the kernel across pixels.
        const MAX_PIXEL_INPUTS: usize = 256;

        // Vectors across pixels are faster than tiles that leave most lanes idle.
        if layout.outputs <= MAX_PIXEL_OUTPUTS && layout.inputs <= MAX_PIXEL_INPUTS {
            return None;
        }
        match Scheme::if_it_pays(layout, output) {
            Some(scheme) => Some(Self::Square(scheme)),
            None => LineScheme::if_it_pays(layout, input, output).map(Self::Line),
        }
    }

    /// The `[rows, columns]` of the smallest block of outputs that holds only whole tiles.
    #[inline]
    pub(crate) fn whole_tiles(self) -> [usize; 2] {
        match self {
            Self::Square(_) => [TILE; 2],
            Self::Line(scheme) => [1, scheme.span()],
        }
    }
}

/// How Winograd's method computes a layer with a square kernel.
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
        /// The fewest input channels, over all phases, whose products repay the transforms.
        const MIN_DEPTH: usize = 8;
        /// A kernel of this side or more has nine phases.
        const NINE_PHASE_SIZE: usize = 7;
        /// Nine phases of more input channels would take tens of megabytes of scratch.
        const MAX_NINE_PHASE_INPUTS: usize = 256;

        let [size, width] = layout.kernel;
        let stride = layout.geometry.stride[VERTICAL];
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
        let is_deep_enough = layout.inputs * scheme.phases.count() >= MIN_DEPTH;
        let fits_scratch = size < NINE_PHASE_SIZE || layout.inputs <= MAX_NINE_PHASE_INPUTS;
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
        /// Up to this many kernels are always kept.
        const SMALL_FILTER: usize = 64 * 64;
        /// Up to this many kernels are kept if the image has [`MANY_TILES`] to reuse them.
        const MEDIUM_FILTER: usize = 128 * 128;
        const MANY_TILES: usize = 128;

        let kernels = self.kernels();
        kernels <= SMALL_FILTER || (kernels <= MEDIUM_FILTER && self.tiles >= MANY_TILES)
    }

    /// The elements of one panel of transformed weights.
    pub(crate) fn transformed_panel_len(self) -> usize {
        POSITIONS * self.phases.count() * self.inputs * LANES
    }

    /// The most tiles in a batch: as few as keep the weights' traffic small beside the arithmetic.
    pub(crate) fn max_batch_tiles(self) -> usize {
        /// With weights that are transformed on the fly, a batch aims for this product of its tiles
        /// and its input channels in all phases, within the two limits below.
        const TILE_CHANNELS: usize = 8192;
        const MIN_TILES: usize = 30;
        /// This is a hard limit: the kernel keeps a set of a batch's tiles in the bits of a `u64`.
        const MAX_TILES: usize = u64::BITS as usize;
        // Cached weights fall into three sizes. The larger they are, the more tiles share a read.
        const TINY_FILTER: usize = 2048;
        const TINY_FILTER_OUTPUTS: usize = 3 * LANES;
        const SMALL_FILTER: usize = 4096;

        if !self.caches_weights() {
            let depth = self.inputs * self.phases.count();
            (TILE_CHANNELS / depth).clamp(MIN_TILES, MAX_TILES)
        } else if self.kernels() <= TINY_FILTER && self.outputs <= TINY_FILTER_OUTPUTS {
            8
        } else if self.kernels() <= SMALL_FILTER {
            12
        } else {
            24
        }
    }

    /// The [`overflow_limit`] of the layer.
    pub(crate) fn overflow_limit(self, largest_weight: f32) -> f32 {
        overflow_limit(self.inputs * self.phases.count(), largest_weight)
    }
}

/// The magnitude of the inputs below which every transform and sum stays finite, given the products
/// in each sum and the magnitude of the weights. It is zero if the transform of the weights alone
/// could overflow.
pub(crate) fn overflow_limit(products: usize, largest_weight: f32) -> f32 {
    /// Covers how far each transform magnifies its operand, and how far a value can lie above its
    /// magnitude. All three together magnify a product less than 2¹³ times.
    const HEADROOM: f32 = 65536.0;

    let largest_safe = f32::MAX / HEADROOM;
    if largest_weight >= largest_safe {
        return 0.0;
    }
    largest_safe / (products as f32 * largest_weight).max(1.0)
}

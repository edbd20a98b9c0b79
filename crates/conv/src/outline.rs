//! What a scheduler needs to know of a convolution.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_view::Window;

use crate::convolution::{Choice, Convolution, MAX_SIDE, Method};
use crate::filter::{Filter, Geometry, Lanes};
use crate::kernel::{Scheme, TILE};

/// The geometry and the work of a [`Convolution`], without its weights.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub(crate) windows: [Window; 2],
    input: [usize; 2],
    pub(crate) output: [usize; 2],
    /// The input and output channels of one group.
    group: [usize; 2],
    groups: usize,
    transposed: bool,
    lanes: Lanes,
    /// Present if the method is Winograd's.
    scheme: Option<Scheme>,
}

impl Outline {
    pub(crate) fn new(layer: &Convolution<'_>) -> Self {
        let (filter, windows) = (layer.filter, [layer.window(0), layer.window(1)]);
        let channels = [filter.input_channels(), filter.output_channels()];
        let direct =
            Self::direct(filter.geometry(), channels, windows, [layer.input, layer.output]);
        Self { scheme: layer.scheme(), ..direct }
    }

    pub(crate) fn direct(
        geometry @ Geometry { groups, transposed, .. }: Geometry,
        channels: [usize; 2],
        windows: [Window; 2],
        [input, output]: [[usize; 2]; 2],
    ) -> Self {
        let group = channels.map(|channels| channels / groups);
        let lanes = Lanes::new(geometry, windows.map(|window| window.size), group);
        Self { windows, input, output, group, groups, transposed, lanes, scheme: None }
    }

    /// The same for kernels whose vectors run only across outputs, or across depthwise channels.
    pub(crate) fn by_outputs(self) -> Self {
        let is_depthwise = self.method() == Method::Depthwise;
        Self { lanes: if is_depthwise { Lanes::Depthwise } else { Lanes::Outputs }, ..self }
    }

    /// The convolution that this came from, given its filter or another of that shape and geometry.
    ///
    /// # Panics
    /// If the filter has another shape or geometry.
    #[doc(hidden)]
    pub fn with<'a>(&self, filter: &'a Filter) -> Convolution<'a> {
        // The kernels trust the output size and the scheme, which follow from all of these.
        let Self { windows: [down, across], input, output, group, groups, transposed, .. } = *self;
        let (stride, dilation) = ([down.stride, across.stride], [down.dilation, across.dilation]);
        assert!(
            filter.geometry() == Geometry { stride, dilation, groups, transposed }
                && filter.kernel() == [down.size, across.size]
                && [filter.input_channels(), filter.output_channels()] == group.map(|n| n * groups),
            "the outline is of another filter"
        );
        let (pad_before, choice) =
            ([down.pad_before, across.pad_before], Choice::Made(self.scheme));
        Convolution {
            filter,
            lent: None,
            input,
            output,
            pad_before,
            bias: None,
            activation: None,
            choice,
        }
    }

    /// The same, for its input without a border of `[before, after]` zeros on each axis.
    #[doc(hidden)]
    #[must_use]
    pub fn padded_by(mut self, border: [[usize; 2]; 2]) -> Option<Self> {
        for (axis, [before, after]) in border.into_iter().enumerate() {
            self.input[axis] = self.input[axis].checked_sub(before.checked_add(after)?)?;
            self.windows[axis].pad_before += before;
        }
        (!self.transposed && self.windows.iter().all(|it| it.pad_before <= MAX_SIDE))
            .then_some(self)
    }

    /// As [`Convolution::method`].
    #[must_use]
    #[inline]
    pub fn method(&self) -> Method {
        match self.scheme {
            Some(_) => Method::Winograd,
            None if self.groups > 1 && self.group == [1, 1] => Method::Depthwise,
            None => Method::Direct,
        }
    }

    /// As [`Convolution::tile`].
    #[must_use]
    #[inline]
    pub fn tile(&self) -> usize {
        if self.scheme.is_some() { TILE } else { 1 }
    }

    /// As [`Convolution::input_range`].
    ///
    /// # Panics
    /// If `axis` is above 1.
    #[must_use]
    #[inline]
    pub fn input_range(&self, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let (window, len) = (self.windows[axis], self.input[axis]);
        let mut outputs = outputs.start..outputs.end.min(self.output[axis]);
        if outputs.is_empty() {
            return 0..0;
        }
        if self.transposed {
            let first = (outputs.start + window.pad_before + 1).saturating_sub(window.extent());
            let last = (outputs.end - 1 + window.pad_before) / window.stride;
            return first.div_ceil(window.stride).min(last + 1).min(len)..(last + 1).min(len);
        }
        if self.scheme.is_some() {
            outputs = outputs.start / TILE * TILE..outputs.end.next_multiple_of(TILE);
        }
        window.input_range(outputs, len)
    }

    /// On which axes taps in the padding are left out, where otherwise they multiply zeros.
    pub(crate) fn trims_padding(&self) -> [bool; 2] {
        /// Narrower borders than this would leave the microkernels half empty.
        const LEAST_DILATION: usize = 4;
        let is_plain = !self.transposed && self.scheme.is_none() && self.lanes == Lanes::Outputs;
        let is_wide = self.windows.iter().all(|window| window.dilation >= LEAST_DILATION);
        let is_wide = is_plain && is_wide && self.share_of_taps([true; 2]) < 0.9;
        [0, 1]
            .map(|axis| is_wide || is_plain && self.input[axis] == 1 && self.windows[axis].size > 1)
    }

    /// About what share of its taps a window multiplies, if these axes are trimmed.
    fn share_of_taps(&self, trimmed: [bool; 2]) -> f64 {
        let inside = |axis: usize| {
            let (window, len) = (self.windows[axis], self.input[axis] as f64);
            let reach = (self.output[axis] * window.stride) as f64;
            let firsts = (0..window.size)
                .map(|tap| (tap * window.dilation) as f64 - window.pad_before as f64);
            let overlaps = firsts.map(|first| ((first + reach).min(len) - first.max(0.0)).max(0.0));
            overlaps.sum::<f64>() / (reach * window.size as f64)
        };
        (0..2).filter(|&axis| trimmed[axis]).map(inside).product()
    }

    /// The bytes of weights that a region with this many output channels reads.
    #[must_use]
    pub fn weight_bytes(&self, channels: usize) -> f64 {
        let taps =
            self.scheme.map_or(self.windows[0].size * self.windows[1].size, Scheme::stored_taps);
        (taps * self.group[0] * size_of::<f32>()) as f64 * self.lanes(channels)
    }

    /// How long a region of `[channels, rows, columns]` takes with its operands in cache, as a
    /// number of multiply-adds at the core's peak. It counts transforms and idle lanes.
    #[must_use]
    pub fn effort(&self, [channels, rows, columns]: [usize; 3]) -> f64 {
        /// Fewer pixels than this cannot hide the latency of a multiply-add.
        const LEAST_PIXELS: f64 = 5.0;
        /// Setting up and storing one output, in multiply-adds.
        const OUTPUT: f64 = 6.0;
        /// A depthwise multiply-add loads a whole vector, where others load one number.
        const DEPTHWISE: f64 = 1.6;
        if let Some(scheme) = self.scheme {
            return scheme.cost([channels, rows, columns]);
        }
        let [down, across] = self.windows;
        let phases = if self.transposed { down.stride * across.stride } else { 1 };
        let taps = (down.size * across.size) as f64 / phases as f64
            * self.share_of_taps(self.trims_padding());
        let (mut pixels, mut lanes) = (rows as f64 * columns as f64, self.lanes(channels));
        let depth = match self.lanes {
            Lanes::Depthwise => taps * DEPTHWISE,
            Lanes::Pixels => (taps + 2.0 * OUTPUT) * DEPTHWISE,
            Lanes::Groups => (taps * DEPTHWISE + OUTPUT) * self.group[0] as f64,
            _ => taps * (self.group[0] as f64 + 1.0),
        };
        if self.lanes == Lanes::Phases {
            // A region's edges cut through the blocks of a stride.
            let coarse = |len: usize, stride: usize| (len + stride - 1) as f64 / stride as f64;
            pixels = coarse(rows, down.stride) * coarse(columns, across.stride);
            lanes = (phases * self.group[1]).next_multiple_of(LANES) as f64;
        }
        pixels.max(LEAST_PIXELS) * lanes * (depth + OUTPUT)
    }

    /// The vector lanes that this many output channels occupy.
    fn lanes(&self, channels: usize) -> f64 {
        if matches!(self.lanes, Lanes::Phases | Lanes::Pixels) {
            return channels as f64;
        } else if self.groups == 1 || self.lanes != Lanes::Outputs {
            return channels.next_multiple_of(LANES) as f64;
        }
        (channels.div_ceil(self.group[1]) * self.group[1].next_multiple_of(LANES)) as f64
    }
}

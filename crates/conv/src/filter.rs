//! Weights in the order that the kernels read them.

use bandwise_simd::{Isa, LANES};
use bandwise_storage::Buffer;
use bandwise_view::{View, ViewMut, Window, element_count};

use crate::error::{Error, require};
use crate::kernel::{CachedWeights, MAX_RUN_PATCH};

/// The largest stride or dilation. It keeps all index arithmetic far from overflow.
const MAX_STEP: usize = 1 << 24;

/// How a filter moves over an image. Pairs are `[rows, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Geometry {
    /// The step between windows.
    pub stride: [usize; 2],
    /// The step between the taps of a window.
    pub dilation: [usize; 2],
    /// How many separate groups the channels form.
    pub groups: usize,
    /// Whether each input pixel is spread over a window of the output.
    pub transposed: bool,
}

impl Geometry {
    /// An ordinary convolution with stride 1, no dilation and one group.
    pub const fn new() -> Self {
        Self { stride: [1; 2], dilation: [1; 2], groups: 1, transposed: false }
    }

    /// Sets the step between windows.
    pub const fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the step between the taps of a window.
    pub const fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the number of groups.
    pub const fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets whether the convolution is transposed.
    pub const fn transposed(self, transposed: bool) -> Self {
        Self { transposed, ..self }
    }

    /// The input and output channels, and the kernel, of weights with this shape.
    pub(crate) fn layer(self, shape: &[usize]) -> Result<([usize; 2], [usize; 2]), Error> {
        let Self { stride, dilation, groups, transposed } = self;
        let &[whole, per_group, rows, columns] = shape else {
            return Err(Error::Invalid(format!("weights {shape:?} must have 4 axes")));
        };
        require!(!shape.contains(&0), "weights {shape:?} are empty");
        require!(
            stride.iter().chain(&dilation).all(|step| (1..=MAX_STEP).contains(step)),
            "stride {stride:?} and dilation {dilation:?} must lie between 1 and {MAX_STEP}"
        );
        require!(
            groups != 0 && whole.is_multiple_of(groups),
            "{groups} groups do not divide the {whole} channels of weights {shape:?}"
        );
        let channels =
            if transposed { [whole, per_group * groups] } else { [per_group * groups, whole] };
        Ok((channels, [rows, columns]))
    }

    /// The window of a kernel along an axis, without padding.
    pub(crate) fn window(self, axis: usize, kernel: [usize; 2]) -> Window {
        Window::new(kernel[axis]).stride(self.stride[axis]).dilation(self.dilation[axis])
    }

    /// Which outputs a tap reaches: those whose padded position leaves this remainder.
    pub(crate) fn phase(&self, axis: usize, tap: usize) -> usize {
        if self.transposed { tap * self.dilation[axis] % self.stride[axis] } else { 0 }
    }
}

impl Default for Geometry {
    fn default() -> Self {
        Self::new()
    }
}

/// Which kernel a layer's channels call for, if not Winograd's. All give the plain loop's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lanes {
    /// Vectors run across the outputs of one group.
    Outputs,
    /// Across channels that each keep to themselves.
    Depthwise,
    /// Across the pixels of a row, for a few such channels.
    Pixels,
    /// Across small groups, whose inputs are repeated for each of their outputs.
    Groups,
    /// Across the few outputs of a transposed layer, in all the phases of its stride.
    Phases,
}

impl Lanes {
    /// For groups of so many inputs and outputs.
    pub(crate) fn new(geometry: Geometry, kernel: [usize; 2], group: [usize; 2]) -> Self {
        let Geometry { stride, dilation, groups, transposed } = geometry;
        // Every phase then has the same taps.
        let is_even = dilation == [1; 2]
            && stride != [1; 2]
            && (0..2).all(|axis| kernel[axis].is_multiple_of(stride[axis]));
        let is_compact =
            !transposed && stride[1] == 1 && stride[0].max(dilation[0]).max(dilation[1]) <= 4;
        match (groups, group) {
            (_, [1, 1]) if groups <= 4 && is_compact => Self::Pixels,
            (2.., [1, 1]) => Self::Depthwise,
            (_, [..=8, ..=4]) if groups >= 4 => Self::Groups,
            (1, [_, ..8]) if transposed && is_even => Self::Phases,
            _ => Self::Outputs,
        }
    }
}

/// Convolution weights, packed once for images of any size and for every instruction set.
#[derive(Debug)]
pub struct Filter {
    geometry: Geometry,
    kernel: [usize; 2],
    inputs: usize,
    outputs: usize,
    pub(crate) lanes: Lanes,
    /// `[group][panel of 16 outputs][tap][input][16]`, or `[tap][input][channel]` if vectors run
    /// across groups, with the channels repeated if they run across pixels. Taps are in row-major order within each phase.
    pub(crate) weights: Buffer<f32>,
    /// In their place for [`Lanes::Phases`]: a transposed filter with stride 1, whose outputs are
    /// `[row phase][column phase][output]`.
    pub(crate) phases: Option<Box<Filter>>,
    /// What a window reads where it overhangs the image.
    pub(crate) zeros: Buffer<f32>,
    /// Winograd's form of a small filter, made on first use.
    pub(crate) transformed: CachedWeights,
    /// The taps as they are packed, if that is not in row-major order.
    tap_order: Vec<usize>,
}

impl Filter {
    /// Packs `[outputs, inputs / groups, rows, columns]` weights, or
    /// `[inputs, outputs / groups, rows, columns]` for a transposed convolution, as PyTorch and
    /// ONNX hold them.
    ///
    /// # Errors
    /// If the weights are not 4-D or the kernel is empty, the groups do not divide the channels, a
    /// stride or dilation is 0 or above 2²⁴, or there is no memory.
    pub fn new(weights: View<'_, f32>, geometry: Geometry) -> Result<Self, Error> {
        let mut filter = Self::blank(weights.shape(), geometry)?;
        let mut packed = Buffer::for_overwrite(element_count(&filter.packed_shape())?)?;
        filter.pack(
            Isa::best(),
            weights,
            0,
            &mut packed,
            &mut Buffer::for_overwrite(filter.spare_len())?,
        )?;
        match &mut filter.phases {
            Some(inner) => inner.weights = packed,
            None => filter.weights = packed,
        }
        Ok(filter)
    }

    /// A filter of this shape with no weights. Each [`Convolution`](crate::Convolution) is lent some.
    #[doc(hidden)]
    pub fn blank(shape: &[usize], geometry: Geometry) -> Result<Self, Error> {
        let ([inputs, outputs], kernel) = geometry.layer(shape)?;
        let (stride, lanes) = (
            geometry.stride,
            Lanes::new(geometry, kernel, [inputs, outputs].map(|all| all / geometry.groups)),
        );
        let phases = (lanes == Lanes::Phases).then(|| {
            let shape = [
                inputs,
                stride[0] * stride[1] * outputs,
                kernel[0] / stride[0],
                kernel[1] / stride[1],
            ];
            Self::blank(&shape, Geometry::new().transposed(true)).map(Box::new)
        });
        // The taps that reach one output of a transposed convolution become neighbours.
        let is_phased = geometry.transposed && stride != [1; 2] && phases.is_none();
        let mut tap_order = Vec::from_iter(0..if is_phased { element_count(&kernel)? } else { 0 });
        bandwise_view::sort_indices(&mut tap_order, |tap| {
            [geometry.phase(0, tap / kernel[1]), geometry.phase(1, tap % kernel[1])]
        });
        Ok(Self {
            geometry,
            kernel,
            inputs,
            outputs,
            lanes,
            phases: phases.transpose()?,
            weights: Buffer::default(),
            zeros: Buffer::zeroed(inputs.max(outputs).max(MAX_RUN_PATCH) + LANES)?,
            transformed: CachedWeights::default(),
            tap_order,
        })
    }

    /// The geometry that it was packed for.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// The kernel's `[rows, columns]`.
    #[must_use]
    pub fn kernel(&self) -> [usize; 2] {
        self.kernel
    }

    /// The channels of the input, over all groups.
    #[must_use]
    pub fn input_channels(&self) -> usize {
        self.inputs
    }

    /// The channels of the output, over all groups.
    #[must_use]
    pub fn output_channels(&self) -> usize {
        self.outputs
    }

    /// A region of the output must start at a multiple of this many channels.
    #[must_use]
    pub fn channel_step(&self) -> usize {
        let groups = self.geometry.groups;
        if groups == 1 || self.is_depthwise() { LANES } else { self.outputs / groups }
    }

    pub(crate) fn is_depthwise(&self) -> bool {
        self.geometry.groups == self.inputs && self.inputs == self.outputs && self.inputs > 1
    }

    pub(crate) fn taps(&self) -> usize {
        self.kernel[0] * self.kernel[1]
    }

    /// Elements from one tap of a depthwise filter to the next. A vector may be read at any channel.
    pub(crate) fn depthwise_stride(&self) -> usize {
        self.outputs.next_multiple_of(LANES) + LANES
    }

    /// Elements from one panel to the next.
    pub(crate) fn panel_stride(&self) -> usize {
        self.taps() * (self.inputs / self.geometry.groups) * LANES
    }

    /// The filter that holds the weights.
    #[inline]
    pub(crate) fn innermost(&self) -> &Self {
        self.phases.as_deref().unwrap_or(self)
    }

    /// How many runs the packed weights are, each of which can be made alone, and their length.
    pub(crate) fn packed_shape(&self) -> [usize; 2] {
        let (filter, groups) = (self.innermost(), self.geometry.groups);
        match filter.lanes {
            Lanes::Outputs => {
                [groups * (filter.outputs / groups).div_ceil(LANES), filter.panel_stride()]
            }
            _ => [1, filter.taps() * (filter.inputs / groups) * filter.depthwise_stride()],
        }
    }

    /// The elements that [`pack`](Self::pack) works in.
    pub(crate) fn spare_len(&self) -> usize {
        match self.phases {
            Some(_) => self.inputs * self.outputs * self.taps(),
            None if self.tap_order.is_empty() => 0,
            None => self.packed_shape()[1],
        }
    }

    /// Fills `runs`, which start with run `first`, from weights of this filter's shape.
    pub(crate) fn pack(
        &self,
        isa: Isa,
        weights: View<'_, f32>,
        first: usize,
        runs: &mut [f32],
        spare: &mut [f32],
    ) -> Result<(), Error> {
        let (Geometry { stride, groups, transposed, .. }, [rows, columns]) =
            (self.geometry, self.kernel);
        let ([inputs, outputs], spare) =
            ([self.inputs / groups, self.outputs / groups], &mut spare[..self.spare_len()]);
        if let Some(inner) = &self.phases {
            let [rows, columns] = inner.kernel;
            let from = weights
                .reshape(&[inputs, outputs, rows, stride[0], columns, stride[1]])?
                .permute(&[0, 3, 5, 1, 2, 4])?;
            bandwise_ops::copy(isa, from.clone(), ViewMut::from_slice(spare, from.shape())?)?;
            let moved = View::from_slice(spare, &[inputs, inner.outputs, rows, columns])?;
            return inner.pack(isa, moved, first, runs, &mut []);
        }
        let (panels, per_group) = (outputs.div_ceil(LANES), weights.shape()[0] / groups);
        for (index, run) in (first..).zip(runs.chunks_exact_mut(self.packed_shape()[1])) {
            let in_order = if self.tap_order.is_empty() { &mut *run } else { &mut *spare };
            if self.lanes == Lanes::Outputs {
                let (group, first, output_axis) =
                    (index / panels, index % panels * LANES, usize::from(transposed));
                let lanes = first..outputs.min(first + LANES);
                if lanes.len() < LANES {
                    in_order.fill(0.0);
                }
                let own = weights.clone().narrow(0, group * per_group..(group + 1) * per_group)?;
                let from = own.narrow(output_axis, lanes.clone())?.permute(&[
                    2,
                    3,
                    1 - output_axis,
                    output_axis,
                ])?;
                let to = ViewMut::from_slice(in_order, &[rows, columns, inputs, LANES])?;
                bandwise_ops::copy(isa, from, to.narrow(3, 0..lanes.len())?)?;
            } else {
                in_order.fill(0.0);
                let shape = [rows, columns, inputs, self.depthwise_stride()];
                let to = ViewMut::from_slice(in_order, &shape)?.narrow(3, 0..self.outputs)?;
                let (pair, order) = if transposed {
                    ([inputs, outputs], [3, 4, 1, 0, 2])
                } else {
                    ([outputs, inputs], [3, 4, 2, 0, 1])
                };
                let from = weights
                    .clone()
                    .reshape(&[groups, pair[0], pair[1], rows, columns])?
                    .permute(&order)?;
                bandwise_ops::copy(
                    isa,
                    from,
                    to.reshape(&[rows, columns, inputs, groups, outputs])?,
                )?;
                for tap in
                    in_order.chunks_exact_mut(shape[3]).filter(|_| self.lanes == Lanes::Pixels)
                {
                    (groups..LANES).for_each(|lane| tap[lane] = tap[lane - groups]);
                }
            }
            let len = run.len() / self.taps();
            for (to, tap) in run.chunks_exact_mut(len).zip(&self.tap_order) {
                to.copy_from_slice(&spare[tap * len..][..len]);
            }
        }
        Ok(())
    }
}

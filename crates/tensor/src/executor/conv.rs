//! Convolution and its options.

mod volume;

use bandwise_conv::{Convolution, Filter, Geometry};
use bandwise_simd::Activation;
use bandwise_view::{Shape, View, ViewMut};

use super::matmul::bias_slice;
use super::*;
use crate::stages::{self, Epilogue, Held};
use crate::{Error, PerAxis, Result};

/// The options of a convolution over `[batch, channels, length]`.
pub type Conv1d<'a> = Conv<'a, 1>;

/// The options of a convolution over `[batch, channels, rows, columns]`.
pub type Conv2d<'a> = Conv<'a, 2>;

/// The options of a convolution over `[batch, channels, depth, rows, columns]`.
pub type Conv3d<'a> = Conv<'a, 3>;

/// The options of a convolution over `D` spatial axes, which is 1 to 3. The result is
/// `activation(convolution + bias + residual) + residual_after`.
///
/// The stride, the dilation, the groups and whether it is transposed shape the packed weights, so
/// a [`Filter`] carries them. With a filter they need not be set again, and must not differ.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv<'a, const D: usize> {
    stride: Option<[usize; 3]>,
    dilation: Option<[usize; 3]>,
    groups: Option<usize>,
    transposed: Option<bool>,
    padding: [[usize; 2]; 3],
    output_padding: [usize; 3],
    winograd: bool,
    bias: Option<View<'a, f32>>,
    activation: Option<Activation>,
    /// Before and after the activation.
    residuals: [Option<View<'a, f32>>; 2],
}

/// A value for the depth, the rows and the columns, of which the first may be missing.
fn in_three<T: Copy, const D: usize>(values: [T; D], neutral: T) -> [T; 3] {
    [0, 1, 2].map(|axis| (axis + D).checked_sub(3).map_or(neutral, |own| values[own]))
}

fn planar<T>([_, rows, columns]: [T; 3]) -> [T; 2] {
    [rows, columns]
}

impl<'a, const D: usize> Conv<'a, D> {
    /// An ordinary convolution with stride 1, one group, and no dilation, padding or bias.
    pub fn new() -> Self {
        const { assert!(1 <= D && D <= 3, "a convolution has one to three spatial axes") };
        Self {
            stride: None,
            dilation: None,
            groups: None,
            transposed: None,
            padding: [[0; 2]; 3],
            output_padding: [0; 3],
            winograd: true,
            bias: None,
            activation: None,
            residuals: [None, None],
        }
    }

    /// Sets the step between windows.
    pub fn stride(self, stride: impl Into<PerAxis<D>>) -> Self {
        Self { stride: Some(in_three(stride.into().0, 1)), ..self }
    }

    /// Sets the step between the taps of a window.
    pub fn dilation(self, dilation: impl Into<PerAxis<D>>) -> Self {
        Self { dilation: Some(in_three(dilation.into().0, 1)), ..self }
    }

    /// Splits the channels into separate groups. As many groups as channels is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Sets whether the convolution is transposed, so that each input spreads over a window of the
    /// output, and the padding is cut from that.
    pub fn transposed(self, transposed: bool) -> Self {
        Self { transposed: Some(transposed), ..self }
    }

    /// Pads both sides of each axis with this many zeros.
    pub fn padding(self, padding: impl Into<PerAxis<D>>) -> Self {
        self.padding_sides(padding.into().0.map(|both| [both; 2]))
    }

    /// Pads each axis with `[before, after]` zeros.
    pub fn padding_sides(self, padding: [[usize; 2]; D]) -> Self {
        Self { padding: in_three(padding, [0; 2]), ..self }
    }

    /// Lengthens the output of a transposed convolution at the end of each axis.
    pub fn output_padding(self, extra: impl Into<PerAxis<D>>) -> Self {
        Self { output_padding: in_three(extra.into().0, 0), ..self }
    }

    /// Sets whether a layer may use Winograd's method, as it may by default. Without it, each
    /// result equals the plain `mul_add` loop over kernel rows, kernel columns and channels.
    ///
    /// The method is faster, and rounds more coarsely. Either way, a NaN or a huge value spoils only
    /// the outputs that read it. [`Method::Winograd`](bandwise_conv::Method::Winograd) has the bound.
    pub fn winograd(self, allowed: bool) -> Self {
        Self { winograd: allowed, ..self }
    }

    /// Adds a vector with one value for each output channel.
    pub fn bias(self, bias: impl Into<View<'a, f32>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Adds a tensor that broadcasts to the result, before the activation.
    pub fn residual(mut self, residual: impl Into<View<'a, f32>>) -> Self {
        self.residuals[0] = Some(residual.into());
        self
    }

    /// Applies an activation.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Adds a tensor that broadcasts to the result, after the activation.
    pub fn residual_after(mut self, residual: impl Into<View<'a, f32>>) -> Self {
        self.residuals[1] = Some(residual.into());
        self
    }

    /// Packs weights once, for any number of convolutions. They are laid out as in PyTorch:
    /// `[outputs, inputs / groups, kernel…]`, or `[inputs, outputs / groups, kernel…]` if
    /// transposed. Volumes have [`pack_volume`](Conv::pack_volume).
    ///
    /// # Errors
    /// If the weights do not fit these options, or the memory cannot be had.
    pub fn pack<'w>(&self, weights: impl Into<View<'w, f32>>) -> Result<Filter> {
        let (weights, geometry) = (weights.into(), self.geometry(Geometry::new()));
        let (name, shape) = (Self::name(geometry), weights.shape());
        require!(D < 3, name, "its weights are packed by `pack_volume`");
        require!(shape.len() == D + 2, name, "weights {shape:?} must have {} axes", D + 2);
        let weights = if D == 1 { weights.insert_axis(2)? } else { weights };
        Filter::new(weights, geometry).map_err(|error| named(name, error))
    }

    /// The shape of the result for an input of this shape.
    ///
    /// # Errors
    /// If the input, the filter and these options do not fit each other.
    pub fn output_shape(&self, input: &[usize], filter: &Filter) -> Result<Shape> {
        Ok(self.layer(input, filter)?.1)
    }

    fn name(geometry: Geometry) -> &'static str {
        let names = [
            ["conv1d", "conv_transpose1d"],
            ["conv2d", "conv_transpose2d"],
            ["conv3d", "conv_transpose3d"],
        ];
        names[D - 1][usize::from(geometry.transposed)]
    }

    /// `base`, with whatever these options set.
    fn geometry(&self, base: Geometry) -> Geometry {
        base.stride(self.stride.map_or(base.stride, planar))
            .dilation(self.dilation.map_or(base.dilation, planar))
            .groups(self.groups.unwrap_or(base.groups))
            .transposed(self.transposed.unwrap_or(base.transposed))
    }

    /// The kernel's description of this convolution, and the result's shape.
    fn layer<'f>(&self, input: &[usize], filter: &'f Filter) -> Result<(Convolution<'f>, Shape)> {
        let (packed, wanted) = (filter.geometry(), self.geometry(filter.geometry()));
        let name = Self::name(wanted);
        require!(D < 3, name, "it needs a filter from `pack_volume`");
        require!(wanted == packed, name, "the filter was packed for {packed:?}, not {wanted:?}");
        require!(D == 2 || filter.kernel()[0] == 1, name, "the filter was packed for two axes");
        let (rank, expected) = (D + 2, filter.input_channels());
        require!(
            input.len() == rank,
            name,
            "input {input:?} must have {rank} axes, of which the first is the batch"
        );
        require!(
            input[1] == expected,
            name,
            "input {input:?} has {} channels, but weights {:?} expect {expected}",
            input[1],
            Self::weights_shape(filter)
        );
        let size = planar(in_three::<_, D>(std::array::from_fn(|axis| input[2 + axis]), 1));
        let layer = Convolution::with_output_padding(
            filter,
            size,
            planar(self.padding),
            planar(self.output_padding),
        )
        .map_err(|error| named(name, error))?;
        let mut shape = Shape::from_slice(&[input[0], filter.output_channels()]);
        shape.extend_from_slice(&layer.output_size()[2usize.saturating_sub(D)..]);
        Ok((layer.winograd(self.winograd), shape))
    }

    fn weights_shape(filter: &Filter) -> Vec<usize> {
        let (inputs, outputs) = (filter.input_channels(), filter.output_channels());
        let Geometry { groups, transposed, .. } = filter.geometry();
        let channels =
            if transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        [&channels, &filter.kernel()[2usize.saturating_sub(D)..]].concat()
    }
}

impl<const D: usize> Default for Conv<'_, D> {
    fn default() -> Self {
        Self::new()
    }
}

fn named(name: &'static str, error: bandwise_conv::Error) -> Error {
    match error {
        bandwise_conv::Error::Invalid(reason) => invalid(name, reason),
        bandwise_conv::Error::View(reason) => invalid(name, reason),
        bandwise_conv::Error::Storage(error) => error.into(),
        other => invalid(name, other),
    }
}

impl Executor {
    /// Writes a convolution, whose shape is given by [`Conv::output_shape`]. Any strides will do,
    /// and channels-last is fastest.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or scratch memory cannot be had.
    pub fn conv<const D: usize>(
        &self,
        mut input: View<'_, f32>,
        filter: &Filter,
        options: &Conv<'_, D>,
        mut out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        let name = Conv::<D>::name(filter.geometry());
        let (layer, shape) = options.layer(input.shape(), filter)?;
        check_output(name, out.shape(), &shape)?;
        let bias =
            options.bias.as_ref().map(|bias| bias_slice(name, bias, shape[1])).transpose()?;
        if D == 1 {
            (input, out) = (input.insert_axis(2)?, out.insert_axis(2)?);
        }
        let mut inputs = smallvec::SmallVec::<[_; 3]>::from_elem(erased(input), 1);
        for residual in options.residuals.iter().flatten() {
            let residual = stretched(name, "residual", residual.clone(), &shape)?;
            inputs.push(erased(residual.reshape(out.shape())?));
        }
        let [residual, residual_after] = options.residuals.each_ref().map(Option::is_some);
        let activation = options.activation;
        let mut stage = stages::Conv::new(Held::Lent(filter), layer.outline());
        stage.epilogue = Epilogue { bias, residual, activation, residual_after };
        self.run(&stage, &mut inputs, &mut [out.into()])
    }
}

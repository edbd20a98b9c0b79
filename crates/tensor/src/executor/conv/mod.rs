//! Convolution and its options.

mod volume;

use bandwise_conv::{Convolution, Filter, Geometry};
use bandwise_plan::Plan;
use bandwise_simd::Activation;
use bandwise_view::{Shape, View, ViewMut};
use smallvec::SmallVec;

use super::checks::check_output;
use super::epilogue::EpilogueOptions;
use super::{Executor, stage_input};
use crate::error::{invalid, require};
use crate::stages::{self, Held};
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
    // Each array is for `[depth, rows, columns]`, whatever `D` is. An option that is `None` is
    // taken from the filter.
    stride: Option<[usize; 3]>,
    dilation: Option<[usize; 3]>,
    groups: Option<usize>,
    transposed: Option<bool>,
    padding: [[usize; 2]; 3],
    output_padding: [usize; 3],
    winograd: bool,
    epilogue: EpilogueOptions<'a, f32>,
}

/// Extends the values of the last `D` axes to `[depth, rows, columns]`, with `neutral` for the
/// rest.
fn for_three_axes<T: Copy>(values: &[T], neutral: T) -> [T; 3] {
    let mut extended = [neutral; 3];
    extended[3 - values.len()..].copy_from_slice(values);
    extended
}

/// Drops the depth from `[depth, rows, columns]`.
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
            epilogue: EpilogueOptions::default(),
        }
    }

    /// Sets the step between windows.
    pub fn stride(self, stride: impl Into<PerAxis<D>>) -> Self {
        Self { stride: Some(for_three_axes(&stride.into().0, 1)), ..self }
    }

    /// Sets the step between the taps of a window.
    pub fn dilation(self, dilation: impl Into<PerAxis<D>>) -> Self {
        Self { dilation: Some(for_three_axes(&dilation.into().0, 1)), ..self }
    }

    /// Splits the channels into separate groups. As many groups as channels is depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: Some(groups), ..self }
    }

    /// Sets whether the convolution is transposed, so that each input spreads over a window of the
    /// output, and the padding is cut from the output.
    pub fn transposed(self, transposed: bool) -> Self {
        Self { transposed: Some(transposed), ..self }
    }

    /// Pads both sides of each axis with this many zeros.
    pub fn padding(self, padding: impl Into<PerAxis<D>>) -> Self {
        self.padding_sides(padding.into().0.map(|both| [both; 2]))
    }

    /// Pads each axis with `[before, after]` zeros.
    pub fn padding_sides(self, padding: [[usize; 2]; D]) -> Self {
        Self { padding: for_three_axes(&padding, [0; 2]), ..self }
    }

    /// Lengthens the output of a transposed convolution at the end of each axis.
    pub fn output_padding(self, extra: impl Into<PerAxis<D>>) -> Self {
        Self { output_padding: for_three_axes(&extra.into().0, 0), ..self }
    }

    /// Sets whether a layer may use Winograd's method, as it may by default. Without it, each
    /// result equals the plain `mul_add` loop over kernel rows, kernel columns and channels.
    ///
    /// The method is faster, and rounds more coarsely. Either way, a NaN or a huge value spoils
    /// only the outputs that read it. [`Method::Winograd`](bandwise_conv::Method::Winograd) has the
    /// bound.
    pub fn winograd(self, allowed: bool) -> Self {
        Self { winograd: allowed, ..self }
    }

    /// Adds a vector with one value for each output channel.
    pub fn bias(mut self, bias: impl Into<View<'a, f32>>) -> Self {
        self.epilogue.bias = Some(bias.into());
        self
    }

    /// Adds a tensor that broadcasts to the result, before the activation.
    pub fn residual(mut self, residual: impl Into<View<'a, f32>>) -> Self {
        self.epilogue.residual = Some(residual.into());
        self
    }

    /// Applies an activation.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.epilogue.activation = Some(activation);
        self
    }

    /// Adds a tensor that broadcasts to the result, after the activation.
    pub fn residual_after(mut self, residual: impl Into<View<'a, f32>>) -> Self {
        self.epilogue.residual_after = Some(residual.into());
        self
    }

    /// Packs weights once, for any number of convolutions. They are laid out as in PyTorch:
    /// `[outputs, inputs / groups, kernel…]`, or `[inputs, outputs / groups, kernel…]` if
    /// transposed. Volumes have [`pack_volume`](Conv::pack_volume).
    ///
    /// # Errors
    /// If the weights do not fit these options, or the memory cannot be had.
    pub fn pack<'w>(&self, weights: impl Into<View<'w, f32>>) -> Result<Filter> {
        let weights = weights.into();
        let geometry = self.geometry(Geometry::new());
        let name = Self::name(geometry);
        let shape = weights.shape();
        require!(D < 3, name, "its weights are packed by `pack_volume`");
        require!(shape.len() == D + 2, name, "weights {shape:?} must have {} axes", D + 2);
        // A signal is an image of one row.
        let weights = if D == 1 { weights.insert_axis(2)? } else { weights };
        Filter::new(weights, geometry).map_err(|error| with_operation_name(name, error))
    }

    /// The shape of the result for an input of this shape.
    ///
    /// # Errors
    /// If the input, the filter and these options do not fit each other.
    pub fn output_shape(&self, input: &[usize], filter: &Filter) -> Result<Shape> {
        let convolution = self.convolution(input, filter)?;
        Ok(Self::result_shape(input[0], filter, &convolution))
    }

    /// What errors call a convolution of this geometry.
    fn name(geometry: Geometry) -> &'static str {
        match D {
            1 if geometry.transposed => "conv_transpose1d",
            2 if geometry.transposed => "conv_transpose2d",
            3 if geometry.transposed => "conv_transpose3d",
            1 => "conv1d",
            2 => "conv2d",
            3 => "conv3d",
            _ => unreachable!("a convolution has one to three spatial axes"),
        }
    }

    /// The geometry that these options set, with the rest taken from `base`.
    fn geometry(&self, base: Geometry) -> Geometry {
        base.stride(self.stride.map_or(base.stride, planar))
            .dilation(self.dilation.map_or(base.dilation, planar))
            .groups(self.groups.unwrap_or(base.groups))
            .transposed(self.transposed.unwrap_or(base.transposed))
    }

    /// Checks that the filter and an input of this shape fit these options, and gives the kernel.
    fn convolution<'f>(&self, input: &[usize], filter: &'f Filter) -> Result<Convolution<'f>> {
        let packed = filter.geometry();
        let wanted = self.geometry(packed);
        let name = Self::name(wanted);
        require!(D < 3, name, "it needs a filter from `pack_volume`");
        require!(wanted == packed, name, "the filter was packed for {packed:?}, not {wanted:?}");
        let [kernel_rows, _] = filter.kernel();
        require!(D == 2 || kernel_rows == 1, name, "the filter was packed for two axes");

        let rank = D + 2;
        require!(
            input.len() == rank,
            name,
            "input {input:?} must have {rank} axes, of which the first is the batch"
        );
        let channels = input[1];
        let expected = filter.input_channels();
        require!(
            channels == expected,
            name,
            "input {input:?} has {channels} channels, but weights {:?} expect {expected}",
            Self::weights_shape(filter)
        );

        let convolution = Convolution::with_output_padding(
            filter,
            planar(for_three_axes(&input[2..], 1)),
            planar(self.padding),
            planar(self.output_padding),
        );
        let convolution = convolution.map_err(|error| with_operation_name(name, error))?;
        Ok(convolution.winograd(self.winograd))
    }

    fn result_shape(batch: usize, filter: &Filter, convolution: &Convolution<'_>) -> Shape {
        let mut shape = Shape::from_slice(&[batch, filter.output_channels()]);
        shape.extend_from_slice(Self::spatial_axes(&convolution.output_size()));
        shape
    }

    /// The shape that a filter's weights had before they were packed.
    fn weights_shape(filter: &Filter) -> Vec<usize> {
        let inputs = filter.input_channels();
        let outputs = filter.output_channels();
        let Geometry { groups, transposed, .. } = filter.geometry();
        let channels =
            if transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        [&channels, Self::spatial_axes(&filter.kernel())].concat()
    }

    /// The part of `[rows, columns]` that the caller sees. A signal has only the columns.
    fn spatial_axes(size: &[usize; 2]) -> &[usize] {
        if D == 1 { &size[1..] } else { size }
    }
}

impl<const D: usize> Default for Conv<'_, D> {
    fn default() -> Self {
        Self::new()
    }
}

fn with_operation_name(name: &'static str, error: bandwise_conv::Error) -> Error {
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
        let convolution = options.convolution(input.shape(), filter)?;
        let result_shape = Conv::<D>::result_shape(input.shape()[0], filter, &convolution);
        check_output(name, out.shape(), &result_shape)?;

        let mut stage = stages::Conv::new(Held::Borrowed(filter), convolution.descriptor());
        stage.epilogue = options.epilogue.for_stage(name, filter.output_channels())?;

        if D == 1 {
            // A signal is an image of one row.
            input = input.insert_axis(2)?;
            out = out.insert_axis(2)?;
        }
        let mut inputs = SmallVec::<[_; 3]>::new();
        inputs.push(stage_input(input));
        for residual in options.epilogue.residuals(name, &result_shape) {
            inputs.push(stage_input(residual?.reshape(out.shape())?));
        }
        self.run(&stage, &mut inputs, &mut [out.into()])
    }
}

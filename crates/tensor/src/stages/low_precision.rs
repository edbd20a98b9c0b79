//! Convolutions whose weights are int8, and matrix products whose weights are int8 or `bf16`.

use std::ops::Range;
use std::sync::Arc;

use bandwise_band::{Call, Error, InputPiece, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_conv::low_precision::{LowPrecisionConvolution, Piece, Request};
use bandwise_matmul::low_precision::{
    Finish, MatrixProduct, Output, Panels, Requantize, matrix_scratch_len,
};
use bandwise_simd::LANES;
use bandwise_simd::dot::Lane;
use bandwise_view::{DynView, DynViewMut, View, elements_in};
use smallvec::SmallVec;

use super::conv::{CHANNELS, COLUMNS, ROWS, cost_model, region_origin};
use super::elementwise::read_zero_point;
use super::epilogue::Epilogue;

/// The cost of finishing one output, in multiply-adds of `f32`.
const FINISHING_COST: f64 = 6.0;
/// The cost of staging one element of a product's left operand, in multiply-adds of `f32`.
const STAGING_COST: f64 = 2.0;

/// The number of int8 channels in a cache line.
const CHANNELS_PER_CACHE_LINE: usize = 4 * LANES;

/// The operation of a [`LowPrecision`] stage, with its weights.
#[derive(Clone, Debug)]
pub enum Layer {
    /// A convolution of images.
    Conv(LowPrecisionConvolution),
    /// A batch of matrix products that share their right operand.
    MatMul {
        /// The right operand.
        panels: Arc<Panels>,
        /// The number of axes of the left operand and of the output, which is at least 2.
        rank: usize,
    },
}

/// What integer sums are multiplied by, which makes them floats.
#[derive(Clone, Debug)]
pub enum Scale {
    /// The sums are not scaled.
    None,
    /// The scale is constant, with a value for each channel or column.
    Known(Arc<[f32]>),
    /// The scale is an input, with one value for all channels or columns, or one for each.
    Input,
}

/// A convolution whose weights are int8, or a matrix product whose weights are int8 or `bf16`.
///
/// Its inputs are, in order: the left operand, the zero point unless it is known, the scale if it
/// is [`Scale::Input`], and the residuals.
#[derive(Clone, Debug)]
pub struct LowPrecision {
    /// The operation and its weights.
    pub layer: Layer,
    /// The zero point of the left operand, or `None` if that is an input.
    pub zero_point: Option<i32>,
    /// The factor of each sum.
    pub scale: Scale,
    /// The steps that follow the scaling. They include no activation if the result is requantised.
    pub epilogue: Epilogue<'static>,
    /// The way from the scaled sums back to int8, if the output is int8.
    pub requantize: Option<Requantize>,
}

/// The parameters of one call, other than the layer's weights.
struct Parameters<'a> {
    zero_point: i32,
    finish: Finish<'a>,
    /// The position among the inputs of the residual that is added before the activation.
    residual: Option<usize>,
    /// The position among the inputs of the residual that is added after the activation.
    residual_after: Option<usize>,
}

impl LowPrecision {
    /// A stage with no epilogue, whose result is not requantised.
    pub fn new(layer: Layer, zero_point: Option<i32>, scale: Scale) -> Self {
        Self { layer, zero_point, scale, epilogue: Epilogue::default(), requantize: None }
    }

    /// The number format in which the weights are packed and multiplied.
    pub fn lane(&self) -> Lane {
        match &self.layer {
            Layer::Conv(conv) => conv.filter().lane(),
            Layer::MatMul { panels, .. } => panels.lane(),
        }
    }

    /// The axis of the output that runs over channels or columns.
    pub fn channel_axis(&self) -> usize {
        match self.layer {
            Layer::Conv(_) => CHANNELS,
            Layer::MatMul { rank, .. } => rank - 1,
        }
    }

    /// Whether the output holds `f32`, and not integer sums or int8.
    pub fn gives_floats(&self) -> bool {
        matches!(self.output_format(), Output::Floats(_))
    }

    fn output_format(&self) -> Output<'_> {
        if let Some(requantize) = &self.requantize {
            Output::Int8(requantize)
        } else if matches!(self.scale, Scale::None) && !self.lane().is_float() {
            Output::Sums
        } else {
            Output::Floats(self.epilogue.activation)
        }
    }

    /// The bytes of scratch that hold a scale for each of `channels`. They are needed only if the
    /// scale is an input.
    fn scale_scratch_bytes(&self, channels: usize) -> usize {
        match self.scale {
            Scale::Input => channels.next_multiple_of(LANES) * size_of::<f32>(),
            Scale::None | Scale::Known(_) => 0,
        }
    }

    /// Reads the parameters for some `channels`, each from the stage or from the call's inputs.
    fn parameters<'a>(
        &'a self,
        call: &Call<'_>,
        channels: Range<usize>,
        scale_scratch: &'a mut [u8],
    ) -> Result<Parameters<'a>, Error> {
        let mut next_input = 1;
        let zero_point = match self.zero_point {
            Some(known) => known,
            None => {
                let given = call.any_input(next_input)?;
                next_input += 1;
                read_zero_point(given)?
            }
        };
        let scale = match &self.scale {
            Scale::None => None,
            Scale::Known(scale) => Some(&scale[channels.clone()]),
            Scale::Input => {
                let per_channel = &mut elements_in(scale_scratch)[..channels.len()];
                spread_scale(call.input(next_input)?, per_channel);
                next_input += 1;
                Some(&*per_channel)
            }
        };
        let bias = self.epilogue.bias_for(channels);
        let residuals = self.epilogue.residual_inputs(next_input);
        Ok(Parameters {
            zero_point,
            finish: Finish { scale, bias, output: self.output_format() },
            residual: residuals.before_activation,
            residual_after: residuals.after_activation,
        })
    }
}

/// Gives each channel its scale, from a view of one value for all or of one for each.
fn spread_scale(given: View<'_, f32>, per_channel: &mut [f32]) {
    match given.as_slice() {
        Some(&[for_all]) => per_channel.fill(for_all),
        Some(for_each) => per_channel.copy_from_slice(for_each),
        None => {
            for (target, &scale) in per_channel.iter_mut().zip(given.iter()) {
                *target = scale;
            }
        }
    }
}

impl Stage for LowPrecision {
    fn name(&self) -> &'static str {
        match self.layer {
            Layer::Conv(_) => "conv2d",
            Layer::MatMul { .. } => "matmul",
        }
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if input != 0 {
            return outputs;
        }
        if axis == self.channel_axis() {
            return WHOLE_AXIS;
        }
        match &self.layer {
            Layer::Conv(conv) if axis >= ROWS => {
                conv.descriptor().input_range(axis - ROWS, outputs)
            }
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        if axis != self.channel_axis() {
            return match &self.layer {
                Layer::Conv(conv) if axis >= ROWS => Some(conv.tile()),
                _ => Some(1),
            };
        }
        if let Layer::Conv(conv) = &self.layer
            && conv.filter().channel_step() != LANES
        {
            return Some(conv.filter().channel_step());
        }
        // Threads that share a pixel must not share a cache line.
        Some(CHANNELS_PER_CACHE_LINE)
    }

    fn load(&self, size: &[usize]) -> Load {
        let lane = self.lane();
        let channels = size[self.channel_axis()];
        let outputs: f64 = size.iter().map(|&len| len as f64).product();

        let (multiply_adds, weight_count) = match &self.layer {
            Layer::Conv(conv) => {
                let region = [size[0], channels, size[ROWS], size[COLUMNS]];
                let in_f32 = cost_model(conv.descriptor()).kernel_load(region);
                let speedup = conv.speedup([size[ROWS], size[COLUMNS]]);
                let multiply_adds = in_f32.multiply_adds / speedup;
                let weight_count = in_f32.weight_bytes / size_of::<f32>() as f64;
                (multiply_adds, weight_count)
            }
            Layer::MatMul { panels, .. } => {
                let rows = outputs / channels.max(1) as f64;
                let [depth, _] = panels.shape();
                let depth = depth as f64;
                let padded_columns = channels.next_multiple_of(LANES) as f64;
                let speedup = panels.speedup();
                let multiply_adds = rows * depth * (padded_columns / speedup + STAGING_COST);
                let weight_count = depth * padded_columns;
                (multiply_adds, weight_count)
            }
        };

        // An integer weight is stored as one byte.
        let weight_size = if lane.is_float() { lane.size() as f64 } else { 1.0 };
        let activations = if self.epilogue.is_transcendental() { outputs } else { 0.0 };
        Load::new()
            .activations(activations)
            .multiply_adds(multiply_adds + FINISHING_COST * outputs)
            .weight_bytes(weight_count * weight_size)
    }

    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        let kernel_bytes = match &self.layer {
            Layer::Conv(conv) => conv.scratch_len([size[ROWS], size[COLUMNS]]),
            Layer::MatMul { panels, rank } => {
                matrix_scratch_len(panels, size[..rank - 1].iter().product())
            }
        };
        kernel_bytes.saturating_add(self.scale_scratch_bytes(size[self.channel_axis()]))
    }

    fn reads_pieces(&self) -> bool {
        matches!(self.layer, Layer::Conv(_))
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let out = call.any_output()?;
        let channels = call.region()[self.channel_axis()].clone();
        let (scale_scratch, scratch) =
            call.scratch::<u8>().split_at_mut(self.scale_scratch_bytes(channels.len()));
        let Parameters { zero_point, finish, residual, residual_after } =
            self.parameters(&call, channels.clone(), scale_scratch)?;

        match &self.layer {
            Layer::Conv(conv) => {
                let first_piece = |input| call.pieces(input).next().map(conv_piece);
                let input: SmallVec<[_; 2]> = call.pieces(0).map(conv_piece).collect();
                let request = Request {
                    input: &input,
                    zero_point,
                    origin: region_origin(&call),
                    finish,
                    residual: residual.and_then(first_piece),
                    residual_after: residual_after.and_then(first_piece),
                };
                conv.compute(&request, out, scratch)
                    .map_err(|error| Error::invalid(self.name(), error))
            }
            Layer::MatMul { panels, .. } => {
                let product = MatrixProduct {
                    left: call.any_input(0)?,
                    zero_point,
                    panels,
                    first_column: channels.start,
                    finish,
                    residual: residual.and_then(|input| call.optional_input(input)),
                    residual_after: residual_after.and_then(|input| call.optional_input(input)),
                };
                multiply_batch(&product, out, scratch)
            }
        }
    }
}

fn conv_piece(piece: InputPiece<'_>) -> Piece<'_> {
    Piece { view: piece.view, origin: piece.origin }
}

/// Computes a product whose left operand, residuals and output may have leading axes.
///
/// Those axes become the rows of one tall product if the strides allow. Otherwise the outermost
/// axis that is longer than 1 is taken one index at a time.
fn multiply_batch(
    product: &MatrixProduct<'_>,
    mut out: DynViewMut<'_>,
    scratch: &mut [u8],
) -> Result<(), Error> {
    let Some((&columns, leading)) = out.shape().split_last() else { return Ok(()) };
    let rows = leading.iter().product();
    let outer_axis = leading.iter().position(|&len| len > 1).unwrap_or(0);

    if let Some(tall_product) = stacked(product, rows)
        && let Ok(tall_out) = out.reborrow().reshape(&[rows, columns])
    {
        return tall_product
            .compute(tall_out, scratch)
            .map_err(|error| Error::invalid("matmul", error));
    }

    for index in 0..out.shape()[outer_axis] {
        let this_index = |axis, len| if axis == outer_axis { index..index + 1 } else { 0..len };
        let part = MatrixProduct {
            left: product.left.clone().crop(this_index),
            residual: product.residual.clone().map(|view| view.crop(this_index)),
            residual_after: product.residual_after.clone().map(|view| view.crop(this_index)),
            ..*product
        };
        multiply_batch(&part, out.reborrow().crop(this_index), scratch)?;
    }
    Ok(())
}

/// A product with each of its views as one matrix of `rows`, if their strides allow.
fn stacked<'a>(product: &MatrixProduct<'a>, rows: usize) -> Option<MatrixProduct<'a>> {
    let stack = |view: &DynView<'a>| {
        let columns = *view.shape().last()?;
        view.clone().reshape(&[rows, columns]).ok()
    };
    let left = stack(&product.left)?;
    let mut stacked = MatrixProduct { left, residual: None, residual_after: None, ..*product };
    if let Some(residual) = &product.residual {
        stacked.residual = Some(stack(residual)?);
    }
    if let Some(residual) = &product.residual_after {
        stacked.residual_after = Some(stack(residual)?);
    }
    Some(stacked)
}

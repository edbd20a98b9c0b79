//! Convolutions and matrix products of bytes or of `bf16`, and functions of a byte.

use bandwise_conv::narrow::{NarrowConvolution, Request};
use bandwise_matmul::raw::narrow::{
    Finish, MatrixProduct, Output, Panels, Requantize, matrix_scratch_len,
};
use bandwise_simd::LANES;
use bandwise_simd::dot::Lane;
use bandwise_view::{DynView, DynViewMut, elements_in};
use smallvec::SmallVec;

use super::elementwise::zero_point;
use super::*;

#[derive(Clone, Debug)]
pub enum Layer {
    Conv(NarrowConvolution),
    /// With the rank of the output, which is that of the left operand and at least 2.
    MatMul(Arc<Panels>, usize),
}

/// What sums of bytes are multiplied by, which makes them floats.
#[derive(Clone, Debug)]
pub enum Scale {
    None,
    /// A value for each channel or column.
    Known(Arc<[f32]>),
    /// An input, which has one such value for all, or one for each.
    Input,
}

/// Its inputs are the left operand, the zero point and the scale unless they are known, and the
/// residuals.
#[derive(Clone, Debug)]
pub struct Narrow {
    pub layer: Layer,
    pub zero: Option<i32>,
    pub scale: Scale,
    /// It has no activation if the result is requantised.
    pub epilogue: Epilogue<'static>,
    pub requantize: Option<Requantize>,
}

impl Narrow {
    pub fn new(layer: Layer, zero: Option<i32>, scale: Scale) -> Self {
        Self { layer, zero, scale, epilogue: Epilogue::default(), requantize: None }
    }

    pub fn lane(&self) -> Lane {
        match &self.layer {
            Layer::Conv(conv) => conv.filter().lane(),
            Layer::MatMul(panels, _) => panels.lane(),
        }
    }

    /// The axis of the output that runs over channels or columns.
    pub fn channel_axis(&self) -> usize {
        if let Layer::MatMul(_, rank) = self.layer { rank - 1 } else { 1 }
    }

    pub fn gives_floats(&self) -> bool {
        matches!(self.output(), Output::Floats(_))
    }

    fn output(&self) -> Output<'_> {
        match (&self.requantize, &self.scale) {
            (Some(requantize), _) => Output::Bytes(requantize),
            (None, Scale::None) if !self.lane().is_float() => Output::Sums,
            _ => Output::Floats(self.epilogue.activation),
        }
    }

    /// The room for a scale that is an input.
    fn scale_bytes(&self, channels: usize) -> usize {
        if matches!(self.scale, Scale::Input) {
            channels.next_multiple_of(LANES) * size_of::<f32>()
        } else {
            0
        }
    }
}

impl Stage for Narrow {
    fn name(&self) -> &'static str {
        if matches!(self.layer, Layer::Conv(_)) { "conv2d" } else { "matmul" }
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match (&self.layer, input, axis) {
            (_, 0, _) if axis == self.channel_axis() => WHOLE_AXIS,
            (Layer::Conv(conv), 0, 2..) => conv.outline().input_range(axis - 2, outputs),
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        Some(match &self.layer {
            _ if axis != self.channel_axis() => 1,
            // Threads that share a pixel of bytes must not share a cache line.
            Layer::Conv(conv) if conv.filter().channel_step() != LANES => {
                conv.filter().channel_step()
            }
            _ => 4 * LANES,
        })
    }

    fn load(&self, size: &[usize]) -> Load {
        /// Finishing one output, and staging one input, in multiply-adds of `f32`.
        const OUTPUT: f64 = 6.0;
        const INPUT: f64 = 2.0;
        let (lane, channels) = (self.lane(), size[self.channel_axis()]);
        let (outputs, speed) =
            (size.iter().map(|&len| len as f64).product::<f64>(), lane.group() as f64);
        let (effort, weights) = match &self.layer {
            Layer::Conv(conv) => {
                let effort = conv.outline().effort([channels, size[2], size[3]]) * size[0] as f64;
                let gain = if conv.filter().is_depthwise() { 1.0 } else { speed };
                (effort / gain, conv.outline().weight_bytes(channels) / size_of::<f32>() as f64)
            }
            Layer::MatMul(panels, _) => {
                let (rows, depth) = (outputs / channels.max(1) as f64, panels.shape()[0] as f64);
                let lanes = channels.next_multiple_of(LANES) as f64;
                (rows * depth * (lanes / speed + INPUT), depth * lanes)
            }
        };
        let weight_size = if lane.is_float() { lane.size() as f64 } else { 1.0 };
        let transcendental = f64::from(u8::from(self.epilogue.is_transcendental()));
        Load::new()
            .activations(transcendental * outputs)
            .multiply_adds(effort + OUTPUT * outputs)
            .weight_bytes(weights * weight_size)
    }

    fn scratch_bytes(&self, size: &[usize], _: Operands) -> usize {
        let own = match &self.layer {
            Layer::Conv(conv) => conv.scratch_len([size[2], size[3]]),
            Layer::MatMul(panels, rank) => {
                matrix_scratch_len(panels, size[..rank - 1].iter().product())
            }
        };
        own.saturating_add(self.scale_bytes(size[self.channel_axis()]))
    }

    fn reads_pieces(&self) -> bool {
        matches!(self.layer, Layer::Conv(_))
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (out, channels) = (call.any_output()?, call.region()[self.channel_axis()].clone());
        let (room, scratch) = call.scratch::<u8>().split_at_mut(self.scale_bytes(channels.len()));
        let zero = self.zero.map_or_else(|| zero_point(call.any_input(1)?), Ok)?;
        let mut inputs = 1 + usize::from(self.zero.is_none());
        let scale = match &self.scale {
            Scale::None => None,
            Scale::Known(scale) => Some(&scale[channels.clone()]),
            Scale::Input => {
                let (given, room) =
                    (call.input::<f32>(inputs)?, &mut elements_in(room)[..channels.len()]);
                match given.as_slice() {
                    Some(&[all]) => room.fill(all),
                    Some(each) => room.copy_from_slice(each),
                    None => room.iter_mut().zip(given.iter()).for_each(|(to, &from)| *to = from),
                }
                inputs += 1;
                Some(&*room)
            }
        };
        let bias = self.epilogue.bias.as_deref().map(|bias| &bias[channels.clone()]);
        let (finish, residuals) =
            (Finish { scale, bias, output: self.output() }, self.epilogue.residuals(inputs));
        match &self.layer {
            Layer::Conv(conv) => {
                let input = &call.pieces(0).collect::<SmallVec<[_; 2]>>();
                let residuals = residuals.map(|input| call.pieces(input?).next());
                let origin = [1, 2, 3].map(|axis| call.region()[axis].start);
                let request = Request { input, zero, origin, finish, residuals };
                conv.compute(&request, out, scratch)
                    .map_err(|error| Error::invalid(self.name(), error))
            }
            Layer::MatMul(panels, _) => {
                let (left, residuals) =
                    (call.any_input(0)?, residuals.map(|input| call.optional_input(input?)));
                multiply(
                    &MatrixProduct {
                        left,
                        zero,
                        panels,
                        first_column: channels.start,
                        finish,
                        residuals,
                    },
                    out,
                    scratch,
                )
            }
        }
    }
}

/// Takes the leading axes as rows of one tall product if the strides allow, and otherwise in turn.
fn multiply(
    product: &MatrixProduct<'_>,
    mut out: DynViewMut<'_>,
    scratch: &mut [u8],
) -> Result<(), Error> {
    fn tall<'a>(view: &DynView<'a>, rows: usize) -> Option<DynView<'a>> {
        let shape = [rows, *view.shape().last()?];
        view.clone().reshape(&shape).ok()
    }
    let Some((&columns, leading)) = out.shape().split_last() else { return Ok(()) };
    let (rows, outer) =
        (leading.iter().product(), leading.iter().position(|&len| len > 1).unwrap_or(0));
    let residuals =
        product.residuals.each_ref().map(|view| view.as_ref().map(|view| tall(view, rows)));
    if let Some(left) = tall(&product.left, rows).filter(|_| {
        residuals.iter().flatten().all(Option::is_some) && tall(&out.view(), rows).is_some()
    }) {
        let out = out.reshape(&[rows, columns])?;
        let product = MatrixProduct { left, residuals: residuals.map(Option::flatten), ..*product };
        return product.compute(out, scratch).map_err(|error| Error::invalid("matmul", error));
    }
    (0..out.shape()[outer]).try_for_each(|index| {
        let one = |axis, len| if axis == outer { index..index + 1 } else { 0..len };
        let (left, residuals) = (
            product.left.clone().crop(one),
            product.residuals.clone().map(|view| Some(view?.crop(one))),
        );
        multiply(&MatrixProduct { left, residuals, ..*product }, out.reborrow().crop(one), scratch)
    })
}

/// Any function from bytes to bytes, as its value at the bits of each.
#[derive(Clone, Debug)]
pub struct Lookup(pub [u8; 256]);

impl Stage for Lookup {
    fn name(&self) -> &'static str {
        "look_up"
    }

    fn needs(&self, _: usize, _: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(2.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        Ok(bandwise_ops::raw::look_up(call.isa(), call.any_input(0)?, &self.0, call.any_output()?)?)
    }
}

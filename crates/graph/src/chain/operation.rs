//! The local operations that a chain can hold, and the input that each region of theirs needs.

use std::ops::Range;

use bandwise_band::{Pad, PixelShuffle, Resize};
use bandwise_conv::{Method, Outline};
use bandwise_ops::{Binary, Pool, Unary};
use bandwise_plan::Prices;
use bandwise_storage::ElementType;
use bandwise_view::Window;

use crate::net::{Id, Net, Node};
use crate::operators::conv::Conv;
use crate::operators::elementwise::{Combine, Map, ScaleShift};
use crate::operators::{pad, pool, resize};

/// The longest side of an image in a chain. Planning walks its rows, and must stay quick.
const MAX_SIDE: usize = 1 << 20;
/// The most elements of a batch of images in a chain, far above any memory.
const MAX_LEN: usize = 1 << 44;

#[derive(Clone, Debug)]
pub(super) enum Operation {
    Conv(Conv, Outline),
    Pool { pool: Pool, windows: [Window; 2], input: [usize; 2] },
    Resize(Resize),
    Pad(Pad, f32),
    Shuffle(PixelShuffle),
    Map(Unary),
    Combine(Binary),
    ScaleShift,
    Copy,
}

/// Whether a chain can read or write this value.
pub(super) fn is_image(net: &Net, value: Id) -> bool {
    let info = &net.values[value];
    let fits = |sides: &[usize]| sides.iter().all(|&side| side <= MAX_SIDE);
    info.element_type == ElementType::F32
        && info.shape.len() == 4
        && fits(&info.shape)
        && (1..=MAX_LEN).contains(&info.len())
}

impl Operation {
    pub(super) fn of(net: &Net, node: &Node) -> Option<Self> {
        let &[output] = &node.outputs[..] else { return None };
        if !is_image(net, output) {
            return None;
        }
        if let Some(Map(function)) = node.step() {
            return Some(Self::Map(*function));
        } else if let Some(Combine(function)) = node.step() {
            return Some(Self::Combine(*function));
        } else if let Some(ScaleShift) = node.step() {
            return Some(Self::ScaleShift);
        }
        if !node.inputs.iter().all(|&input| is_image(net, input)) {
            return None;
        }
        if let Some(conv) = node.step::<Conv>() {
            Some(Self::Conv(conv.clone(), conv.convolution().ok()?.outline()))
        } else if let Some(step) = node.step::<pool::Pool>() {
            let (windows @ [rows, columns], shape) = (step.windows, net.shape(node.inputs[0]));
            let make = if step.average { Pool::average } else { Pool::max };
            let pool = make(rows, columns).count_padding(step.count_padding);
            Some(Self::Pool { pool, windows, input: [shape[2], shape[3]] })
        } else if let Some(step) = node.step::<pad::Pad>() {
            let is_spatial = step.amounts[..2] == [(0, 0); 2];
            is_spatial.then(|| Some(Self::Pad(step.pad.clone(), step.value().ok()?)))?
        } else if let Some(resize::Resize(resize)) = node.step() {
            Some(Self::Resize(resize.clone()))
        } else {
            node.step().map(|resize::PixelShuffle(shuffle)| Self::Shuffle(*shuffle))
        }
    }

    pub(super) fn is_elementwise(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Combine(_) | Self::ScaleShift | Self::Copy)
    }

    /// Whether an output channel reads only the input channel of the same number.
    pub(super) fn keeps_channels(&self) -> bool {
        match self {
            Self::Conv(_, outline) => outline.method() == Method::Depthwise,
            _ => !matches!(self, Self::Shuffle(_)),
        }
    }

    /// Whether an operand may be several images side by side in their channels.
    pub(super) fn takes_pieces(&self, operand: usize) -> bool {
        match self {
            Self::Conv(..) => operand == 0,
            Self::Shuffle(_) => false,
            _ => true,
        }
    }

    /// The rows (`axis` 0) or columns of an operand that these of the output need.
    #[inline]
    pub(super) fn needs(&self, operand: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match self {
            Self::Conv(_, outline) if operand == 0 => outline.input_range(axis, outputs),
            Self::Pool { windows, input, .. } => windows[axis].input_range(outputs, input[axis]),
            Self::Resize(resize) if axis == 0 => resize.input_rows(outputs),
            Self::Resize(resize) => resize.input_columns(outputs),
            Self::Pad(pad, _) => pad.input_range(2 + axis, outputs),
            Self::Shuffle(shuffle) => shuffle.input_range(outputs),
            _ => outputs,
        }
    }

    /// The most rows that one output row reads, where the kernel cannot read round a ring's end.
    pub(super) fn rows_to_assemble(&self) -> usize {
        /// Those of cubic interpolation.
        const MOST_TAPS: usize = 4;
        match self {
            Self::Pool { windows, .. } if windows[0].size > 1 => windows[0].extent(),
            Self::Resize(_) => MOST_TAPS,
            Self::Shuffle(shuffle) => shuffle.input_range(0..1).len(),
            _ => 0,
        }
    }

    /// Regions waste no work if they are cut at multiples of this many rows and columns.
    #[inline]
    pub(super) fn tile(&self) -> usize {
        if let Self::Conv(_, outline) = self { outline.tile() } else { 1 }
    }

    /// The multiple of channels at which a region may start, if it need not have them all.
    pub(super) fn channel_step(&self) -> Option<usize> {
        if let Self::Conv(conv, _) = self { Some(conv.filter.channel_step()) } else { None }
    }

    pub(super) fn weight_bytes(&self, channels: usize) -> f64 {
        if let Self::Conv(_, outline) = self { outline.weight_bytes(channels) } else { 0.0 }
    }

    /// The time of the arithmetic in a region of `[channels, rows, columns]`.
    pub(super) fn time(&self, prices: &Prices, region: [usize; 3]) -> f64 {
        let elements = region[0] as f64 * region[1] as f64 * region[2] as f64;
        let function = |unary: Unary| match unary {
            Unary::Activation(activation) if activation.bounds().is_some() => 0.0,
            Unary::Neg | Unary::Abs | Unary::Square => 0.0,
            _ => prices.activation,
        };
        let each = match self {
            Self::Conv(conv, outline) => {
                let activation = conv.epilogue.activation.map_or(0.0, |it| function(it.into()));
                return outline.effort(region) * prices.multiply_add + elements * activation;
            }
            Self::Pool { windows: [rows, columns], .. } => {
                (rows.size + columns.size * rows.stride) as f64 * prices.operation
            }
            Self::Map(unary) => prices.operation + function(*unary),
            Self::Combine(Binary::Pow) => 2.0 * prices.activation,
            Self::Resize(_) => 2.0 * prices.operation,
            Self::Shuffle(_) => 4.0 * prices.operation,
            Self::Pad(..) | Self::Combine(_) | Self::ScaleShift | Self::Copy => prices.operation,
        };
        elements * each
    }
}

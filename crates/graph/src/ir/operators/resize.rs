//! Resizing, and moving pixels between space and channels.

use bandwise_band::{Interpolation as Method, PixelShuffle, Resize, ResizeOptions, ShuffleOrder};

use super::*;

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Change {
    from: usize,
    to: usize,
    /// The scale to step by, if one was asked for rather than a size.
    scale: Option<f64>,
}

impl Change {
    fn none(size: usize) -> Self {
        Self { from: size, to: size, scale: None }
    }

    fn scale(self) -> f64 {
        self.scale.unwrap_or(self.to as f64 / self.from as f64)
    }

    fn is_none(self) -> bool {
        self.from == self.to && self.scale.is_none_or(|scale| scale == 1.0)
    }
}

pub(super) fn resize(cx: &mut Lowering, options: &op::Resize) -> Lowered {
    let changes = changes(cx, options)?;
    let (mut result, shape) =
        (cx.input(0), changes.iter().map(|change| change.to).collect::<Shape>());
    let of = cx.type_of(result);
    let blends_integers = of.is_integer()
        && !matches!(options.interpolation, Interpolation::Nearest(_))
        && !changes.iter().all(|change| change.is_none());
    if blends_integers {
        let wide = if of.size() == 1 { ElementType::F32 } else { ElementType::F64 };
        result = cast(cx, result, wide)?;
    }
    if checked_len(&shape)? == 0 {
        result = cx.constant_zeros(cx.type_of(result), &shape)?;
    } else if let [batch, channels, rows, columns] = changes[..]
        && batch.is_none()
        && channels.is_none()
    {
        result = image(cx, options, result, [rows, columns])?;
    } else {
        for (axis, change) in changes.into_iter().enumerate().filter(|(_, it)| !it.is_none()) {
            result = one_axis(cx, options, result, axis, change)?;
        }
    }
    if blends_integers {
        // The cast saturates, where a cubic overshoots.
        let rounded = map(cx, Unary::Round, result)?;
        result = cast(cx, rounded, of)?;
    }
    Ok(result)
}

fn changes(cx: &Lowering, options: &op::Resize) -> Result<Vec<Change>, Fault> {
    let shape = cx.shape(0);
    let mut changes: Vec<_> = shape.iter().map(|&size| Change::none(size)).collect();
    let listed: Vec<i64> = options.axes.iter().map(|&axis| axis as i64).collect();
    let rank = shape.len();
    let axes = if listed.is_empty() { (0..rank).collect() } else { distinct_axes(&listed, rank)? };
    let (scales, sizes) = (cx.list::<f32>(1)?.unwrap_or_default(), sizes_of(&cx.integers(2)?)?);
    ensure!(
        scales.len() + sizes.len() == axes.len() && (scales.is_empty() || sizes.is_empty()),
        "it needs scales or sizes for axes {axes:?}, but has scales {scales:?} and sizes {sizes:?}"
    );
    for (&axis, &scale) in axes.iter().zip(&scales) {
        ensure!(scale > 0.0 && scale.is_finite(), "scales {scales:?} must be positive and finite");
        // In f32, as exporters reckon it: 10 times the f32 nearest to 0.7 is then 7, and not 6.
        let to = if scale == 1.0 { shape[axis] } else { (shape[axis] as f32 * scale) as usize };
        changes[axis] = Change { from: shape[axis], to, scale: Some(scale.into()) };
    }
    let ratios = axes.iter().zip(&sizes).map(|(&axis, &size)| size as f64 / shape[axis] as f64);
    let scale = match options.aspect {
        Aspect::Stretch => None,
        Aspect::NotLarger => ratios.reduce(f64::min),
        Aspect::NotSmaller => ratios.reduce(f64::max),
    };
    for (&axis, &size) in axes.iter().zip(&sizes) {
        let to = scale.map_or(size, |scale| (scale * shape[axis] as f64 + 0.5) as usize);
        changes[axis] = Change { from: shape[axis], to, scale };
    }
    Ok(changes)
}

fn image(cx: &mut Lowering, options: &op::Resize, value: Id, changes: [Change; 2]) -> Lowered {
    if changes.iter().all(|change| change.is_none()) {
        return Ok(value);
    }
    let mut resolved = match options.interpolation {
        Interpolation::Nearest(rounding) => ResizeOptions::new(Method::Nearest(rounding)),
        Interpolation::Linear => ResizeOptions::linear(),
        Interpolation::Cubic { coefficient, exclude_outside } => {
            ResizeOptions::new(Method::Cubic(coefficient)).exclude_outside(exclude_outside)
        }
    };
    resolved = resolved.coordinates(options.coordinates);
    if changes.iter().any(|change| change.scale.is_some()) {
        resolved = resolved.scales(changes.map(Change::scale));
    }
    let (shape, to) = (cx.shape_of(value), changes.map(|change| change.to));
    let resize = Resize::new(changes.map(|change| change.from), to, resolved)?;
    let step = Traits::local("Resize", Order::LikeFirst).of(resize);
    cx.emit(step, &[value], &[shape[0], shape[1], to[0], to[1]])
}

/// Resizes any axis of any tensor, as the columns of images of one row.
fn one_axis(cx: &mut Lowering, options: &op::Resize, x: Id, axis: usize, by: Change) -> Lowered {
    let mut shape = cx.shape_of(x);
    let (outer, inner) = (checked_len(&shape[..axis])?, checked_len(&shape[axis + 1..])?);
    let lines = cx.reshape(x, &[outer, by.from, inner, 1])?;
    let lines = cx.permute(lines, &axis_last(4, 1))?;
    let lines = image(cx, options, lines, [Change::none(1), by])?;
    let lines = cx.permute(lines, &[0, 3, 1, 2])?;
    shape[axis] = by.to;
    cx.reshape(lines, &shape)
}

pub(super) fn shuffle(cx: &mut Lowering, blocks: &Blocks, to_space: bool) -> Lowered {
    let [batch, channels, rows, columns] = cx.shape(0)[..] else {
        fail!("its input has shape {:?}, but must have 4 axes", cx.shape(0));
    };
    let order =
        if blocks.channel_major { ShuffleOrder::ChannelMajor } else { ShuffleOrder::BlockMajor };
    let make = if to_space { PixelShuffle::new } else { PixelShuffle::inverse };
    let shuffle = make([rows, columns], blocks.size, order)?;
    let [rows, columns] = shuffle.output_size();
    let shape = [batch, shuffle.output_channels(channels)?, rows, columns];
    cx.emit(Traits::local("PixelShuffle", Order::LikeFirst).of(shuffle), &[cx.input(0)], &shape)
}

//! Resizing, and moving pixels between space and channels.

use bandwise_band::{Interpolation as Method, PixelShuffle, Resize, ResizeOptions, ShuffleOrder};
use bandwise_tensor::stages::Planes;

use super::*;

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Change {
    from: usize,
    to: usize,
    /// The scale to step by, if one was asked for rather than a size.
    scale: Option<f64>,
    /// Where its first and last outputs lie, from 0 to 1.
    crop: Option<[f64; 2]>,
}

impl Change {
    fn none(size: usize) -> Self {
        Self { from: size, to: size, scale: None, crop: None }
    }

    fn scale(self) -> f64 {
        self.scale.unwrap_or(self.to as f64 / self.from as f64)
    }

    fn is_none(self) -> bool {
        self.crop.is_none() && self.from == self.to && self.scale.is_none_or(|scale| scale == 1.0)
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
    } else if let [batch, channels, ref sides @ ..] = changes[..]
        && batch.is_none()
        && channels.is_none()
        && matches!(sides.len(), 2 | 3)
        && sides.iter().all(|side| side.crop.is_none())
    {
        result = match *sides {
            [depth, rows, columns] => volume(cx, options, result, depth, [rows, columns])?,
            _ => image(cx, options, result, [sides[0], sides[1]])?,
        };
    } else {
        for (axis, change) in changes.iter().enumerate().filter(|(_, it)| !it.is_none()) {
            result = one_axis(cx, options, result, axis, *change)?;
        }
        for (axis, change) in changes.into_iter().enumerate() {
            result = filled_outside(cx, result, axis, change, options.fill)?;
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
        changes[axis] = Change { from: shape[axis], to, scale: Some(scale.into()), crop: None };
    }
    let ratios = axes.iter().zip(&sizes).map(|(&axis, &size)| size as f64 / shape[axis] as f64);
    let scale = match options.aspect {
        Aspect::Stretch => None,
        Aspect::NotLarger => ratios.reduce(f64::min),
        Aspect::NotSmaller => ratios.reduce(f64::max),
    };
    for (&axis, &size) in axes.iter().zip(&sizes) {
        let to = scale.map_or(size, |scale| (scale * shape[axis] as f64 + 0.5) as usize);
        changes[axis] = Change { from: shape[axis], to, scale, crop: None };
    }
    if let Some(region) = cx.list::<f64>(3)?.filter(|region| !region.is_empty()) {
        let fits = region.len() == 2 * axes.len() && region.iter().all(|end| end.is_finite());
        ensure!(
            fits,
            "its region {region:?} must have two finite numbers for each of axes {axes:?}"
        );
        for (at, &axis) in axes.iter().enumerate() {
            let (ends, change) = ([region[at], region[axes.len() + at]], &mut changes[axis]);
            change.crop = Some(ends).filter(|_| ends != [0.0, 1.0] || change.from != change.to);
        }
    }
    Ok(changes)
}

fn resolved(options: &op::Resize, changes: [Change; 2]) -> Result<Resize, Fault> {
    let (method, excludes) = match options.interpolation {
        Interpolation::Nearest(rounding) => (Method::Nearest(rounding), false),
        Interpolation::Linear => (Method::Linear, false),
        Interpolation::Cubic { coefficient, exclude_outside } => {
            (Method::Cubic(coefficient), exclude_outside)
        }
    };
    let mut resolved = ResizeOptions::new(method).coordinates(options.coordinates);
    resolved =
        resolved.exclude_outside(excludes || options.exclude_outside).antialias(options.antialias);
    if changes.iter().any(|change| change.scale.is_some()) {
        resolved = resolved.scales(changes.map(Change::scale));
    }
    if changes.iter().any(|change| change.crop.is_some()) {
        resolved = resolved.crop(changes.map(|change| change.crop.unwrap_or([0.0, 1.0])));
    }
    Ok(Resize::new(changes.map(|change| change.from), changes.map(|change| change.to), resolved)?)
}

fn image(cx: &mut Lowering, options: &op::Resize, value: Id, changes: [Change; 2]) -> Lowered {
    if changes.iter().all(|change| change.is_none()) {
        return Ok(value);
    }
    let (resize, shape) = (resolved(options, changes)?, cx.shape_of(value));
    let (bytes, step) =
        (resize.table_bytes(), Traits::local("Resize", Order::LikeFirst).of(resize));
    let result = cx.emit(step, &[value], &[shape[0], shape[1], changes[0].to, changes[1].to])?;
    Ok(cx.net.holding(result, bytes))
}

/// Plane by plane, and then along the depth.
fn volume(
    cx: &mut Lowering,
    options: &op::Resize,
    x: Id,
    depth: Change,
    sides: [Change; 2],
) -> Lowered {
    let (mut result, shape, area) = (cx.flattened(x)?, cx.shape_of(x), sides[0].to * sides[1].to);
    if !sides.iter().all(|side| side.is_none()) {
        let resize = resolved(options, sides)?;
        let (bytes, step) = (
            resize.table_bytes(),
            Traits::local("Resize", Order::LikeFirst).of(Planes::resize(resize)),
        );
        result = cx.emit(step, &[result], &[shape[0], shape[1], depth.from, area])?;
        cx.net.holding(result, bytes);
    }
    result = image(cx, options, result, [depth, Change::none(area)])?;
    cx.unflattened(result, &[shape[0], shape[1], depth.to, sides[0].to, sides[1].to])
}

/// Puts `fill` where a crop has left the input.
fn filled_outside(cx: &mut Lowering, x: Id, axis: usize, change: Change, fill: f32) -> Lowered {
    let is_within = |ends: &[f64; 2]| ends.iter().all(|end| (0.0..=1.0).contains(end));
    let Some([start, end]) = change.crop.filter(|ends| !is_within(ends)) else { return Ok(x) };
    let inside = generate::sequence(cx, change.to, move |at| {
        let (at, steps) = if change.to == 1 { (1, 2) } else { (at, change.to - 1) };
        let last = change.from as f64 - 1.0;
        (0.0..=last).contains(&(at as f64 * (end - start) * last / steps as f64 + start * last))
    })?;
    let along: Shape =
        (axis..cx.net.shape(x).len()).map(|at| if at == axis { change.to } else { 1 }).collect();
    let inputs = [cx.reshape(inside, &along)?, x, number(cx, fill.into(), x)?];
    emit(cx, Function::Select, &inputs, cx.type_of(x))
}

/// Resizes any axis of any tensor, as the columns of images of one row.
fn one_axis(cx: &mut Lowering, options: &op::Resize, x: Id, axis: usize, by: Change) -> Lowered {
    let mut shape = cx.shape_of(x);
    let (outer, inner) = (checked_len(&shape[..axis])?, checked_len(&shape[axis + 1..])?);
    let lines = cx.reshape(x, &[outer, by.from, inner, 1])?;
    let lines = cx.permute(lines, &axis_last(4, 1))?;
    let forwards =
        Change { crop: by.crop.map(|[start, end]| [start.min(end), start.max(end)]), ..by };
    let mut lines = image(cx, options, lines, [Change::none(1), forwards])?;
    if forwards.crop != by.crop {
        lines = cx.slice(lines, 3, (by.to - 1, -1, by.to))?;
    }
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

//! Resizing along any axes of a tensor.
//!
//! The one kernel resizes the rows and columns of images. A volume takes it twice, and any other
//! resize takes it once for each axis that changes.

mod axes;

use bandwise_band::{Resize, ResizeOptions};
use bandwise_ops::Unary;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::Planes;

use self::axes::{AxisResize, Crop};
use super::elementwise::{cast, map, scalar_like, select};
use super::generate::tabulate;
use super::shape::reverse;
use crate::error::Fault;
use crate::ir::op::{self, Interpolation};
use crate::ir::{Id, Lowered, Lowering, Order, Shape, Traits, checked_len};

/// Lowers `Op::Resize`.
pub(super) fn resize(cx: &mut Lowering, options: &op::Resize) -> Lowered {
    let axes = axes::resolve(cx, options)?;
    let input = cx.input(0);
    let input_type = cx.type_of(input);
    let only_copies = matches!(options.interpolation, Interpolation::Nearest(_))
        || axes.iter().all(AxisResize::is_identity);
    if only_copies || !input_type.is_integer() {
        return resize_tensor(cx, options, input, &axes);
    }

    // Integers are interpolated as floats. Where a cubic overshoots, the cast back saturates.
    let float_type = if input_type.size() == 1 { ElementType::F32 } else { ElementType::F64 };
    let floats = cast(cx, input, float_type)?;
    let resized = resize_tensor(cx, options, floats, &axes)?;
    let rounded = map(cx, Unary::Round, resized)?;
    cast(cx, rounded, input_type)
}

/// Resizes `input` in the fewest passes of the kernel that its changing axes allow.
fn resize_tensor(
    cx: &mut Lowering,
    options: &op::Resize,
    input: Id,
    axes: &[AxisResize],
) -> Lowered {
    let output_shape: Shape = axes.iter().map(|axis| axis.output_len).collect();
    if checked_len(&output_shape)? == 0 {
        return cx.constant_zeros(cx.type_of(input), &output_shape);
    }

    let keeps_batch_and_channels = axes.iter().take(2).all(AxisResize::is_identity);
    let is_plain = keeps_batch_and_channels && axes.iter().all(|axis| axis.crop.is_none());
    match *axes {
        [_, _, rows, columns] if is_plain => resize_images(cx, options, input, rows, columns),
        [_, _, depth, rows, columns] if is_plain => {
            resize_volumes(cx, options, input, depth, rows, columns)
        }
        _ => resize_each_axis(cx, options, input, axes),
    }
}

/// Resizes the rows and columns of `[batch, channels, rows, columns]`.
fn resize_images(
    cx: &mut Lowering,
    options: &op::Resize,
    images: Id,
    rows: AxisResize,
    columns: AxisResize,
) -> Lowered {
    if rows.is_identity() && columns.is_identity() {
        return Ok(images);
    }
    let kernel = kernel(options, rows, columns)?;
    let table_bytes = kernel.table_bytes();
    let shape = cx.shape_of(images);
    let output_shape = [shape[0], shape[1], rows.output_len, columns.output_len];

    let step = Traits::local("Resize", Order::LikeFirst).of(kernel);
    let result = cx.emit(step, &[images], &output_shape)?;
    cx.net.record_held_bytes(result, table_bytes);
    Ok(result)
}

/// Resizes `[batch, channels, depth, rows, columns]` plane by plane, and then along the depth.
fn resize_volumes(
    cx: &mut Lowering,
    options: &op::Resize,
    volumes: Id,
    depth: AxisResize,
    rows: AxisResize,
    columns: AxisResize,
) -> Lowered {
    let shape = cx.shape_of(volumes);
    let batch = shape[0];
    let channels = shape[1];
    let output_area = rows.output_len * columns.output_len;

    let mut planes = cx.image_form(volumes)?;
    if !rows.is_identity() || !columns.is_identity() {
        let kernel = kernel(options, rows, columns)?;
        let table_bytes = kernel.table_bytes();
        let step = Traits::local("Resize", Order::LikeFirst).of(Planes::resize(kernel));
        planes = cx.emit(step, &[planes], &[batch, channels, depth.input_len, output_area])?;
        cx.net.record_held_bytes(planes, table_bytes);
    }

    let result = resize_images(cx, options, planes, depth, AxisResize::identity(output_area))?;
    let output_shape = [batch, channels, depth.output_len, rows.output_len, columns.output_len];
    cx.restore_form(result, &output_shape)
}

/// Resizes one axis after another, and then fills what the crops have put outside the input.
fn resize_each_axis(
    cx: &mut Lowering,
    options: &op::Resize,
    input: Id,
    axes: &[AxisResize],
) -> Lowered {
    let mut result = input;
    for (axis, &resize) in axes.iter().enumerate() {
        if !resize.is_identity() {
            result = resize_axis(cx, options, result, axis, resize)?;
        }
    }
    for (axis, &resize) in axes.iter().enumerate() {
        result = fill_outside(cx, result, axis, resize, options.fill)?;
    }
    Ok(result)
}

/// Resizes any one axis of a tensor, by seeing it as the columns of images that have one row.
fn resize_axis(
    cx: &mut Lowering,
    options: &op::Resize,
    input: Id,
    axis: usize,
    resize: AxisResize,
) -> Lowered {
    const COLUMN_AXIS: usize = 3;

    let mut shape = cx.shape_of(input);
    let outer = checked_len(&shape[..axis])?;
    let inner = checked_len(&shape[axis + 1..])?;
    let lines = cx.reshape(input, &[outer, resize.input_len, inner, 1])?;
    // The images are `[outer, inner, 1, input_len]`.
    let lines = cx.permute(lines, &[0, 2, 3, 1])?;

    // The kernel crops only forwards, so a crop that runs backwards is reversed afterwards.
    let forwards = AxisResize { crop: resize.crop.map(Crop::forwards), ..resize };
    let mut lines = resize_images(cx, options, lines, AxisResize::identity(1), forwards)?;
    if forwards.crop != resize.crop {
        lines = reverse(cx, lines, COLUMN_AXIS)?;
    }

    // The resized axis goes back to its place, in `[outer, output_len, inner, 1]`.
    let lines = cx.permute(lines, &[0, 3, 1, 2])?;
    shape[axis] = resize.output_len;
    cx.reshape(lines, &shape)
}

/// Puts `fill` in the outputs along `axis` that a crop has placed outside the input.
fn fill_outside(
    cx: &mut Lowering,
    resized: Id,
    axis: usize,
    resize: AxisResize,
    fill: f32,
) -> Lowered {
    let crop = match resize.crop {
        Some(crop) if !crop.is_inside_input() => crop,
        _ => return Ok(resized),
    };
    let is_inside = tabulate(cx, resize.output_len, move |output| {
        let last_input = resize.input_len as f64 - 1.0;
        (0.0..=last_input).contains(&cropped_position(crop, output, resize.output_len, last_input))
    })?;

    // The mask broadcasts along all the other axes.
    let mut mask_shape = Shape::from_elem(1, cx.net.shape(resized).len() - axis);
    mask_shape[0] = resize.output_len;
    let is_inside = cx.reshape(is_inside, &mask_shape)?;
    let fill = scalar_like(cx, fill.into(), resized)?;
    select(cx, is_inside, resized, fill)
}

/// Where an output lies along an input whose positions run from 0 to `last_input`. The outputs span
/// the crop evenly, and a single output lies in its middle.
fn cropped_position(crop: Crop, output: usize, output_len: usize, last_input: f64) -> f64 {
    let extent = crop.end - crop.start;
    let offset = if output_len == 1 {
        extent * last_input / 2.0
    } else {
        output as f64 * extent * last_input / (output_len - 1) as f64
    };
    offset + crop.start * last_input
}

/// The kernel that resizes the rows and columns of images.
fn kernel(options: &op::Resize, rows: AxisResize, columns: AxisResize) -> Result<Resize, Fault> {
    let mut excludes_outside = options.exclude_outside;
    let interpolation = match options.interpolation {
        Interpolation::Nearest(rounding) => bandwise_band::Interpolation::Nearest(rounding),
        Interpolation::Linear => bandwise_band::Interpolation::Linear,
        Interpolation::Cubic { coefficient, exclude_outside } => {
            excludes_outside |= exclude_outside;
            bandwise_band::Interpolation::Cubic(coefficient)
        }
    };
    let mut settings = ResizeOptions::new(interpolation)
        .coordinates(options.coordinates)
        .exclude_outside(excludes_outside)
        .antialias(options.antialias);
    if rows.scale.is_some() || columns.scale.is_some() {
        settings = settings.scales([rows.effective_scale(), columns.effective_scale()]);
    }
    if rows.crop.is_some() || columns.crop.is_some() {
        let row_crop = rows.crop.unwrap_or(Crop::WHOLE);
        let column_crop = columns.crop.unwrap_or(Crop::WHOLE);
        settings =
            settings.crop([[row_crop.start, row_crop.end], [column_crop.start, column_crop.end]]);
    }

    let input_size = [rows.input_len, columns.input_len];
    let output_size = [rows.output_len, columns.output_len];
    Ok(Resize::new(input_size, output_size, settings)?)
}

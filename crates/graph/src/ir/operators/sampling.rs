//! Operations that read images between their pixels. Their kernels take channels last.

use bandwise_ops::raw::{Deformation, GridSample, RoiAlign, Sliding, elements, roi_max};

use super::shape::move_axis;
use super::window::{Image, slide, windows};
use super::*;

/// Rows of channels, as a tensor of `leading` axes with the channels in second place.
fn channels_second(cx: &mut Lowering, rows: Id, leading: &[usize]) -> Lowered {
    let shape = [leading, &cx.net.shape(rows)[1..]].concat();
    let result = cx.reshape(rows, &shape)?;
    move_axis(cx, result, -1, 1)
}

pub(super) fn grid_sample(cx: &mut Lowering, options: &op::GridSample) -> Lowered {
    let (shape, points) = (cx.shape(0), cx.shape(1));
    let axes = shape.len().saturating_sub(2);
    let fits = (1..=4).contains(&axes) && points.len() == axes + 2 && points[axes + 1] == axes;
    ensure!(fits && points[0] == shape[0], "a grid {points:?} does not suit images {shape:?}");
    let (&op::GridSample { sampling, boundary, align_corners }, leading) =
        (options, &points[..=axes]);
    let kernel = GridSample { sampling, boundary, align_corners };
    let cost = f64::from(1 << axes) * (2.0 + 400.0 / shape[1].max(1) as f64);
    let step = by_rows("GridSample", (cost, 0), move |mut call, first| {
        kernel.compute(call.isa(), [call.input(0)?, call.input(1)?], first, rows_of(&mut call)?);
        Ok(())
    });
    let grid = cast(cx, cx.input(1), ElementType::F32)?;
    let grid = cx.reshape(grid, &[shape[0], checked_len(&leading[1..])?, axes])?;
    let inputs = [move_axis(cx, cx.input(0), 1, -1)?, grid];
    let rows = cx.emit(step, &inputs, &[checked_len(leading)?, shape[1]])?;
    channels_second(cx, rows, leading)
}

pub(super) fn affine_grid(cx: &mut Lowering, align_corners: bool) -> Lowered {
    let (matrices, given, shape) = (cx.input(0), cx.shape(0), sizes_of(&cx.integers(1)?)?);
    let axes = shape.len().saturating_sub(2);
    let fits = axes > 0 && given[..] == [shape[0], axes, axes + 1];
    ensure!(fits, "matrices {given:?} do not suit images {shape:?}");
    let column = |cx: &mut Lowering, column: usize| {
        let column = cx.slice(matrices, 2, (column, 1, 1))?;
        cx.reshape(column, &[&[shape[0]], &vec![1; axes][..], &[axes]].concat())
    };
    let mut grid = column(cx, axes)?;
    for (axis, &len) in shape[2..].iter().enumerate() {
        let span = (len.saturating_sub(usize::from(align_corners))).max(1) as f64;
        let centres =
            generate::sequence(cx, len, move |at| (2.0 * at as f64 + 1.0 - len as f64) / span)?;
        let centres = cast(cx, centres, cx.type_of(matrices))?;
        let centres = cx.reshape(centres, &[&[len], &vec![1; axes - axis][..]].concat())?;
        let factors = column(cx, axes - 1 - axis)?;
        let term = combine(cx, Binary::Mul, factors, centres)?;
        grid = combine(cx, Binary::Add, grid, term)?;
    }
    Ok(grid)
}

/// With a third input it aligns, and without it takes the largest of whole pixels.
pub(super) fn pool_boxes(cx: &mut Lowering, options: &op::RoiAlign) -> Lowered {
    let &op::RoiAlign { bins, samples, scale, half_pixel, largest } = options;
    let (image, boxes, owners) = (Image::of(cx, 2)?, cx.shape(1), cx.optional(2));
    let numbers = if owners.is_some() { 4 } else { 5 };
    ensure!(
        boxes.len() == 2 && boxes[1] == numbers,
        "its boxes {boxes:?} must be rows of {numbers}"
    );
    let mut inputs = vec![move_axis(cx, cx.input(0), 1, -1)?, cx.input(1)];
    if let Some(owners) = owners {
        ensure!(
            cx.shape(2)[..] == boxes[..1],
            "{:?} images do not suit boxes {boxes:?}",
            cx.shape(2)
        );
        inputs.push(cast(cx, owners, ElementType::I64)?);
    }
    let kernel = RoiAlign { bins, samples, scale, half_pixel, largest };
    let step = by_rows(lookup(&cx.node.op).name, (40.0, 0), move |mut call, first| {
        let (views, output) = ([call.input(0)?, call.input(1)?], rows_of(&mut call)?);
        Ok(match call.optional_input(2) {
            Some(owners) => kernel.compute(call.isa(), views, elements(&owners)?, first, output),
            None => roi_max(bins, scale, views, first, output),
        }?)
    });
    let leading = [boxes[0], bins[0], bins[1]];
    let rows = cx.emit(step, &inputs, &[checked_len(&leading)?, image.channels])?;
    channels_second(cx, rows, &leading)
}

/// What each tap reads is written out, and multiplied by the weights.
pub(super) fn deform_conv(cx: &mut Lowering, options: &op::Conv, offset_groups: usize) -> Lowered {
    let (weights, groups) = (cx.shape(1), options.groups);
    ensure!(matches!(weights.len(), 3..=5), "its weights {weights:?} must have 3 to 5 axes");
    let (axes, taps, outputs) = (weights.len() - 2, checked_len(&weights[2..])?, weights[0]);
    let Image { batch, channels, size } = Image::of(cx, axes)?;
    let divide = |groups: usize, channels: usize| {
        (1..=channels).contains(&groups) && channels.is_multiple_of(groups)
    };
    let fits = divide(groups, outputs)
        && divide(offset_groups, channels)
        && weights[1] * groups == channels;
    ensure!(
        fits,
        "weights {weights:?} in {groups} groups, with {offset_groups} of offsets, do not suit {channels} channels"
    );
    let mut windows = windows(&weights[2..], &options.strides, &options.dilations)?;
    let places = slide(&mut windows, &options.padding, &size)?;
    let (leading, each) = ([&[batch], &places[..]].concat(), checked_len(&[offset_groups, taps])?);
    let per_place = |count: usize| [&[batch, count], &places[..]].concat();
    let one = cx.constant(&[1.0f32], &[])?;
    let factors = cx.optional(4).map_or_else(|| cx.stretch(one, &per_place(each)), Ok)?;
    let mut inputs = vec![move_axis(cx, cx.input(0), 1, -1)?];
    for (value, expected) in [(cx.input(2), per_place(each * axes)), (factors, per_place(each))] {
        let given = cx.shape_of(value);
        ensure!(
            given[..] == expected,
            "its offsets or factors are {given:?}, but must be {expected:?}"
        );
        inputs.push(move_axis(cx, value, 1, -1)?);
    }
    let sliding = Sliding { windows: windows.to_vec(), size, places: places.clone() };
    let (kernel, rows) = (Deformation { sliding, groups: offset_groups }, checked_len(&leading)?);
    let step = by_rows("DeformConv", (16.0, 0), move |mut call, first| {
        let views = [call.input(0)?, call.input(1)?, call.input(2)?];
        kernel.compute(call.isa(), views, first, rows_of(&mut call)?);
        Ok(())
    });
    let columns = cx.emit(step, &inputs, &[rows, checked_len(&[taps, channels])?])?;
    let columns = cx.reshape(columns, &[rows, taps, groups, weights[1]])?;
    let columns = cx.permute(columns, &[2, 0, 1, 3])?;
    let matrices = cx.reshape(cx.input(1), &[groups, outputs / groups, weights[1], taps])?;
    let matrices = cx.permute(matrices, &[0, 3, 2, 1])?;
    let depth = taps * weights[1];
    let sides = [
        cx.reshape(columns, &[groups, rows, depth])?,
        cx.reshape(matrices, &[groups, depth, outputs / groups])?,
    ];
    let sums = matmul::multiply(cx, &sides, None)?;
    let sums = cx.permute(sums, &[1, 0, 2])?;
    let mut sums = cx.reshape(sums, &[rows, outputs])?;
    if let Some(bias) = cx.optional(3) {
        ensure!(
            cx.shape(3)[..] == [outputs],
            "its bias is {:?}, for {outputs} channels",
            cx.shape(3)
        );
        sums = combine(cx, Binary::Add, sums, bias)?;
    }
    channels_second(cx, sums, &leading)
}

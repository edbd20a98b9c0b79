//! Operators that read images between their pixels: grid sampling, and pools of boxes.
//!
//! Their kernels take images with the channels last, and write a row of channels for each output
//! pixel.

use std::num::NonZeroUsize;

use bandwise_ops::Binary;
use bandwise_ops::sampling::{GridSample, RoiAlign, RoiMaxPool};
use bandwise_storage::ElementType;

use super::axes::{join_shapes, to_sizes};
use super::elementwise::{cast, combine};
use super::generate::tabulate;
use super::shape::move_axis;
use super::steps::{by_rows, output_rows};
use super::window::Image;
use crate::error::{Fault, ensure};
use crate::ir::{Id, Lowered, Lowering, Operation, Shape, checked_len, op};

/// The most spatial axes of the images that a grid samples.
const MAX_GRID_AXES: usize = 4;
/// The cost of finding one of the pixels around a point, for all channels, in simple operations.
const FIND_PIXEL_OPERATIONS: f64 = 400.0;
/// The cost of weighting and adding one channel of such a pixel, in simple operations.
const ADD_PIXEL_OPERATIONS: f64 = 2.0;
/// The cost of one channel of one bin of a box, in simple operations.
const BIN_OPERATIONS: f64 = 40.0;

/// A view of `[batch, channels, ..]` as `[batch, .., channels]`.
pub(super) fn channels_last(cx: &mut Lowering, images: Id) -> Lowered {
    move_axis(cx, images, 1, -1)
}

/// A view of a matrix that has a row of channels for each pixel, as `[batch, channels, ..]`.
/// `pixels_shape` is the batch and then the spatial sizes.
pub(super) fn rows_as_images(cx: &mut Lowering, rows: Id, pixels_shape: &[usize]) -> Lowered {
    let channels = cx.net.shape(rows)[1];
    let images = cx.reshape(rows, &join_shapes(&[pixels_shape, &[channels]]))?;
    move_axis(cx, images, -1, 1)
}

/// Lowers `Op::GridSample`.
pub(super) fn grid_sample(cx: &mut Lowering, options: &op::GridSample) -> Lowered {
    let images_shape = cx.shape(0);
    let grid_shape = cx.shape(1);
    let axes = images_shape.len().saturating_sub(2);
    let suits = (1..=MAX_GRID_AXES).contains(&axes)
        && grid_shape.len() == images_shape.len()
        && grid_shape.last() == Some(&axes)
        && grid_shape[0] == images_shape[0];
    ensure!(suits, "a grid {grid_shape:?} does not suit images {images_shape:?}");
    let batch = images_shape[0];
    let channels = images_shape[1];
    let points_shape = &grid_shape[..=axes];

    let &op::GridSample { sampling, boundary, align_corners } = options;
    let kernel = GridSample { sampling, boundary, align_corners };
    // A point lies between two pixels on each axis.
    let pixels_per_point = f64::from(1 << axes);
    let pixel_operations = ADD_PIXEL_OPERATIONS + FIND_PIXEL_OPERATIONS / channels.max(1) as f64;
    let step =
        by_rows("GridSample", pixels_per_point * pixel_operations, move |mut call, first_point| {
            let images = call.input(0)?;
            let grid = call.input(1)?;
            Ok(kernel.compute(call.isa(), images, grid, first_point, output_rows(&mut call)?)?)
        });

    let grid = cast(cx, cx.input(1), ElementType::F32)?;
    let grid = cx.reshape(grid, &[batch, checked_len(&points_shape[1..])?, axes])?;
    let images = channels_last(cx, cx.input(0))?;
    let rows = cx.emit(step, &[images, grid], &[checked_len(points_shape)?, channels])?;
    rows_as_images(cx, rows, points_shape)
}

/// Lowers `Op::AffineGrid`. A point is the last column of its image's matrix, plus each other
/// column times one of its pixel's coordinates.
pub(super) fn affine_grid(cx: &mut Lowering, align_corners: bool) -> Lowered {
    let matrices = cx.input(0);
    let matrices_shape = cx.shape(0);
    let images_shape = to_sizes(&cx.integers(1)?)?;
    let axes = images_shape.len().saturating_sub(2);
    ensure!(
        axes > 0 && matrices_shape[..] == [images_shape[0], axes, axes + 1],
        "matrices {matrices_shape:?} do not suit images {images_shape:?}"
    );

    // One column of each matrix, in a shape that broadcasts to the grid's `[batch, .., axes]`.
    let column_shape = join_shapes(&[&[images_shape[0]], &Shape::from_elem(1, axes), &[axes]]);
    let column = |cx: &mut Lowering, index: usize| {
        let column = cx.narrow(matrices, 2, index..index + 1)?;
        cx.reshape(column, &column_shape)
    };

    let last_column = axes;
    let mut grid = column(cx, last_column)?;
    for (axis, &len) in images_shape[2..].iter().enumerate() {
        let coordinates = pixel_centres(cx, len, align_corners)?;
        let coordinates = cast(cx, coordinates, cx.type_of(matrices))?;
        let along_axis = join_shapes(&[&[len], &Shape::from_elem(1, axes - axis)]);
        let coordinates = cx.reshape(coordinates, &along_axis)?;
        // The first column is for the last axis.
        let factors = column(cx, axes - 1 - axis)?;
        let term = combine(cx, Binary::Mul, factors, coordinates)?;
        grid = combine(cx, Binary::Add, grid, term)?;
    }
    Ok(grid)
}

/// The `f64` coordinates of the centres of `len` pixels. With `align_corners`, -1 and 1 are the
/// centres of the outer pixels, and otherwise their edges.
fn pixel_centres(cx: &mut Lowering, len: usize, align_corners: bool) -> Lowered {
    let span = if align_corners { len.saturating_sub(1) } else { len };
    let span = span.max(1) as f64;
    tabulate(cx, len, move |pixel| (2.0 * pixel as f64 + 1.0 - len as f64) / span)
}

/// Lowers `Op::RoiAlign`.
pub(super) fn roi_align(cx: &mut Lowering, options: &op::RoiAlign) -> Lowered {
    // A box is `[left, top, right, bottom]`.
    check_images_and_boxes(cx, 4)?;
    let boxes_shape = cx.shape(1);
    let indices_shape = cx.shape(2);
    ensure!(
        indices_shape[..] == boxes_shape[..1],
        "{indices_shape:?} images do not suit boxes {boxes_shape:?}"
    );

    let &op::RoiAlign { bins, samples, scale, half_pixel, largest } = options;
    let kernel = RoiAlign { bins, samples: NonZeroUsize::new(samples), scale, half_pixel, largest };
    let step = by_rows("RoiAlign", BIN_OPERATIONS, move |mut call, first_bin| {
        let images = call.input(0)?;
        let boxes = call.input(1)?;
        let image_indices = call.any_input(2)?.elements()?;
        let output = output_rows(&mut call)?;
        Ok(kernel.compute(call.isa(), images, boxes, image_indices, first_bin, output)?)
    });
    let images = channels_last(cx, cx.input(0))?;
    let boxes = cx.input(1);
    let image_indices = cast(cx, cx.input(2), ElementType::I64)?;
    emit_bins(cx, step, &[images, boxes, image_indices], bins)
}

/// Lowers `Op::MaxRoiPool`.
pub(super) fn max_roi_pool(cx: &mut Lowering, options: &op::RoiAlign) -> Lowered {
    // A box is `[image, left, top, right, bottom]`.
    check_images_and_boxes(cx, 5)?;
    let kernel = RoiMaxPool { bins: options.bins, scale: options.scale };
    let step = by_rows("MaxRoiPool", BIN_OPERATIONS, move |mut call, first_bin| {
        let images = call.input(0)?;
        let boxes = call.input(1)?;
        Ok(kernel.compute(images, boxes, first_bin, output_rows(&mut call)?)?)
    });
    let images = channels_last(cx, cx.input(0))?;
    let boxes = cx.input(1);
    emit_bins(cx, step, &[images, boxes], options.bins)
}

/// Checks that the node's first inputs are planar images, and boxes of `box_len` numbers each.
fn check_images_and_boxes(cx: &Lowering, box_len: usize) -> Result<(), Fault> {
    Image::of_input(cx, 2)?;
    let shape = cx.shape(1);
    ensure!(
        shape.len() == 2 && shape[1] == box_len,
        "its boxes {shape:?} must be rows of {box_len}"
    );
    Ok(())
}

/// Emits a step that pools each of the node's boxes into bins, and returns an image for each box.
fn emit_bins(cx: &mut Lowering, step: Operation, inputs: &[Id], bins: [usize; 2]) -> Lowered {
    let channels = cx.shape(0)[1];
    let box_count = cx.shape(1)[0];
    let [bin_rows, bin_columns] = bins;
    let bins_shape = [box_count, bin_rows, bin_columns];
    let rows = cx.emit(step, inputs, &[checked_len(&bins_shape)?, channels])?;
    rows_as_images(cx, rows, &bins_shape)
}

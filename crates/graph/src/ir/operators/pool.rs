//! Max and average pools, and the other operators on windows that have no weights.

use bandwise_ops::Pool;
use bandwise_ops::sliding::{IndexOrder, SlidingWindows};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::{self, Planes};
use bandwise_view::Window;

use super::axes::{join_shapes, to_sizes};
use super::steps::{by_rows, emit_as, output_rows};
use super::window::{
    Image, pad_windows, restore_spatial_axes, to_three_axes, unpadded_pool_windows,
    unpadded_windows,
};
use crate::error::ensure;
use crate::ir::{Id, Lowered, Lowering, Order, Traits, checked_len, op};

/// The cost of one tap in the kernels that visit a tap at a time, in simple operations.
const TAP_OPERATIONS: f64 = 40.0;

/// Lowers `Op::MaxPool`.
pub(super) fn max_pool(cx: &mut Lowering, options: &op::Pool) -> Lowered {
    pool(cx, "MaxPool", options, Pool::max)
}

/// Lowers `Op::AveragePool`.
pub(super) fn average_pool(cx: &mut Lowering, options: &op::Pool) -> Lowered {
    pool(cx, "AveragePool", options, |rows, columns| {
        Pool::average(rows, columns).count_padding(options.count_padding)
    })
}

/// Lowers a pool over one to three spatial axes. `planar_pool` makes its kernel for a window along
/// the rows and a window along the columns.
fn pool(
    cx: &mut Lowering,
    kind: &'static str,
    options: &op::Pool,
    planar_pool: impl Fn(Window, Window) -> Pool,
) -> Lowered {
    let mut windows = unpadded_pool_windows(options)?;
    let image = Image::of_input(cx, windows.len())?;
    let output_size = pad_windows(&mut windows, &options.padding, &image.size)?;
    let [depth_window, row_window, column_window] = to_three_axes(&windows, Window::new(1))?;

    let input = image.stage_input(cx)?;
    let output_shape = image.stage_shape(image.channels, &output_size);
    let kernel = planar_pool(row_window, column_window);
    let output = if let [depth, rows, columns] = image.size[..] {
        // A volume is pooled plane by plane, and then along its depth.
        let [batch, channels, _, output_area] = output_shape;
        let output_columns = output_size[2];
        let stage = Planes::pool(kernel, [rows, columns], output_columns);
        let step = Traits::local(kind, Order::LikeFirst).of(stage);
        let planes = cx.emit(step, &[input], &[batch, channels, depth, output_area])?;
        let depth_kernel = planar_pool(depth_window, Window::new(1));
        emit_pool(cx, kind, depth_kernel, planes, &output_shape)?
    } else {
        emit_pool(cx, kind, kernel, input, &output_shape)?
    };
    restore_spatial_axes(cx, output, &output_size)
}

/// The mean of the `size` rows around each row of some images, with zeros outside them.
pub(super) fn mean_of_rows(cx: &mut Lowering, images: Id, size: usize) -> Lowered {
    let window = unpadded_windows(&[size], &[], &[])?[0];
    let rows_above = (size - 1) / 2;
    let rows_below = size / 2;
    let window = window.padding(rows_above, rows_below);
    let kernel = Pool::average(window, Window::new(1)).count_padding(true);
    emit_pool(cx, "AveragePool", kernel, images, &cx.shape_of(images))
}

/// Emits a pool of `images`, which have four axes.
fn emit_pool(
    cx: &mut Lowering,
    kind: &'static str,
    kernel: Pool,
    images: Id,
    output_shape: &[usize],
) -> Lowered {
    let shape = cx.net.shape(images);
    let rows = shape[2];
    let columns = shape[3];
    let stage = stages::Pool { pool: kernel, input: [rows, columns], rank: 4 };
    cx.emit(Traits::local(kind, Order::LikeFirst).of(stage), &[images], output_shape)
}

/// Lowers `Op::MaxPoolIndices`, to a step that writes a row for each channel of each image.
pub(super) fn max_pool_indices(
    cx: &mut Lowering,
    options: &op::Pool,
    column_major: bool,
) -> Lowered {
    let mut windows = unpadded_pool_windows(options)?;
    let Image { batch, channels, size: input_size } = Image::of_input(cx, windows.len())?;
    let output_size = pad_windows(&mut windows, &options.padding, &input_size)?;
    let result_shape = join_shapes(&[&[batch, channels], &output_size]);
    let rows_shape = [batch * channels, checked_len(&output_size)?];

    let order = if column_major { IndexOrder::ColumnMajor } else { IndexOrder::RowMajor };
    let kernel = SlidingWindows { windows: windows.to_vec(), input_size, output_size };
    let operations = window_operations(&windows);
    let step = by_rows("MaxPoolIndices", operations, move |mut call, first_plane| {
        let input = call.any_input(0)?;
        Ok(kernel.argmax(&input, first_plane, order, output_rows(&mut call)?)?)
    });
    let rows = emit_as(cx, step, &[cx.input(0)], ElementType::I64, &rows_shape)?;
    cx.reshape(rows, &result_shape)
}

/// Lowers `Op::Col2Im`, to a step that writes a row for each channel of each image.
pub(super) fn col2im(cx: &mut Lowering, options: &op::Conv) -> Lowered {
    let image_size = to_sizes(&cx.integers(1)?)?;
    let kernel_size = to_sizes(&cx.integers(2)?)?;
    ensure!(
        image_size.len() == kernel_size.len(),
        "the size {image_size:?} and the kernel {kernel_size:?} differ in rank"
    );
    let mut windows = unpadded_windows(&kernel_size, &options.strides, &options.dilations)?;
    let plane_len = checked_len(&image_size)?;
    let window_counts = pad_windows(&mut windows, &options.padding, &image_size)?;
    let taps = checked_len(&kernel_size)?;
    let window_count = checked_len(&window_counts)?;

    let shape = cx.shape(0);
    ensure!(
        shape.len() == 3 && shape[1].is_multiple_of(taps) && shape[2] == window_count,
        "its input {shape:?} must be [batch, channels * {taps}, {window_count}]"
    );
    let batch = shape[0];
    let channels = shape[1] / taps;
    let planes = batch * channels;
    let result_shape = join_shapes(&[&[batch, channels], &image_size]);

    // These are the windows of the unfolding that this operator undoes, so the image is their
    // input.
    let kernel = SlidingWindows {
        windows: windows.to_vec(),
        input_size: image_size,
        output_size: window_counts,
    };
    let step = by_rows("Col2Im", window_operations(&windows), move |mut call, first_plane| {
        Ok(kernel.fold(&call.any_input(0)?, first_plane, call.any_output()?)?)
    });
    let columns = cx.reshape(cx.input(0), &[planes, taps, window_count])?;
    let rows = cx.emit(step, &[columns], &[planes, plane_len])?;
    cx.reshape(rows, &result_shape)
}

/// The cost of visiting every tap of one window, in simple operations.
fn window_operations(windows: &[Window]) -> f64 {
    let taps: f64 = windows.iter().map(|window| window.size as f64).product();
    taps * TAP_OPERATIONS
}

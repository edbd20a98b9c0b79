//! Max and average pools, and the other operations on plain windows.

use bandwise_ops::Pool;
use bandwise_ops::raw::Sliding;
use bandwise_tensor::stages::{self, Planes};
use bandwise_view::Window;

use super::window::{Image, in_three, slide, windows};
use super::*;

fn sliding(cx: &Lowering, options: &op::Pool) -> Result<(Image, Sliding), Fault> {
    let mut windows = windows(&options.size, &options.strides, &options.dilations)?;
    windows.iter_mut().for_each(|window| *window = window.ceil_mode(options.ceil_mode));
    let image = Image::of(cx, windows.len())?;
    let places = slide(&mut windows, &options.padding, &image.size)?;
    let sliding = Sliding { windows: windows.to_vec(), size: image.size.clone(), places };
    Ok((image, sliding))
}

/// A volume is pooled plane by plane, and then along its depth.
pub(super) fn pool(cx: &mut Lowering, options: &op::Pool, average: bool) -> Lowered {
    let (image, Sliding { windows, size, places }) = sliding(cx, options)?;
    let [deep, down, along] = in_three(&windows, Window::new(1))?;
    let kind = if average { "AveragePool" } else { "MaxPool" };
    let pool = |down, along| match average {
        true => Pool::average(down, along).count_padding(options.count_padding),
        false => Pool::max(down, along),
    };
    let (mut x, shape) = (image.value(cx)?, image.shape(image.channels, &places));
    let mut last = pool(down, along);
    if let [depth, rows, columns] = size[..] {
        let planes = Traits::local(kind, Order::LikeFirst).of(Planes::pool(
            last,
            [rows, columns],
            places[2],
        ));
        x = cx.emit(planes, &[x], &[shape[0], shape[1], depth, shape[3]])?;
        last = pool(deep, Window::new(1));
    }
    let from = cx.shape_of(x);
    let result = cx.emit(step(kind, last, [from[2], from[3]]), &[x], &shape)?;
    image.restored(cx, result, &places)
}

/// The mean of `size` rows around each row of a 4-D value, with zeros outside it.
pub(super) fn mean_of_rows(cx: &mut Lowering, value: Id, size: usize) -> Lowered {
    let rows = windows(&[size], &[], &[])?[0].padding((size - 1) / 2, size / 2);
    let (pool, shape) =
        (Pool::average(rows, Window::new(1)).count_padding(true), cx.shape_of(value));
    cx.emit(step("AveragePool", pool, [shape[2], shape[3]]), &[value], &shape)
}

fn step(kind: &'static str, pool: Pool, input: [usize; 2]) -> Operation {
    Traits::local(kind, Order::LikeFirst).of(stages::Pool { pool, input, rank: 4 })
}

/// What one window costs, a tap at a time.
fn operations(windows: &[Window]) -> f64 {
    windows.iter().map(|window| window.size as f64).product::<f64>() * 40.0
}

pub(super) fn indices(cx: &mut Lowering, options: &op::Pool, column_major: bool) -> Lowered {
    let (Image { batch, channels, .. }, sliding) = sliding(cx, options)?;
    let shape = [&[batch, channels], &sliding.places[..]].concat();
    let rows = [batch * channels, checked_len(&sliding.places)?];
    let step =
        by_rows("MaxPoolIndices", (operations(&sliding.windows), 0), move |mut call, first| {
            Ok(sliding.argmax(&call.any_input(0)?, first, column_major, rows_of(&mut call)?)?)
        });
    let result = cx.emit_typed(step.into(), &[cx.input(0)], &[ElementType::I64], &rows)?;
    cx.reshape(result[0], &shape)
}

pub(super) fn fold_columns(cx: &mut Lowering, options: &op::Conv) -> Lowered {
    let (given, size, kernel) =
        (cx.shape(0), sizes_of(&cx.integers(1)?)?, sizes_of(&cx.integers(2)?)?);
    ensure!(
        size.len() == kernel.len(),
        "the size {size:?} and the kernel {kernel:?} differ in rank"
    );
    let (mut windows, len) =
        (windows(&kernel, &options.strides, &options.dilations)?, checked_len(&size)?);
    let places = slide(&mut windows, &options.padding, &size)?;
    let (taps, count) = (checked_len(&kernel)?, checked_len(&places)?);
    let fits = matches!(given[..], [_, rows, columns] if rows % taps == 0 && columns == count);
    ensure!(fits, "its input {given:?} must be [batch, channels * {taps}, {count}]");
    let (shape, planes) =
        ([&[given[0], given[1] / taps], &size[..]].concat(), given[0] * given[1] / taps);
    let (cost, sliding) =
        (operations(&windows), Sliding { windows: windows.to_vec(), size, places });
    let step = by_rows("Col2Im", (cost, 0), move |mut call, first| {
        Ok(sliding.fold(&call.any_input(0)?, first, call.any_output()?)?)
    });
    let columns = cx.reshape(cx.input(0), &[planes, taps, count])?;
    let result = cx.emit(step, &[columns], &[planes, len])?;
    cx.reshape(result, &shape)
}

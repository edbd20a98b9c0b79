//! Max and average pools.

use bandwise_ops::Pool;
use bandwise_tensor::stages;

use super::window::{Image, windows};
use super::*;

pub(super) fn pool(cx: &mut Lowering, options: &op::Pool, average: bool) -> Lowered {
    let windows = windows(&options.size, &options.strides, &options.dilations)?;
    let image = Image::of(cx, options.size.len())?;
    let ([down, along], [rows, columns]) =
        image.slide(windows.map(|window| window.ceil_mode(options.ceil_mode)), &options.padding)?;
    let (kind, pool) = match average {
        true => ("AveragePool", Pool::average(down, along).count_padding(options.count_padding)),
        false => ("MaxPool", Pool::max(down, along)),
    };
    let shape = [image.batch, image.channels, rows, columns];
    let result = cx.emit(step(kind, pool, image.size), &[image.value], &shape)?;
    image.restore_rank(cx, result)
}

/// The mean of `size` rows around each row of a 4-D value, with zeros outside it.
pub(super) fn mean_of_rows(cx: &mut Lowering, value: Id, size: usize) -> Lowered {
    let [rows, columns] = windows(&[size, 1], &[], &[])?;
    let pool = Pool::average(rows.padding((size - 1) / 2, size / 2), columns).count_padding(true);
    let shape = cx.shape_of(value);
    cx.emit(step("AveragePool", pool, [shape[2], shape[3]]), &[value], &shape)
}

fn step(kind: &'static str, pool: Pool, input: [usize; 2]) -> Operation {
    Traits::local(kind, Order::LikeFirst).of(stages::Pool { pool, input, rank: 4 })
}

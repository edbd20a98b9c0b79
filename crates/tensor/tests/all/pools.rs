//! Pools and sweeps, against plain loops.

use bandwise_tensor::prelude::*;
use proptest::prelude::*;

use crate::support::{
    Random, assert_close, assert_refused, assert_same_bits, config, element_at, however_batched,
    replaced,
};

fn windows() -> impl Strategy<Value = Window> {
    (1..5usize, 1..4usize, 1..3usize, 0..3usize, 0..3usize).prop_map(
        |(size, stride, dilation, before, after)| {
            Window::new(size).stride(stride).dilation(dilation).padding(before % size, after % size)
        },
    )
}

/// Each tap of an output that lies within the padded input: its index, or `None` for padding.
fn taps(window: Window, output: usize, len: usize) -> Vec<Option<usize>> {
    let padded_len = window.pad_before + len + window.pad_after;
    let mut taps = Vec::new();
    for tap in 0..window.size {
        let padded_index = output * window.stride + tap * window.dilation;
        if padded_index < padded_len {
            taps.push(padded_index.checked_sub(window.pad_before).filter(|&index| index < len));
        }
    }
    taps
}

/// What the windows of one output of a 2-D pool cover.
struct Covered {
    /// The elements of the input.
    values: Vec<f32>,
    /// The number of taps, counting those in the padding.
    padded_count: usize,
}

fn covered(input: &Tensor, rows: Window, columns: Window, output: &[usize]) -> Covered {
    let row_taps = taps(rows, output[2], input.shape()[2]);
    let column_taps = taps(columns, output[3], input.shape()[3]);
    let mut values = Vec::new();
    for &row in row_taps.iter().flatten() {
        for &column in column_taps.iter().flatten() {
            values.push(input[[output[0], output[1], row, column]]);
        }
    }
    Covered { values, padded_count: row_taps.len() * column_taps.len() }
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn pools_match_plain_loops(
        rows in windows(),
        columns in windows(),
        ceil: bool,
        count_padding: bool,
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let shape = [2, 1 + random.below(20), 7 + random.below(12), 7 + random.below(30)];
        let input = random.tensor(&shape);
        let both = [rows, columns];
        let options = Pool2d::new(both.map(|window| window.size))
            .stride(both.map(|window| window.stride))
            .dilation(both.map(|window| window.dilation))
            .padding_sides(both.map(|window| [window.pad_before, window.pad_after]))
            .ceil_mode(ceil)
            .count_padding(count_padding);
        let len = |axis: usize| both[axis].ceil_mode(ceil).output_len(shape[2 + axis]).unwrap();
        let result = [2, shape[1], len(0), len(1)];

        let most = |index: &[usize]| {
            let Covered { values, .. } = covered(&input, rows, columns, index);
            values.into_iter().fold(f32::NEG_INFINITY, f32::max)
        };
        let found = however_batched(random, &input, |x| x.max_pool2d(options));
        assert_same_bits(&found, &Tensor::from_fn(&result, most).unwrap());

        let mean = |index: &[usize]| {
            let Covered { values, padded_count } = covered(&input, rows, columns, index);
            let count = if count_padding { padded_count } else { values.len() };
            values.into_iter().map(f64::from).sum::<f64>() / count as f64
        };
        let found = however_batched(random, &input, |x| x.avg_pool2d(options));
        assert_close(&found, &Tensor::from_fn(&result, mean).unwrap(), 1e-6);
    }

    #[test]
    fn a_sweep_folds_its_taps_in_order(window in windows(), axis in 1..3usize, seed: u64) {
        let random = &mut Random(seed);
        let mut shape = [2, 7 + random.below(30), 7 + random.below(30)];
        let input = random.tensor(&shape);
        let len = shape[axis];
        let fold = |a: f32, b: f32| a * 0.5 - b;
        let found = however_batched(random, &input, |x| x.sweep(axis, window, 3.0, fold));
        shape[axis] = window.output_len(len).unwrap();
        let plain = |index: &[usize]| {
            let read = |tap| element_at(&input, &replaced(index, axis, tap));
            let taps = taps(window, index[axis], len);
            taps.into_iter().map(|tap| tap.map_or(3.0, read)).reduce(fold).unwrap()
        };
        assert_same_bits(&found, &Tensor::from_fn(&shape, plain).unwrap());
    }
}

#[test]
fn the_defaults_are_those_of_pytorch() {
    let signal = Tensor::from([[[1.0f32, 5.0, 3.0, 2.0, 9.0]]]);
    assert_eq!(signal.max_pool1d(Pool1d::new(2)).unwrap().to_vec(), [5.0, 3.0]);
    assert_eq!(
        signal.max_pool1d(Pool1d::new(2).ceil_mode(true)).unwrap().to_vec(),
        [5.0, 3.0, 9.0]
    );
    assert_eq!(signal.avg_pool1d(Pool1d::new(2).padding(1)).unwrap().to_vec(), [0.5, 4.0, 5.5]);
    assert_eq!(signal.global_max_pool().unwrap(), Tensor::from([[[9.0]]]));
    assert_eq!(signal.global_avg_pool().unwrap(), Tensor::from([[[4.0]]]));
}

#[test]
fn mismatches_name_the_operation_and_the_shapes() {
    let image = Tensor::from([[1, 2], [3, 4]]);
    assert_refused(image.max_pool2d(Pool2d::new(3)), &["max_pool", "[2, 2]", "3 taps"]);
    assert_refused(image.max_pool2d(Pool2d::new(1).stride(0)), &["max_pool", "stride 0"]);
    assert_refused(image.avg_pool2d(Pool2d::new(2)), &["average_pool", "i32"]);
    assert_refused(image.global_avg_pool(), &["global_avg_pool", "[2, 2]"]);
    assert_refused(image.sweep(2, Window::new(1), 0, |a, _| a), &["sweep", "no axis 2"]);
}

use bandwise_tensor::prelude::*;
use proptest::prelude::*;

use crate::support::{
    Random, assert_close, assert_refused, assert_same_bits, config, however_batched,
};

fn windows() -> impl Strategy<Value = Window> {
    (1..5usize, 1..4usize, 1..3usize, 0..3usize, 0..3usize).prop_map(
        |(size, stride, dilation, before, after)| {
            Window::new(size).stride(stride).dilation(dilation).padding(before % size, after % size)
        },
    )
}

/// Each tap of an output that lies within the padding, as an index if it is in the input too.
fn taps(window: Window, output: usize, len: usize) -> Vec<Option<usize>> {
    let places = (0..window.size).map(|tap| output * window.stride + tap * window.dilation);
    let places = places.filter(|&place| place < window.pad_before + len + window.pad_after);
    places.map(|place| place.checked_sub(window.pad_before).filter(|&at| at < len)).collect()
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn pools_match_plain_loops(
        rows in windows(), columns in windows(), ceil: bool, count_padding: bool, seed: u64,
    ) {
        let random = &mut Random(seed);
        let shape = [2, 1 + random.below(20), 7 + random.below(12), 7 + random.below(30)];
        let (input, both) = (random.tensor(&shape), [rows, columns]);
        let options = Pool2d::new(both.map(|window| window.size))
            .stride(both.map(|window| window.stride))
            .dilation(both.map(|window| window.dilation))
            .padding_sides(both.map(|window| [window.pad_before, window.pad_after]))
            .ceil_mode(ceil)
            .count_padding(count_padding);
        let len = |axis: usize| both[axis].ceil_mode(ceil).output_len(shape[2 + axis]).unwrap();
        let result = [2, shape[1], len(0), len(1)];
        let window = |i: &[usize]| {
            let (down, along) = (taps(rows, i[2], shape[2]), taps(columns, i[3], shape[3]));
            let pairs = down.iter().flat_map(|&row| along.iter().map(move |&column| row.zip(column)));
            let values = pairs.flatten().map(|(row, column)| input[[i[0], i[1], row, column]]);
            (Vec::from_iter(values), down.len() * along.len())
        };
        let most = |i: &[usize]| window(i).0.into_iter().fold(f32::NEG_INFINITY, f32::max);
        let found = however_batched(random, &input, |x| x.max_pool2d(options));
        assert_same_bits(&found, &Tensor::from_fn(&result, most).unwrap());
        let mean = |i: &[usize]| {
            let (values, padded) = window(i);
            let count = if count_padding { padded } else { values.len() };
            values.into_iter().map(f64::from).sum::<f64>() / count as f64
        };
        let found = however_batched(random, &input, |x| x.avg_pool2d(options));
        assert_close(&found, &Tensor::from_fn(&result, mean).unwrap(), 1e-6);
    }

    #[test]
    fn a_sweep_folds_its_taps_in_order(window in windows(), axis in 1..3usize, seed: u64) {
        let random = &mut Random(seed);
        let mut shape = [2, 7 + random.below(30), 7 + random.below(30)];
        let (input, len) = (random.tensor(&shape), shape[axis]);
        let fold = |a: f32, b: f32| a * 0.5 - b;
        let found = however_batched(random, &input, |x| x.sweep(axis, window, 3.0, fold));
        shape[axis] = window.output_len(len).unwrap();
        let plain = |i: &[usize]| {
            let tap = |at| if axis == 1 { input[[i[0], at, i[2]]] } else { input[[i[0], i[1], at]] };
            taps(window, i[axis], len).into_iter().map(|at| at.map_or(3.0, tap)).reduce(fold).unwrap()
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

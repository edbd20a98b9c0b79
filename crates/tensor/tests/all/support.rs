//! Random operands, and the check that every way of running gives the same bits.

use std::sync::LazyLock;

use bandwise_plan::Prices;
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Error, Executor};
use bandwise_view::Layout;
use proptest::test_runner::{Config, RngSeed};
use rayon::{ThreadPool, ThreadPoolBuilder};

pub(crate) use crate::random::Random;

/// Makes a property test run this many cases, from a fixed seed.
pub(crate) fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

impl Random {
    /// One of some choices.
    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// The same values, with the axes in a random order in memory, some reversed or with gaps.
    pub(crate) fn scattered<T: Element>(&mut self, tensor: &Tensor<T>) -> Tensor<T> {
        let mut order = Vec::from_iter(0..tensor.rank());
        for axis in 1..order.len() {
            order.swap(axis, self.below(axis + 1));
        }
        let steps: Vec<isize> = order.iter().map(|_| self.pick(&[1, 1, 1, 1, -1, 2])).collect();
        let shape_with_gaps: Vec<_> = tensor
            .shape()
            .iter()
            .zip(&steps)
            .map(|(len, step)| len * step.unsigned_abs())
            .collect();
        let mut layout = Layout::dense(&shape_with_gaps, &order).unwrap();
        let storage = Tensor::zeros(&[layout.len()]).unwrap();
        for (axis, &step) in steps.iter().enumerate() {
            layout = layout.slice(axis, Slice::from(..).step(step)).unwrap();
        }

        let mut scattered = storage.with_layout(layout).unwrap();
        // If the storage were still shared, the assignment would copy it to a dense layout.
        drop(storage);
        scattered.assign(tensor).unwrap();
        scattered
    }

    /// Prices under which even tiny operations are cut, along axes that vary with the draw.
    fn prices(&mut self) -> Prices {
        let mut prices = eager_prices();
        for price in
            [&mut prices.run, &mut prices.transfer_byte, &mut prices.pack_byte, &mut prices.jitter]
        {
            *price *= self.pick(&[0.0, 1.0, 1.0, 5.0]);
        }
        prices
    }
}

/// Prices that make threads free.
pub(crate) fn eager_prices() -> Prices {
    let mut prices = Prices::DEFAULT;
    prices.grain = 0.0;
    prices.wake = 0.0;
    prices.enter = 0.0;
    prices.leaf = 0.0;
    prices.multiply_add *= 100.0;
    prices.run /= 1000.0;
    prices.transfer_byte /= 1000.0;
    prices
}

/// A shared pool of 1 to 5 threads.
pub(crate) fn pool(threads: usize) -> &'static ThreadPool {
    static POOLS: LazyLock<[ThreadPool; 5]> = LazyLock::new(|| {
        [1, 2, 3, 4, 5]
            .map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
    });
    &POOLS[threads - 1]
}

/// Asserts that two tensors have the same shape and bits. Every NaN counts as the same.
#[track_caller]
pub(crate) fn assert_same_bits<T: Element>(found: &Tensor<T>, expected: &Tensor<T>) {
    assert_eq!(found.shape(), expected.shape());
    let shape = found.shape();
    let is_nan = |value: &T| value.partial_cmp(value).is_none();
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_same = bytemuck::bytes_of(found) == bytemuck::bytes_of(expected);
        let both_nan = is_nan(found) && is_nan(expected);
        assert!(is_same || both_nan, "element {index} of {shape:?} is {found}, not {expected}");
    }
}

/// The result of `operation`, once it is known not to depend on the instruction set, the threads,
/// the prices or the operands' strides.
#[track_caller]
pub(crate) fn however_run<T: Element, U: Element, const N: usize>(
    random: &mut Random,
    operands: [&Tensor<T>; N],
    operation: impl Fn([Tensor<T>; N]) -> Result<Tensor<U>, Error> + Sync,
) -> Tensor<U> {
    let expected = pool(1).install(|| operation(operands.map(Tensor::clone))).unwrap();
    for isa in Isa::available() {
        for scatter in [false, true] {
            let executor = Executor::new().with_isa(isa).with_prices(random.prices()).unwrap();
            let operands = operands.map(|operand| {
                let operand = if scatter { random.scattered(operand) } else { operand.clone() };
                operand.with_executor(&executor)
            });
            let threads = 2 + random.below(4);
            let found = pool(threads).install(|| operation(operands)).unwrap();
            assert_same_bits(&found, &expected);
        }
    }
    expected
}

/// The result of `operation`, checked as by [`however_run`]. Each item of the batch on axis 0 must
/// also give the same bits alone.
#[track_caller]
pub(crate) fn however_batched<U: Element>(
    random: &mut Random,
    batch: &Tensor,
    operation: impl Fn(Tensor) -> Result<Tensor<U>, Error> + Sync,
) -> Tensor<U> {
    let together = however_run(random, [batch], |[batch]| operation(batch));
    for item in 0..batch.shape()[0] {
        let alone = operation(batch.narrow(0, item..item + 1).unwrap()).unwrap();
        assert_same_bits(&alone, &together.narrow(0, item..item + 1).unwrap());
    }
    together
}

/// The element that broadcasting puts at `index`.
pub(crate) fn element_at<T: Element>(tensor: &Tensor<T>, index: &[usize]) -> T {
    let mut index = index[index.len() - tensor.rank()..].to_vec();
    for (coordinate, &len) in index.iter_mut().zip(tensor.shape()) {
        if len == 1 {
            *coordinate = 0;
        }
    }
    *tensor.get(&index).unwrap()
}

/// `index`, with `coordinate` along `axis`.
pub(crate) fn replaced(index: &[usize], axis: usize, coordinate: usize) -> Vec<usize> {
    let mut index = index.to_vec();
    index[axis] = coordinate;
    index
}

/// Every index of a shape, in row-major order.
pub(crate) fn indices_of(shape: &[usize]) -> Vec<Vec<usize>> {
    let mut indices = vec![Vec::new()];
    for &len in shape {
        let mut longer = Vec::new();
        for prefix in &indices {
            longer.extend((0..len).map(|last| [prefix.as_slice(), &[last]].concat()));
        }
        indices = longer;
    }
    indices
}

/// Asserts that each element is within `tolerance`, which is relative for a large one.
#[track_caller]
pub(crate) fn assert_close(found: &Tensor, expected: &Tensor<f64>, tolerance: f64) {
    assert_eq!(found.shape(), expected.shape());
    for (&found, expected) in found.iter().zip(expected) {
        let error = (f64::from(found) - expected).abs();
        assert!(error <= tolerance * (1.0 + expected.abs()), "{found} is not {expected}");
    }
}

/// Asserts that `result` is an error whose message holds each of `parts`.
#[track_caller]
pub(crate) fn assert_refused<T>(result: Result<T, Error>, parts: &[&str]) {
    let message = result.err().expect("it should be refused").to_string();
    for part in parts {
        assert!(message.contains(part), "{message:?} lacks {part:?}");
    }
}

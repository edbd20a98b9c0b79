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

pub(crate) fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

impl Random {
    /// The same values, with the axes in a random order in memory, some reversed or with gaps.
    fn scattered<T: Element>(&mut self, tensor: &Tensor<T>) -> Tensor<T> {
        let mut order = Vec::from_iter(0..tensor.rank());
        (1..order.len()).for_each(|axis| order.swap(axis, self.below(axis + 1)));
        let steps: Vec<isize> = order.iter().map(|_| [1, 1, 1, 1, -1, 2][self.below(6)]).collect();
        let room = tensor.shape().iter().zip(&steps).map(|(len, step)| len * step.unsigned_abs());
        let mut layout = Layout::dense(&Vec::from_iter(room), &order).unwrap();
        let storage = Tensor::zeros(&[layout.len()]).unwrap();
        for (axis, &step) in steps.iter().enumerate() {
            layout = layout.slice(axis, Slice::from(..).step(step)).unwrap();
        }
        let mut scattered = storage.with_layout(layout).unwrap();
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
            *price *= [0.0, 1.0, 1.0, 5.0][self.below(4)];
        }
        prices
    }
}

/// Prices that make threads free.
pub(crate) fn eager_prices() -> Prices {
    let mut prices = Prices::DEFAULT;
    (prices.grain, prices.wake, prices.enter, prices.leaf) = (0.0, 0.0, 0.0, 0.0);
    prices.multiply_add *= 100.0;
    (prices.run, prices.transfer_byte) = (prices.run / 1000.0, prices.transfer_byte / 1000.0);
    prices
}

pub(crate) fn pool(threads: usize) -> &'static ThreadPool {
    static POOLS: LazyLock<[ThreadPool; 5]> = LazyLock::new(|| {
        [1, 2, 3, 4, 5]
            .map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
    });
    &POOLS[threads - 1]
}

#[track_caller]
pub(crate) fn assert_same_bits<T: Element>(found: &Tensor<T>, expected: &Tensor<T>) {
    assert_eq!(found.shape(), expected.shape());
    for (index, (a, b)) in found.iter().zip(expected).enumerate() {
        let both_nan = a.partial_cmp(a).is_none() && b.partial_cmp(b).is_none();
        let same = bytemuck::bytes_of(a) == bytemuck::bytes_of(b);
        assert!(same || both_nan, "element {index} of {:?} is {a}, not {b}", found.shape());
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
                if scatter { random.scattered(operand) } else { operand.clone() }
                    .with_executor(&executor)
            });
            let found = pool(2 + random.below(4)).install(|| operation(operands)).unwrap();
            assert_same_bits(&found, &expected);
        }
    }
    expected
}

/// As [`however_run`], and each item of the batch on axis 0 gives the same bits alone.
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
pub(crate) fn at<T: Element>(tensor: &Tensor<T>, index: &[usize]) -> T {
    let own = index[index.len() - tensor.rank()..].iter().zip(tensor.shape());
    *tensor.get(&Vec::from_iter(own.map(|(&i, &len)| if len == 1 { 0 } else { i }))).unwrap()
}

#[track_caller]
pub(crate) fn assert_close(found: &Tensor, expected: &Tensor<f64>, tolerance: f64) {
    assert_eq!(found.shape(), expected.shape());
    for (&a, b) in found.iter().zip(expected) {
        assert!((f64::from(a) - b).abs() <= tolerance * (1.0 + b.abs()), "{a} is not {b}");
    }
}

#[track_caller]
pub(crate) fn assert_refused<T>(result: Result<T, Error>, parts: &[&str]) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

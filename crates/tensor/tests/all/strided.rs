//! Indexing and sorting use views where they lie, and give the bits that row-major operands give.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Error, Executor};
use bandwise_view::ViewMut;
use proptest::prelude::*;

use crate::support::{Random, assert_same_bits, config, eager_prices, pool, replaced};

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..6usize, 1..5)
}

/// A tensor in a random layout, in which some axes may also have a stride of zero.
fn strided<T: Element>(
    random: &mut Random,
    shape: &[usize],
    draw: impl Fn(&mut Random) -> T,
) -> Tensor<T> {
    let stored_shape: Vec<_> = shape.iter().map(|&len| random.pick(&[1, len, len, len])).collect();
    let stored = Tensor::from_fn(&stored_shape, |_| draw(random)).unwrap();
    let stored = random.scattered(&stored);
    stored.with_layout(stored.layout().clone().stretch(shape).unwrap()).unwrap()
}

/// One of a few numbers, so that some are zero and many are equal.
fn small_float(random: &mut Random) -> f32 {
    (random.below(7) as f32 - 3.0) * 0.7
}

/// Runs `operation` on several threads, and asserts that it made just one plan. A copy of an
/// operand would have had a plan of its own.
#[track_caller]
fn in_one_plan<R: Send>(operation: impl FnOnce(&Executor) -> Result<R, Error> + Send) -> R {
    let plans = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&plans);
    let executor = Executor::new().with_prices(eager_prices()).unwrap().on_plan(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
    });
    let result = pool(3).install(|| operation(&executor)).unwrap();
    assert_eq!(plans.load(Ordering::Relaxed), 1);
    result
}

/// Asserts that `operation` writes `expected` to an output in a random layout, in one plan.
#[track_caller]
fn assert_writes<T: Element>(
    random: &mut Random,
    expected: Result<Tensor<T>, Error>,
    operation: impl FnOnce(&Executor, ViewMut<'_, T>) -> Result<Plan, Error> + Send,
) {
    let expected = expected.unwrap();
    let mut out = random.scattered(&Tensor::zeros(expected.shape()).unwrap());
    in_one_plan(|executor| operation(executor, out.view_mut()));
    assert_same_bits(&out, &expected);
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn indices_pick_and_place_without_a_copy(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let axis = random.below(shape.len());
        let index_shape: Vec<_> = shape.iter().map(|&len| 1 + random.below(len)).collect();
        let input = strided(random, &shape, small_float);
        let index = strided(random, &index_shape, |random| random.below(shape[axis]) as i64);
        let source = strided(random, &shape, small_float);
        let dense_input = input.to_row_major().unwrap();
        let dense_index = index.to_row_major().unwrap();
        let dense_source = source.to_row_major().unwrap();

        assert_writes(random, dense_input.gather(axis, &dense_index), |executor, out| {
            executor.gather(input.view(), axis, index.view(), out)
        });
        assert_writes(random, dense_input.index_select(axis, &dense_index), |executor, out| {
            executor.index_select(input.view(), axis, index.view(), out)
        });
        let expected = dense_input.scatter(axis, &dense_index, &dense_source);
        assert_writes(random, expected, |executor, out| {
            executor.scatter(input.view(), axis, index.view(), source.view(), out)
        });
        let expected = dense_input.scatter_add(axis, &dense_index, &dense_source);
        assert_writes(random, expected, |executor, out| {
            executor.scatter_add(input.view(), axis, index.view(), source.view(), out)
        });
    }

    #[test]
    fn masks_and_classes_are_read_without_a_copy(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let input = strided(random, &shape, small_float);
        let mask = strided(random, &shape, |random| random.pick(&[false, true]));
        let classes = strided(random, &shape, |random| random.below(3) as i64);
        let dense_input = input.to_row_major().unwrap();
        let dense_mask = mask.to_row_major().unwrap();

        assert_writes(random, dense_input.masked_select(&dense_mask), |executor, out| {
            executor.masked_select(input.view(), mask.view(), out)
        });
        assert_writes(random, dense_mask.nonzero(), |executor, out| {
            executor.nonzero(mask.view(), out)
        });
        assert_writes(random, classes.to_row_major().unwrap().one_hot(3), |executor, out| {
            executor.one_hot(classes.view(), out)
        });

        // Other element types are not converted first.
        let found = in_one_plan(|executor| input.with_executor(executor).nonzero());
        assert_same_bits(&found, &dense_input.cast::<bool>().unwrap().nonzero().unwrap());
        let small_classes = strided(random, &shape, |random| random.below(3) as u8);
        let expected = small_classes.cast::<i64>().unwrap().one_hot(3).unwrap();
        let found = in_one_plan(|executor| small_classes.with_executor(executor).one_hot(3));
        assert_same_bits(&found, &expected);
    }

    #[test]
    fn sorts_and_running_totals_need_no_copy(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let axis = random.below(shape.len());
        let input = strided(random, &shape, small_float);
        let dense_input = input.to_row_major().unwrap();

        assert_writes(random, dense_input.cumsum(axis), |executor, out| {
            executor.cumsum(input.view(), axis, out)
        });
        assert_writes(random, dense_input.cumprod(axis), |executor, out| {
            executor.cumprod(input.view(), axis, out)
        });

        let k = 1 + random.below(shape[axis]);
        let (best_values, best_indices) = dense_input.topk(k, axis).unwrap();
        let mut indices = random.scattered(&Tensor::zeros(&replaced(&shape, axis, k)).unwrap());
        assert_writes(random, Ok(best_values), |executor, values| {
            executor.topk(input.view(), axis, values, indices.view_mut())
        });
        assert_same_bits(&indices, &best_indices);

        let order = in_one_plan(|executor| input.with_executor(executor).argsort(axis));
        assert_same_bits(&order, &dense_input.argsort(axis).unwrap());
    }
}

#[test]
fn nan_is_not_zero_and_a_negative_zero_is() -> Result<(), Error> {
    let input = Tensor::from([0.0, -0.0, f32::NAN, 2.0]);
    assert_eq!(input.nonzero()?, Tensor::from([[2], [3]]));
    assert_eq!(input.cast::<bandwise_storage::f16>()?.nonzero()?, Tensor::from([[2], [3]]));
    Ok(())
}

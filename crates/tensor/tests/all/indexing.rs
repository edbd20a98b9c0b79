//! Picking and placing by index or by mask, against plain loops and values from PyTorch.

use bandwise_storage::f16;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Error, Executor};
use proptest::prelude::*;

use crate::support::{
    Random, assert_refused, assert_same_bits, config, element_at, however_run, indices_of, replaced,
};

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(1..7usize, 1..4)
}

/// Indices of this shape for an axis of `len`, of which about half count from the end.
fn random_index(random: &mut Random, shape: &[usize], len: usize) -> Tensor<i64> {
    Tensor::from_fn(shape, |_| random.below(2 * len) as i64 - len as i64).unwrap()
}

/// Indices for `gather` or `scatter`: of any length along `axis`, and at most the input's
/// elsewhere.
fn random_element_index(random: &mut Random, input: &[usize], axis: usize) -> Tensor<i64> {
    let mut shape: Vec<_> = input.iter().map(|&len| 1 + random.below(len)).collect();
    shape[axis] = random.below(9);
    random_index(random, &shape, input[axis])
}

fn position(index: i64, len: usize) -> usize {
    index.rem_euclid(len as i64) as usize
}

/// The plain loop of a scatter, in which `land` gives an element from its old value and its update.
fn scattered_by_loop(
    input: &Tensor,
    axis: usize,
    index: &Tensor<i64>,
    source: &Tensor,
    land: fn(f32, f32) -> f32,
) -> Tensor {
    let mut elements = input.to_vec();
    for update in indices_of(index.shape()) {
        let along_axis = position(element_at(index, &update), input.shape()[axis]);
        let target = input.layout().position(&replaced(&update, axis, along_axis)).unwrap();
        elements[target] = land(elements[target], element_at(source, &update));
    }
    Tensor::from_vec(elements, input.shape()).unwrap()
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn gather_equals_the_plain_loop(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape);
        let axis = random.below(shape.len());
        let index = random_element_index(random, &shape, axis);
        let strided_index = random.scattered(&index);

        let found = however_run(random, [&input], |[x]| x.gather(axis, &strided_index));
        let expected = Tensor::from_fn(index.shape(), |output| {
            let along_axis = position(element_at(&index, output), shape[axis]);
            element_at(&input, &replaced(output, axis, along_axis))
        });
        assert_same_bits(&found, &expected.unwrap());
    }

    #[test]
    fn index_select_equals_the_plain_loop(
        shape in shapes(),
        index_shape in prop::collection::vec(0..4usize, 0..3),
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape);
        let axis = random.below(shape.len());
        let index = random_index(random, &index_shape, shape[axis]);

        let found = however_run(random, [&input], |[x]| x.index_select(axis, &index));
        let result_shape = [&shape[..axis], &index_shape, &shape[axis + 1..]].concat();
        let expected = Tensor::from_fn(&result_shape, |output| {
            let (before, rest) = output.split_at(axis);
            let (in_index, after) = rest.split_at(index_shape.len());
            let along_axis = position(element_at(&index, in_index), shape[axis]);
            element_at(&input, &[before, &[along_axis], after].concat())
        });
        assert_same_bits(&found, &expected.unwrap());
    }

    #[test]
    fn scatters_equal_the_plain_loop(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape);
        let axis = random.below(shape.len());
        let index = random_element_index(random, &shape, axis);
        let source_shape: Vec<_> = index.shape().iter().map(|len| len + random.below(2)).collect();
        let source = random.tensor(&source_shape);
        let operands = [&input, &source];

        let found = however_run(random, operands, |[x, source]| x.scatter(axis, &index, source));
        assert_same_bits(&found, &scattered_by_loop(&input, axis, &index, &source, |_, new| new));

        let found =
            however_run(random, operands, |[x, source]| x.scatter_add(axis, &index, source));
        let expected = scattered_by_loop(&input, axis, &index, &source, |old, new| old + new);
        assert_same_bits(&found, &expected);
    }

    #[test]
    fn masks_select_and_list_in_row_major_order(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape);
        let mut positive = indices_of(&shape);
        positive.retain(|index| element_at(&input, index) > 0.0);

        let found = however_run(random, [&input], |[x]| x.masked_select(x.greater(0.0)?));
        let expected = positive.iter().map(|index| element_at(&input, index)).collect();
        assert_same_bits(&found, &expected);

        let coordinates = positive.concat().into_iter().map(|coordinate| coordinate as i64);
        let expected = Tensor::from_vec(coordinates.collect(), &[positive.len(), shape.len()]);
        let expected = expected.unwrap();
        let of_numbers = however_run(random, [&input], |[x]| x.relu()?.nonzero());
        assert_same_bits(&of_numbers, &expected);
        let of_mask = however_run(random, [&input], |[x]| x.greater(0.0)?.nonzero());
        assert_same_bits(&of_mask, &expected);
    }
}

#[test]
fn indices_pick_and_place_as_in_pytorch() -> Result<(), Error> {
    let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    let index = Tensor::from([[2, 2], [0, 1]]);
    assert_eq!(x.scatter(1, &index, 0)?, Tensor::from([[1, 2, 0], [0, 0, 6]]));
    assert_eq!(x.scatter_add(1, &index, &x)?, Tensor::from([[1, 2, 6], [8, 10, 6]]));
    assert_eq!(x.view().transpose(0, 1)?.gather(0, &index)?, Tensor::from([[3, 6], [1, 5]]));
    assert_eq!(x.masked_select(Tensor::from([true, false, true]))?.to_vec(), [1, 3, 4, 6]);
    assert_eq!(x.masked_select(false)?.shape(), [0]);
    assert_eq!(Tensor::from([2u8, 0]).one_hot(3)?, Tensor::from([[0, 0, 1], [1, 0, 0]]));
    Ok(())
}

#[test]
fn the_executor_writes_through_any_strides() -> Result<(), Error> {
    let executor = Executor::new();
    let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    let mut out = Tensor::zeros(&[2, 2])?;
    let index = Tensor::from([2, 0]);
    executor.index_select(x.view(), 1, index.view(), out.view_mut().transpose(0, 1)?)?;
    assert_eq!(out, Tensor::from([[3, 6], [1, 4]]));

    let mut coordinates = Tensor::zeros(&[2, 2])?;
    executor.nonzero(x.greater(4)?.view(), coordinates.view_mut())?;
    assert_eq!(coordinates, Tensor::from([[1, 1], [1, 2]]));

    let wrong_output = executor.index_select(x.view(), 0, index.view(), out.view_mut());
    assert_refused(wrong_output, &["index_select: ", "[2, 2]", "[2, 3]"]);
    Ok(())
}

#[test]
fn mismatches_name_the_operation() -> Result<(), Error> {
    let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    let index = Tensor::from([[2, 2], [0, 1]]);
    assert_refused(x.gather(0, &index), &["gather: index 2"]);
    assert_refused(x.gather(1, Tensor::from([0])), &["gather: ", "[1]", "[2, 3]"]);
    assert_refused(x.index_select(2, &index), &["index_select: ", "no axis 2"]);
    assert_refused(x.scatter(0, &index, 0), &["scatter: index 2"]);
    assert_refused(x.cast::<f16>()?.scatter_add(1, &index, f16::ONE), &["scatter: f16"]);
    assert_refused(x.one_hot(6), &["one_hot: class 6"]);
    assert_refused(x.cast::<f32>()?.one_hot(7), &["one_hot: ", "f32"]);
    Ok(())
}

//! Resizing, shuffling, padding and joining.

use bandwise_tensor::prelude::*;
use proptest::prelude::*;

use crate::support::{Random, assert_refused, config, however_batched, however_run};

fn images() -> impl Strategy<Value = [usize; 4]> {
    [1..3usize, 1..20, 1..9, 1..20]
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn upsampling_repeats_pixels(shape in images(), factors in [1..4usize, 1..4], seed: u64) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape);
        let found = however_batched(random, &input, |input| input.upsample_nearest2d(factors));
        let [batch, channels, rows, columns] = shape;
        let shape = [batch, channels, rows * factors[0], columns * factors[1]];
        let source = |index: &[usize]| {
            input[[index[0], index[1], index[2] / factors[0], index[3] / factors[1]]]
        };
        prop_assert_eq!(found, Tensor::from_fn(&shape, source).unwrap());
    }

    #[test]
    fn interpolation_gives_the_same_bits(
        shape in images(),
        size in [1..14usize, 1..40],
        cubic: bool,
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape);
        let options = if cubic { ResizeOptions::cubic() } else { ResizeOptions::linear() };
        let found = however_batched(random, &input, |input| input.resize2d(size, options));
        prop_assert_eq!(&found.shape()[2..], size);
    }

    #[test]
    fn pixel_shuffle_is_a_reshape_and_a_permutation(
        [batch, channels, rows, columns] in images(),
        factor in 1..4usize,
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let input = random.tensor(&[batch, channels * factor * factor, rows, columns]);
        let found = however_batched(random, &input, |input| input.pixel_shuffle(factor));
        let blocks = input.reshape(&[batch, channels, factor, factor, rows, columns]).unwrap();
        prop_assert_eq!(found.to_vec(), blocks.permute(&[0, 1, 4, 2, 5, 3]).unwrap().to_vec());
        let restored = however_run(random, [&found], |[wide]| wide.pixel_unshuffle(factor));
        prop_assert_eq!(restored, input);
    }

    #[test]
    fn edge_padding_clamps_the_index(
        [batch, channels, rows, columns] in images(),
        [top, left, right] in [0..4usize, 0..4, 0..20],
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let input = random.tensor(&[batch, channels, rows, columns]);
        let amounts = [(0, 0), (0, 0), (top as isize, 0), (left as isize, right as isize)];
        let found = however_batched(random, &input, |input| input.pad(&amounts, PadMode::Edge));
        let source = |index: &[usize]| {
            let row = index[2].saturating_sub(top);
            let column = index[3].saturating_sub(left).min(columns - 1);
            input[[index[0], index[1], row, column]]
        };
        let shape = [batch, channels, rows + top, columns + left + right];
        prop_assert_eq!(found, Tensor::from_fn(&shape, source).unwrap());
    }

    #[test]
    fn concat_undoes_narrow(shape in images(), axis in 0..4usize, seed: u64) {
        let random = &mut Random(seed);
        let whole = random.tensor(&shape);
        let cut = random.below(shape[axis] + 1);
        let parts = [0..cut, cut..shape[axis]].map(|range| whole.narrow(axis, range).unwrap());
        let joined = however_run(random, parts.each_ref(), |parts| Tensor::concat(&parts, axis));
        prop_assert_eq!(joined, whole);
    }
}

#[test]
fn small_cases_agree_with_numpy_and_pytorch() {
    let row = Tensor::from([0.0f32, 4.0]);
    let wider = row.reshape(&[1, 1, 1, 2]).unwrap().resize2d([1, 4], ResizeOptions::linear());
    assert_eq!(wider.unwrap().to_vec(), [0.0, 1.0, 3.0, 4.0]);
    assert_eq!(row.pad_with(&[(1, -1)], 9.0).unwrap().to_vec(), [9.0, 0.0]);
    let mut stacked = Tensor::stack(&[&row, &row], 1).unwrap();
    assert_eq!(stacked, Tensor::from([[0.0, 0.0], [4.0, 4.0]]));
    stacked.set_slice(&[0, 1], Tensor::from([[7.0], [8.0]])).unwrap();
    assert_eq!(stacked, Tensor::from([[0.0, 7.0], [4.0, 8.0]]));
}

#[test]
fn mismatches_are_named() {
    let mut matrix = Tensor::from([[1, 2], [3, 4]]);
    let row = Tensor::from([[5, 6, 7]]);
    assert_refused(Tensor::concat(&[&matrix, &row], 0), &["concat", "[2, 2]", "[1, 3]"]);
    assert_refused(Tensor::<i32>::stack(&[&matrix; 0], 0), &["stack", "no input"]);
    assert_refused(matrix.set_slice(&[0, 0], &row), &["set_slice", "[1, 3]", "[2, 2]"]);
    assert_refused(matrix.upsample_nearest2d(2), &["upsample_nearest2d", "[2, 2]"]);
}

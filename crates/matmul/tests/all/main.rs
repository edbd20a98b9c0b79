//! Products against a plain `mul_add` loop, bit for bit.

mod integer;

use bandwise_matmul::{Packed, Product, Scalar};
use bandwise_simd::{Activation, Isa};
use bandwise_view::{Layout, View, ViewMut};
use num_traits::Float;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A matrix in one of five memory orders, in a buffer that ends with its last element.
struct Stored<T> {
    data: Vec<T>,
    layout: Layout,
}

impl<T: Scalar + Float> Stored<T> {
    fn new([rows, columns]: [usize; 2], order: u8, seed: usize) -> Self {
        let (r, c) = (rows as isize, columns as isize);
        let strides = [[c, 1], [1, r], [c + 3, 1], [2 * c + 1, 2], [c, 1]][usize::from(order)];
        let mut layout = Layout::new(&[rows, columns], &strides, 0).unwrap();
        if order == 4 {
            layout = layout.flip(0).unwrap();
        }
        let value = |i: usize| ((i + seed).wrapping_mul(2_654_435_761) % 2001) as f32 / 997.0 - 1.0;
        Self { data: (0..layout.span().end).map(|i| value(i).into()).collect(), layout }
    }

    fn view(&self) -> View<'_, T> {
        View::from_layout(&self.data, self.layout.clone()).unwrap()
    }

    fn at(&self, row: usize, column: usize) -> T {
        self.data[self.layout.position(&[row, column]).unwrap()]
    }
}

fn check<T: Scalar + Float>(
    [rows, depth, columns]: [usize; 3],
    orders: [u8; 4],
    packs: bool,
    epilogue: bool,
) {
    let left = Stored::<T>::new([rows, depth], orders[0], 1);
    let right = Stored::<T>::new([depth, columns], orders[1], 2);
    let residual = Stored::<T>::new([rows, columns], orders[2], 3);
    let bias = Stored::<T>::new([1, columns], 0, 4).data;
    let mut want = Stored::<T>::new([rows, columns], orders[3], 5);
    for row in 0..rows {
        for (column, &bias) in bias.iter().enumerate().take(columns) {
            let mut sum = (0..depth)
                .fold(T::zero(), |sum, k| left.at(row, k).mul_add(right.at(k, column), sum));
            if epilogue {
                let addend = residual.at(row, column);
                sum = (sum + bias + addend).max(T::zero()) + addend;
            }
            want.data[want.layout.position(&[row, column]).unwrap()] = sum;
        }
    }
    let packed = Packed::new(right.view()).unwrap();
    let mut product = if packs {
        Product::new(left.view(), &packed)
    } else {
        Product::new(left.view(), right.view())
    };
    if epilogue {
        product = product
            .bias(&bias)
            .residual(residual.view())
            .activation(Activation::Relu)
            .residual_after(residual.view());
    }
    for isa in Isa::available() {
        let mut got = Stored::<T>::new([rows, columns], orders[3], 5);
        let out = ViewMut::from_layout(&mut got.data, got.layout).unwrap();
        product.compute(isa, out, &mut vec![T::nan(); product.scratch_len()]).unwrap();
        assert!(got.data == want.data, "{isa}: {rows}x{depth}x{columns} {orders:?} {packs}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_shape_and_strides_equal_the_plain_loop(
        rows in prop_oneof![Just(1), 0usize..30],
        depth in 0usize..40,
        columns in prop_oneof![Just(1), 0usize..100],
        orders in prop_oneof![Just([0; 4]), [0u8..5, 0..5, 0..5, 0..5]],
        packs: bool,
        epilogue: bool,
    ) {
        check::<f32>([rows, depth, columns], orders, packs, epilogue);
        check::<f64>([rows, depth, columns], orders, packs, epilogue);
    }
}

#[test]
fn sums_resume_across_every_block_boundary() {
    let shapes = [
        [7, 385, 270],
        [97, 769, 17],
        [390, 770, 3],
        [2, 6200, 18],
        [1, 9, 4100],
        [300, 2, 1030],
        [66000, 2, 1],
        [3, 384, 257],
    ];
    for shape in shapes {
        for orders in [[0; 4], [1; 4]] {
            for packs in [false, true] {
                check::<f32>(shape, orders, packs, true);
            }
        }
    }
    check::<f64>([7, 385, 270], [0; 4], false, true);
}

#[test]
fn packed_columns_and_late_activations_give_their_part_of_the_whole() {
    let (left, right) = (Stored::<f32>::new([9, 20], 0, 1), Stored::<f32>::new([20, 50], 0, 2));
    let packed = Packed::new(right.view()).unwrap();
    let product =
        Product::new(left.view(), packed.columns(16..37).unwrap()).activation(Activation::Silu);
    let mut got = [0.0; 9 * 21];
    let out = ViewMut::from_slice(&mut got, &[9, 21]).unwrap();
    product.compute(Isa::best(), out, &mut vec![0.0; product.scratch_len()]).unwrap();
    for (index, got) in got.into_iter().enumerate() {
        let sum: f32 = (0..20).map(|k| left.at(index / 21, k) * right.at(k, 16 + index % 21)).sum();
        assert!((got - sum / (1.0 + (-sum).exp())).abs() < 1e-5);
    }
}

#[test]
fn errors_show_the_shapes() {
    let (left, right) = (Stored::<f64>::new([2, 3], 0, 1), Stored::<f64>::new([3, 2], 0, 2));
    let refusal = |product: Product<'_, f64>, scratch: usize| {
        let mut out = [0.0; 4];
        let out = ViewMut::from_slice(&mut out, &[2, 2]).unwrap();
        product.compute(Isa::best(), out, &mut vec![0.0; scratch]).unwrap_err().to_string()
    };
    let good = || Product::new(left.view(), right.view());
    assert_eq!(
        refusal(Product::new(left.view(), left.view()), 999),
        "matmul: left [2, 3] has 3 columns, but right [2, 3] has 2 rows"
    );
    assert!(refusal(Product::new(right.view(), left.view()), 999).contains("[3, 3]"));
    assert!(refusal(good().bias(&[1.0]), 999).contains("bias"));
    assert!(refusal(good().residual(left.view()), 999).contains("residual"));
    assert!(refusal(good().activation(Activation::Gelu), 999).contains("f32 only"));
    assert!(refusal(good(), 0).contains("scratch"));
    assert!(Packed::new(right.view()).unwrap().columns(1..2).is_err());
}

/// Its 16 lanes by 2^60 rows wrap to no elements.
fn vast_column() -> View<'static, f32> {
    View::scalar(&1.0).stretch(&[1 << (usize::BITS - 4), 1]).unwrap()
}

#[test]
#[should_panic(expected = "the panels lack room")]
fn packing_checks_its_room_without_wrapping() {
    <f32 as Scalar>::pack(&vast_column(), &mut []);
}

#[test]
fn vast_matrices_are_refused_unless_they_are_empty() {
    assert!(Packed::new(vast_column()).is_err());
    let vast = isize::MAX as usize;
    for shape in [[vast, 0], [0, vast]] {
        let empty = View::scalar(&1.0f32).stretch(&shape).unwrap();
        assert_eq!(Packed::new(empty).unwrap().shape(), shape);
    }
}

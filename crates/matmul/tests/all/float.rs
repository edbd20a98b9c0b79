//! Floating-point products against a plain `mul_add` loop, bit for bit.

use bandwise_matmul::{Packed, Product, Scalar, SliceProduct, SliceRows};
use bandwise_simd::{Activation, Isa};
use bandwise_view::{Layout, View, ViewMut};
use num_traits::Float;
use proptest::prelude::*;

use crate::seeded;

/// The order of a matrix's elements in memory.
#[derive(Clone, Copy, Debug)]
enum Order {
    RowMajor,
    ColumnMajor,
    /// Rows are contiguous, with a gap after each.
    PaddedRows,
    /// Neither rows nor columns are contiguous.
    Scattered,
    /// Rows are contiguous, and the last comes first.
    ReversedRows,
}

impl Order {
    const ALL: [Self; 5] =
        [Self::RowMajor, Self::ColumnMajor, Self::PaddedRows, Self::Scattered, Self::ReversedRows];

    fn layout(self, rows: usize, columns: usize) -> Layout {
        let height = rows as isize;
        let width = columns as isize;
        let strides = match self {
            Self::RowMajor | Self::ReversedRows => [width, 1],
            Self::ColumnMajor => [1, height],
            Self::PaddedRows => [width + 3, 1],
            Self::Scattered => [2 * width + 1, 2],
        };
        let layout = Layout::new(&[rows, columns], &strides, 0).unwrap();
        if matches!(self, Self::ReversedRows) { layout.flip(0).unwrap() } else { layout }
    }
}

/// The order of each matrix of a product.
#[derive(Clone, Copy, Debug)]
struct Orders {
    left: Order,
    right: Order,
    residual: Order,
    out: Order,
}

impl Orders {
    fn all(order: Order) -> Self {
        Self { left: order, right: order, residual: order, out: order }
    }
}

/// Generates orders that are all row-major half of the time, and otherwise any.
fn any_orders() -> impl Strategy<Value = Orders> {
    let order = || (0u8..5).prop_map(|index| Order::ALL[usize::from(index)]);
    let mixed = [order(), order(), order(), order()]
        .prop_map(|[left, right, residual, out]| Orders { left, right, residual, out });
    prop_oneof![Just(Orders::all(Order::RowMajor)), mixed]
}

/// A matrix in a buffer that ends with its last element.
struct Matrix<T> {
    data: Vec<T>,
    layout: Layout,
}

impl<T: Scalar + Float> Matrix<T> {
    /// Makes a matrix of scrambled values from about -1 to 1.
    fn noise([rows, columns]: [usize; 2], order: Order, seed: usize) -> Self {
        let layout = order.layout(rows, columns);
        let mut data = Vec::new();
        for index in 0..layout.span().end {
            let scrambled = (index + seed).wrapping_mul(2_654_435_761) % 2001;
            data.push((scrambled as f32 / 997.0 - 1.0).into());
        }
        Self { data, layout }
    }

    fn view(&self) -> View<'_, T> {
        View::from_layout(&self.data, self.layout.clone()).unwrap()
    }

    fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::from_layout(&mut self.data, self.layout.clone()).unwrap()
    }

    fn get(&self, row: usize, column: usize) -> T {
        self.data[self.layout.position(&[row, column]).unwrap()]
    }

    fn set(&mut self, row: usize, column: usize, value: T) {
        self.data[self.layout.position(&[row, column]).unwrap()] = value;
    }
}

/// One product to check.
#[derive(Clone, Copy, Debug)]
struct Case {
    rows: usize,
    depth: usize,
    columns: usize,
    orders: Orders,
    /// Whether the right operand is packed beforehand.
    is_packed: bool,
    /// Whether a bias, both residuals and a ReLU follow the sums.
    has_epilogue: bool,
}

/// Checks a product on every instruction set. The gaps in the output's buffer must not change.
fn check<T: Scalar + Float>(case: Case) {
    let Case { rows, depth, columns, orders, is_packed, has_epilogue } = case;
    let left = Matrix::<T>::noise([rows, depth], orders.left, 1);
    let right = Matrix::<T>::noise([depth, columns], orders.right, 2);
    let residual = Matrix::<T>::noise([rows, columns], orders.residual, 3);
    let bias = Matrix::<T>::noise([1, columns], Order::RowMajor, 4);
    let unwritten_output = || Matrix::<T>::noise([rows, columns], orders.out, 5);

    let mut expected = unwritten_output();
    for row in 0..rows {
        for column in 0..columns {
            let mut sum = T::zero();
            for k in 0..depth {
                sum = left.get(row, k).mul_add(right.get(k, column), sum);
            }
            if has_epilogue {
                let addend = residual.get(row, column);
                sum = (sum + bias.get(0, column) + addend).max(T::zero()) + addend;
            }
            expected.set(row, column, sum);
        }
    }

    let packed = Packed::new(right.view()).unwrap();
    let mut product = if is_packed {
        Product::new(left.view(), &packed)
    } else {
        Product::new(left.view(), right.view())
    };
    if has_epilogue {
        product = product
            .bias(&bias.data)
            .residual(residual.view())
            .activation(Activation::Relu)
            .residual_after(residual.view());
    }

    for isa in Isa::available() {
        let mut actual = unwritten_output();
        let mut scratch = vec![T::nan(); product.scratch_len()];
        product.compute(isa, actual.view_mut(), &mut scratch).unwrap();
        assert!(actual.data == expected.data, "{isa}: {case:?}");
    }
}

proptest! {
    #![proptest_config(seeded(300, 1))]

    #[test]
    fn any_shape_and_strides_equal_the_plain_loop(
        rows in prop_oneof![Just(1), 0usize..30],
        depth in 0usize..40,
        columns in prop_oneof![Just(1), 0usize..100],
        orders in any_orders(),
        is_packed: bool,
        has_epilogue: bool,
    ) {
        let case = Case { rows, depth, columns, orders, is_packed, has_epilogue };
        check::<f32>(case);
        check::<f64>(case);
    }
}

#[test]
fn sums_resume_across_every_block_boundary() {
    let sizes = [
        [7, 385, 270],
        [97, 769, 17],
        [390, 770, 3],
        [2, 6200, 18],
        [1, 9, 4100],
        [300, 2, 1030],
        [66000, 2, 1],
        [3, 384, 257],
        [270, 830, 170],
        [70, 1100, 1],
        [70, 1024, 1],
        [1, 3072, 35],
    ];
    for [rows, depth, columns] in sizes {
        for orders in [Orders::all(Order::RowMajor), Orders::all(Order::ColumnMajor)] {
            for is_packed in [false, true] {
                check::<f32>(Case { rows, depth, columns, orders, is_packed, has_epilogue: true });
            }
        }
    }

    check::<f64>(Case {
        rows: 7,
        depth: 385,
        columns: 270,
        orders: Orders::all(Order::RowMajor),
        is_packed: false,
        has_epilogue: true,
    });
}

#[test]
fn packed_columns_and_late_activations_give_their_part_of_the_whole() {
    let left = Matrix::<f32>::noise([9, 20], Order::RowMajor, 1);
    let right = Matrix::<f32>::noise([20, 50], Order::RowMajor, 2);
    let packed = Packed::new(right.view()).unwrap();
    let product =
        Product::new(left.view(), packed.columns(16..37).unwrap()).activation(Activation::Silu);

    let mut actual = [[0.0; 21]; 9];
    let out = ViewMut::from_slice(actual.as_flattened_mut(), &[9, 21]).unwrap();
    product.compute(Isa::best(), out, &mut vec![0.0; product.scratch_len()]).unwrap();

    for (row, values) in actual.iter().enumerate() {
        for (column, value) in values.iter().enumerate() {
            let sum: f32 = (0..20).map(|k| left.get(row, k) * right.get(k, 16 + column)).sum();
            let silu = sum / (1.0 + (-sum).exp());
            assert!((value - silu).abs() < 1e-5);
        }
    }
}

#[test]
fn a_product_of_slices_writes_only_its_rows() {
    const GAP: usize = 3;
    for [rows, depth, columns] in [[1, 16, 64], [3, 21, 84], [9, 5, 1]] {
        let left = Matrix::<f32>::noise([rows, depth], Order::PaddedRows, 1);
        let right = Matrix::<f32>::noise([depth, columns], Order::RowMajor, 2);
        let bias = Matrix::<f32>::noise([1, columns], Order::RowMajor, 3);
        let unwritten_output = || Matrix::<f32>::noise([rows, columns], Order::PaddedRows, 4);

        let mut expected = unwritten_output();
        for row in 0..rows {
            for column in 0..columns {
                let mut sum = 0.0;
                for k in 0..depth {
                    sum = left.get(row, k).mul_add(right.get(k, column), sum);
                }
                expected.set(row, column, sum + bias.get(0, column));
            }
        }

        let packed = Packed::new(right.view()).unwrap();
        let layout = SliceRows { count: rows, left_stride: depth + GAP, out_stride: columns + GAP };
        let product = SliceProduct::new(layout, (&packed).into(), &bias.data).unwrap();
        for isa in Isa::available() {
            let mut actual = unwritten_output();
            let mut scratch = vec![f32::NAN; product.scratch_len()];
            product.compute(isa, &left.data, &mut actual.data, &mut scratch);
            assert_eq!(actual.data, expected.data, "{isa}");
        }

        let overlapping = SliceRows { out_stride: columns - 1, ..layout };
        assert!(SliceProduct::new(overlapping, (&packed).into(), &bias.data).is_err());
    }
}

/// Returns the message with which a product into a 2 by 2 output is refused.
fn refusal(product: Product<'_, f64>, scratch_len: usize) -> String {
    let mut out = [0.0; 4];
    let out = ViewMut::from_slice(&mut out, &[2, 2]).unwrap();
    product.compute(Isa::best(), out, &mut vec![0.0; scratch_len]).unwrap_err().to_string()
}

#[test]
fn errors_show_the_shapes() {
    const AMPLE_SCRATCH: usize = 999;
    let left = Matrix::<f64>::noise([2, 3], Order::RowMajor, 1);
    let right = Matrix::<f64>::noise([3, 2], Order::RowMajor, 2);
    let valid = || Product::new(left.view(), right.view());

    assert_eq!(
        refusal(Product::new(left.view(), left.view()), AMPLE_SCRATCH),
        "matmul: left [2, 3] has 3 columns, but right [2, 3] has 2 rows"
    );
    assert!(refusal(Product::new(right.view(), left.view()), AMPLE_SCRATCH).contains("[3, 3]"));
    assert!(refusal(valid().bias(&[1.0]), AMPLE_SCRATCH).contains("bias"));
    assert!(refusal(valid().residual(left.view()), AMPLE_SCRATCH).contains("residual"));
    assert!(refusal(valid().activation(Activation::Gelu), AMPLE_SCRATCH).contains("f32 only"));
    assert!(refusal(valid(), 0).contains("scratch"));
    assert!(Packed::new(right.view()).unwrap().columns(1..2).is_err());
}

/// Returns a column so long that the length of its panel, 16 lanes by 2^60 rows, wraps to 0.
fn vast_column() -> View<'static, f32> {
    View::scalar(&1.0).stretch(&[1 << (usize::BITS - 4), 1]).unwrap()
}

#[test]
#[should_panic(expected = "the panels are too short")]
fn packing_checks_its_length_without_wrapping() {
    // Generic code can reach the methods of the trait that seals `Scalar`, so they must be sound.
    fn pack_into_nothing<T: Scalar>(matrix: &View<'_, T>) {
        T::pack(matrix, &mut []);
    }
    pack_into_nothing(&vast_column());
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

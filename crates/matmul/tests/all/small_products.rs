//! Batches of small products.

use bandwise_matmul::{Error, SmallProducts};
use bandwise_simd::{Activation, Isa};
use bandwise_view::{View, ViewMut};

/// Computes the `f64` dot products `[1, 2] · [3, 4]` and `[1, -2] · [5, 6]`, as one batch.
fn two_dot_products(activation: Activation) -> Result<[f64; 2], Error> {
    let products = SmallProducts {
        left: View::from_slice(&[1.0, 2.0, 1.0, -2.0], &[2, 1, 2]).unwrap(),
        right: View::from_slice(&[3.0, 4.0, 5.0, 6.0], &[2, 2, 1]).unwrap(),
        bias: None,
        residual: None,
        activation: Some(activation),
        residual_after: None,
    };
    let mut results = [f64::NAN; 2];
    products.compute(Isa::best(), ViewMut::from_slice(&mut results, &[2, 1, 1]).unwrap())?;
    Ok(results)
}

#[test]
fn each_product_of_a_batch_equals_the_plain_loop() {
    const COUNT: usize = 3;
    let ramp = |len: usize| Vec::from_iter((0..len).map(|index| (index % 23) as f32 / 7.0 - 1.5));
    let sizes =
        [[2, 3, 2], [1, 900, 2], [8, 8, 8], [16, 16, 16], [17, 9, 33], [40, 30, 1], [20, 0, 20]];
    for [rows, depth, columns] in sizes {
        let left = ramp(COUNT * rows * depth);
        let left = View::from_slice(&left, &[COUNT, rows, depth]).unwrap();
        let right = ramp(COUNT * depth * columns);
        let row_major = View::from_slice(&right, &[COUNT, depth, columns]).unwrap();
        let transposed = View::from_slice(&right, &[COUNT, columns, depth]).unwrap();
        let bias = ramp(columns);
        let residual = ramp(COUNT * rows * columns);
        let residual = View::from_slice(&residual, &[COUNT, rows, columns]).unwrap();

        for right in [row_major, transposed.transpose(1, 2).unwrap()] {
            let mut expected = Vec::new();
            for index in 0..COUNT {
                for row in 0..rows {
                    for column in 0..columns {
                        let mut sum = 0.0;
                        for k in 0..depth {
                            sum = left[[index, row, k]].mul_add(right[[index, k, column]], sum);
                        }
                        let addend = residual[[index, row, column]];
                        expected.push((sum + bias[column] + addend).max(0.0) + addend);
                    }
                }
            }

            let products = SmallProducts {
                left: left.clone(),
                right,
                bias: Some(&bias),
                residual: Some(residual.clone()),
                activation: Some(Activation::Relu),
                residual_after: Some(residual.clone()),
            };
            for isa in Isa::available() {
                let mut actual = vec![f32::NAN; expected.len()];
                let out = ViewMut::from_slice(&mut actual, &[COUNT, rows, columns]).unwrap();
                products.compute(isa, out).unwrap();
                assert_eq!(actual, expected, "{isa}: {rows} by {depth} by {columns}");
            }
        }
    }
}

#[test]
fn f64_applies_an_activation_that_clamps() {
    assert_eq!(two_dot_products(Activation::Relu).unwrap(), [11.0, 0.0]);
}

#[test]
fn f64_refuses_any_other_activation() {
    let error = two_dot_products(Activation::Gelu).unwrap_err();
    assert!(error.to_string().contains("f32 only"));
}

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
fn f64_applies_an_activation_that_clamps() {
    assert_eq!(two_dot_products(Activation::Relu).unwrap(), [11.0, 0.0]);
}

#[test]
fn f64_refuses_any_other_activation() {
    let error = two_dot_products(Activation::Gelu).unwrap_err();
    assert!(error.to_string().contains("f32 only"));
}

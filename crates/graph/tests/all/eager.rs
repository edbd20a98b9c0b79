//! The eager layers, against their definitions and values from PyTorch.

use bandwise_graph::eager::{AttentionOptions, Layers, einsum};
use bandwise_graph::op::GridSample;
use bandwise_tensor::Error;
use bandwise_tensor::prelude::*;

#[test]
fn attention_equals_its_definition() -> Result<(), Error> {
    let shape = [2, 3, 5, 4];
    let queries = Tensor::randn(&shape, 1)?;
    let keys = Tensor::randn(&shape, 2)?;
    let values = Tensor::randn(&shape, 3)?;

    let is_seen = Tensor::from_fn(&[5, 5], |index| index[1] <= index[0])?;
    let scaled_products = einsum("bhqd,bhkd->bhqk", &[&queries, &keys])? * 0.5;
    let scores = is_seen.choose(scaled_products, f32::NEG_INFINITY)?;
    let expected = scores.softmax(3)?.matmul(&values)?;

    for options in [AttentionOptions::new().causal(true), AttentionOptions::new().mask(is_seen)] {
        let found = queries.scaled_dot_product_attention(&keys, &values, options)?;
        let largest_error = (found - &expected).abs()?.max(..)?.item()?;
        assert!(largest_error < 1e-5);
    }
    Ok(())
}

#[test]
fn a_grid_samples_between_pixels_and_at_a_corner() -> Result<(), Error> {
    let image = Tensor::from([1.0f32, 2.0, 3.0, 4.0]).reshape(&[1, 1, 2, 2])?;
    let grid = Tensor::from([0.0f32, 0.0, 1.0, -1.0]).reshape(&[1, 1, 2, 2])?;
    assert_eq!(image.grid_sample(&grid, GridSample::new())?.to_vec(), [2.5, 0.5]);
    Ok(())
}

#[test]
fn suppression_of_no_boxes_keeps_none() -> Result<(), Error> {
    let boxes = Tensor::zeros(&[0, 4])?;
    let scores = Tensor::zeros(&[0])?;
    assert_eq!(boxes.nms(scores, 0.5)?.shape(), [0]);
    Ok(())
}

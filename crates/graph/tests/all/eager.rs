//! The eager methods, against values from PyTorch.

use bandwise_graph::eager::{AttentionOptions, Indexing, Layers, Sorting, einsum};
use bandwise_graph::op::GridSample;
use bandwise_tensor::Error;
use bandwise_tensor::prelude::*;

#[test]
fn indices_pick_and_place() -> Result<(), Error> {
    let (x, index) = (Tensor::from([[1, 2, 3], [4, 5, 6]]), Tensor::from([[2, 2], [0, 1]]));
    assert_eq!(x.scatter(1, &index, 0)?, Tensor::from([[1, 2, 0], [0, 0, 6]]));
    assert_eq!(x.scatter_add(1, &index, &x)?, Tensor::from([[1, 2, 6], [8, 10, 6]]));
    assert_eq!(x.view().transpose(0, 1)?.gather(0, &index)?, Tensor::from([[3, 6], [1, 5]]));
    assert_eq!(x.masked_select(Tensor::from([true, false, true]))?.to_vec(), [1, 3, 4, 6]);
    assert_eq!(x.masked_select(false)?.shape(), [0]);
    assert_eq!(Tensor::from([2u8, 0]).one_hot(3)?, Tensor::from([[0, 0, 1], [1, 0, 0]]));
    let errors =
        [x.gather(0, &index).err(), x.one_hot(6).err(), x.topk(4, 1).err(), x.cumsum(2).err()];
    for (error, start) in
        errors.into_iter().zip(["gather: ", "one_hot: class 6", "topk: k is 4", "cumsum: axis 2"])
    {
        assert!(error.unwrap().to_string().starts_with(start), "{start}");
    }
    Ok(())
}

#[test]
fn sorts_are_stable_with_nan_last() -> Result<(), Error> {
    let x = Tensor::from([[2.0, f32::NAN, -1.0, 2.0]]);
    assert_eq!(x.argsort(1)?.to_vec(), [2, 0, 3, 1]);
    assert_eq!(x.sort_descending(1)?.1.to_vec(), [1, 0, 3, 2]);
    assert_eq!(x.topk_smallest(1, 1)?.0.to_vec(), [-1.0]);
    assert_eq!(Tensor::from([[2, 3], [4, 5]]).cumprod(0)?.to_vec(), [2, 3, 8, 15]);
    Ok(())
}

#[test]
fn attention_equals_its_definition() -> Result<(), Error> {
    let [queries, keys, values] = [1, 2, 3].map(|seed| Tensor::randn(&[2, 3, 5, 4], seed).unwrap());
    let seen = Tensor::from_fn(&[5, 5], |at| at[1] <= at[0])?;
    let scores =
        seen.choose(einsum("bhqd,bhkd->bhqk", &[&queries, &keys])? * 0.5, f32::NEG_INFINITY)?;
    let expected = scores.softmax(3)?.matmul(&values)?;
    for options in [AttentionOptions::new().causal(true), AttentionOptions::new().mask(seen)] {
        let found = queries.scaled_dot_product_attention(&keys, &values, options)?;
        assert!((found - &expected).abs()?.max(..)?.item()? < 1e-5);
    }
    Ok(())
}

#[test]
fn grids_sample_and_no_boxes_suppress_to_none() -> Result<(), Error> {
    let image = Tensor::from([1.0f32, 2.0, 3.0, 4.0]).reshape(&[1, 1, 2, 2])?;
    let grid = Tensor::from([0.0f32, 0.0, 1.0, -1.0]).reshape(&[1, 1, 2, 2])?;
    assert_eq!(image.grid_sample(&grid, GridSample::new())?.to_vec(), [2.5, 0.5]);
    assert_eq!(Tensor::zeros(&[0, 4])?.nms(Tensor::zeros(&[0])?, 0.5)?.shape(), [0]);
    Ok(())
}

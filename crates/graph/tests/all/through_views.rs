//! The operators that look through a view of their input: those with expanded indices, and the norm
//! of merged channels.

use bandwise_graph::Op;
use bandwise_graph::op::{GroupNorm, Norm, Reduction};
use bandwise_tensor::Tensor;

use crate::reference::{self, at, tabulate};
use crate::support::{Sketch, assert_close, list, node, noise, tensor};

#[test]
fn expanded_indices_place_and_pick_rows() {
    let data = tensor(&[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0], &[3, 2]);
    let updates = tensor(&[10.0f32, 20.0, 30.0, 40.0, 50.0, 60.0], &[3, 2]);
    let rows = tensor(&[2i32, 0, -1], &[3, 1]);

    for are_constant in [false, true] {
        let mut sketch = Sketch::default();
        let data = sketch.input(data.clone());
        let updates = sketch.input(updates.clone());
        let rows = if are_constant {
            sketch.graph.constant(rows.clone())
        } else {
            sketch.input(rows.clone())
        };
        let indices = sketch.with(Op::Expand, rows, list(&[3, 2]));

        let replace = Op::ScatterElements { axis: 0, reduction: None };
        let replaced = sketch.op(replace, &[data, indices, updates]);
        assert_eq!(sketch.run(replaced).to_vec(), [30.0, 40.0, 2.0, 3.0, 50.0, 60.0]);

        let add = Op::ScatterElements { axis: 0, reduction: Some(Reduction::Sum) };
        let added = sketch.op(add, &[data, indices, updates]);
        assert_eq!(sketch.run(added).to_vec(), [30.0, 41.0, 2.0, 3.0, 64.0, 85.0]);

        let picked = sketch.op(Op::GatherElements { axis: 0 }, &[data, indices]);
        assert_eq!(sketch.run(picked).to_vec(), [4.0, 5.0, 0.0, 1.0, 4.0, 5.0]);
    }
}

/// A batch of two images of six channels, normalised in three groups. `scale` and `bias` have an
/// element for each group.
fn plain_group_norm(x: &Tensor, scale: &Tensor, bias: &Tensor) -> Tensor {
    let groups = x.reshape(&[2, 3, x.len() / 6]).unwrap();
    let normalised = reference::normalise(&groups, 2, 1e-5).reshape(x.shape()).unwrap();
    tabulate(x.shape(), |index| {
        let group = [index[1] / 2];
        at(&normalised, index) * at(scale, &group) + at(bias, &group)
    })
}

#[test]
fn a_group_norm_of_many_pixels() {
    let x = noise(1, &[2, 6, 31, 37]);
    let scale = noise(2, &[3]);
    let bias = noise(3, &[3]);
    let got = node!(Op::GroupNorm(GroupNorm::new().groups(3)), x, scale, bias);
    assert_close(&got, &plain_group_norm(&x, &scale, &bias));
}

#[test]
fn an_instance_norm_of_merged_channels_copies_nothing() {
    let pixels = noise(1, &[2, 31, 37, 6]);
    let scale = noise(2, &[3]);
    let bias = noise(3, &[3]);
    let x =
        tabulate(&[2, 6, 31, 37], |index| at(&pixels, &[index[0], index[2], index[3], index[1]]));
    let want = plain_group_norm(&x, &scale, &bias);

    let mut sketch = Sketch::default();
    let pixels = sketch.input(pixels);
    let images = sketch.transpose(pixels, &[0, 3, 1, 2]);
    let merged = sketch.with(Op::Reshape { zero_copies: true }, images, list(&[0, 3, -1]));
    let scale = sketch.graph.constant(scale);
    let bias = sketch.graph.constant(bias);
    let normalised = sketch.op(Op::InstanceNorm(Norm::new()), &[merged, scale, bias]);
    let y = sketch.with(Op::Reshape { zero_copies: true }, normalised, list(&[2, 6, 31, 37]));

    assert_close(&sketch.run(y), &want);
    assert!(!sketch.steps(y).iter().any(|kind| kind == "Copy"));
}

#[test]
fn a_group_norm_with_the_batch_among_its_channels_rounds_alike_in_every_batch() {
    let normalise = |images: Tensor| {
        let groups = 3 * images.shape()[0];
        let mut sketch = Sketch::default();
        let images = sketch.input(images);
        let merged_shape = list(&[1, groups as i64, -1]);
        let merged = sketch.with(Op::Reshape { zero_copies: true }, images, merged_shape);
        let scale = sketch.graph.constant(tensor(&vec![1.5f32; groups], &[groups]));
        let bias = sketch.graph.constant(tensor(&vec![0.25f32; groups], &[groups]));
        let normalised = sketch.op(Op::InstanceNorm(Norm::new()), &[merged, scale, bias]);
        sketch.run(normalised).to_vec()
    };

    let both = noise(1, &[2, 6, 31, 37]);
    let first = tabulate(&[1, 6, 31, 37], |index| at(&both, index));
    let alone = normalise(first);
    assert_eq!(normalise(both)[..alone.len()], alone);
}

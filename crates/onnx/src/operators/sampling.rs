//! Operators that sample an image at the points of a grid, or within regions of interest.

use bandwise_graph::Op;
use bandwise_graph::op::{Boundary, GridSample, RoiAlign, Sampling};

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct};

/// AffineGrid, from opset 20.
pub(super) fn affine_grid(node: &mut Node) -> Result<Recipe> {
    direct(Op::AffineGrid { align_corners: node.flag_or("align_corners", false)? })
}

/// GridSample, from opset 16, and ONNX Runtime's. Opset 20 renamed its modes, and both names are
/// taken.
pub(super) fn grid_sample(node: &mut Node) -> Result<Recipe> {
    let modes = [
        ("linear", Sampling::Linear),
        ("bilinear", Sampling::Linear),
        ("nearest", Sampling::Nearest),
        ("cubic", Sampling::Cubic),
        ("bicubic", Sampling::Cubic),
    ];
    let boundaries = [
        ("zeros", Boundary::Zeros),
        ("border", Boundary::Border),
        ("reflection", Boundary::Reflection),
    ];
    let options = GridSample::new()
        .sampling(node.choice("mode", &modes)?)
        .boundary(node.choice("padding_mode", &boundaries)?)
        .align_corners(node.flag_or("align_corners", false)?);
    direct(Op::GridSample(options))
}

/// RoiAlign, from opset 10. From opset 16 it has half-pixel coordinates by default.
pub(super) fn roi_align(node: &mut Node) -> Result<Recipe> {
    let rows = node.size_or("output_height", 1)?;
    let columns = node.size_or("output_width", 1)?;
    // A negative ratio means the same as 0: about one sample for each pixel.
    let samples = usize::try_from(node.int_or("sampling_ratio", 0)?).unwrap_or(0);
    let scale = node.float_or("spatial_scale", 1.0)?;
    let transformations = [("half_pixel", true), ("output_half_pixel", false)];
    let is_half_pixel =
        node.opset >= 16 && node.choice("coordinate_transformation_mode", &transformations)?;
    let takes_largest = node.choice("mode", &[("avg", false), ("max", true)])?;

    let options = RoiAlign::new()
        .bins([rows, columns])
        .samples(samples)
        .scale(scale)
        .half_pixel(is_half_pixel)
        .largest(takes_largest);
    direct(Op::RoiAlign(options))
}

/// MaxRoiPool, in every opset.
pub(super) fn max_roi_pool(node: &mut Node) -> Result<Recipe> {
    let [rows, columns] = node.sizes("pooled_shape")?[..] else {
        invalid!("pooled_shape must have two sizes");
    };
    let scale = node.float_or("spatial_scale", 1.0)?;
    direct(Op::MaxRoiPool(RoiAlign::new().bins([rows, columns]).scale(scale)))
}

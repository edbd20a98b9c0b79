//! Resize in its several forms, and the operators that sample images.

use super::*;

pub(super) fn resize(node: &mut Node) -> Result<Recipe> {
    if node.opset < 11 {
        return first_resize(node);
    }
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let nearest = Interpolation::Nearest(node.choice("nearest_mode", &roundings)?);
    let (antialias, exclude_outside) =
        (node.flag("antialias", false)?, node.flag("exclude_outside", false)?);
    let cubic =
        Interpolation::Cubic { coefficient: node.float("cubic_coeff_a", -0.75)?, exclude_outside };
    let modes = [("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)];
    let coordinates = [
        ("half_pixel", Some(Coordinates::HalfPixel)),
        ("half_pixel_symmetric", Some(Coordinates::HalfPixelSymmetric)),
        ("pytorch_half_pixel", Some(Coordinates::PytorchHalfPixel)),
        ("tf_half_pixel_for_nn", Some(Coordinates::TfHalfPixelForNearest)),
        ("align_corners", Some(Coordinates::AlignCorners)),
        ("asymmetric", Some(Coordinates::Asymmetric)),
        ("tf_crop_and_resize", None),
    ];
    let aspects = [
        ("stretch", Aspect::Stretch),
        ("not_larger", Aspect::NotLarger),
        ("not_smaller", Aspect::NotSmaller),
    ];
    let axes: Vec<_> = node.ints("axes")?.into_iter().flatten().map(saturate).collect();
    let coordinates = node.choice("coordinate_transformation_mode", &coordinates)?;
    let options = Resize::new()
        .interpolation(node.choice("mode", &modes)?)
        .coordinates(coordinates.unwrap_or(Coordinates::AlignCorners))
        .aspect(node.choice("keep_aspect_ratio_policy", &aspects)?)
        .antialias(antialias)
        .exclude_outside(antialias && exclude_outside)
        .fill(node.float("extrapolation_value", 0.0)?)
        .axes(axes);
    recipe(move |site| {
        let ([x], region) = (site.leading(3)?, site.input(1).filter(|_| coordinates.is_none()));
        site.apply_optional(Op::Resize(options), &[Some(x), site.input(2), site.input(3), region])
    })
}

/// Whether Upsample, or Resize in opset 10, is linear rather than nearest.
fn is_linear(node: &mut Node) -> Result<bool> {
    node.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])
}

fn asymmetric(site: &mut Site, how: Interpolation, x: Value, scales: Value) -> Result<Value> {
    let options = Resize::new().coordinates(Coordinates::Asymmetric).interpolation(how);
    site.apply(Op::Resize(options), &[x, scales])
}

pub(super) fn upsample(node: &mut Node) -> Result<Recipe> {
    let nearest = Interpolation::Nearest(Rounding::Floor);
    let how = if is_linear(node)? { Interpolation::Linear } else { nearest };
    if node.opset >= 9 {
        return with_inputs(move |site, [x, scales]| asymmetric(site, how, x, scales));
    }
    let scales = node.required("scales", Node::floats)?;
    with_inputs(move |site, [x]| site.list(&scales).and_then(|list| asymmetric(site, how, x, list)))
}

/// In opset 10 the nearest sample is the earlier on an axis that grows, and the later on one that
/// shrinks.
fn first_resize(node: &mut Node) -> Result<Recipe> {
    let linear = is_linear(node)?;
    with_inputs(move |site, [mut x, mut scales]| {
        if linear {
            return asymmetric(site, Interpolation::Linear, x, scales);
        }
        if site.constant::<f32>(scales).is_none_or(|known| known.iter().any(|&scale| scale < 1.0)) {
            let one = site.scalar(1.0f32)?;
            let shrinking = site.apply(Op::Min, &[scales, one])?;
            x = asymmetric(site, Interpolation::Nearest(Rounding::Ceil), x, shrinking)?;
            scales = site.apply(Op::Max, &[scales, one])?;
        }
        asymmetric(site, Interpolation::Nearest(Rounding::Floor), x, scales)
    })
}

pub(super) fn grid_sample(node: &mut Node) -> Result<Recipe> {
    use Sampling::{Cubic, Linear, Nearest};
    let modes = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let boundaries = [
        ("zeros", Boundary::Zeros),
        ("border", Boundary::Border),
        ("reflection", Boundary::Reflection),
    ];
    let options = GridSample::new()
        .sampling(node.choice("mode", &modes)?)
        .boundary(node.choice("padding_mode", &boundaries)?);
    direct(Op::GridSample(options.align_corners(node.flag("align_corners", false)?)))
}

pub(super) fn roi_align(node: &mut Node) -> Result<Recipe> {
    let bins =
        [node.size("output_height")?, node.size("output_width")?].map(|size| size.unwrap_or(1));
    let halves = [("half_pixel", true), ("output_half_pixel", false)];
    let options = RoiAlign::new()
        .bins(bins)
        .samples(
            node.optional_int("sampling_ratio")?.and_then(|it| it.try_into().ok()).unwrap_or(0),
        )
        .scale(node.float("spatial_scale", 1.0)?)
        .half_pixel(node.opset >= 16 && node.choice("coordinate_transformation_mode", &halves)?)
        .largest(node.choice("mode", &[("avg", false), ("max", true)])?);
    direct(Op::RoiAlign(options))
}

pub(super) fn max_roi_pool(node: &mut Node) -> Result<Recipe> {
    let Ok(bins) = node.sizes("pooled_shape")?.try_into() else {
        invalid!("pooled_shape must have two sizes")
    };
    direct(Op::MaxRoiPool(RoiAlign::new().bins(bins).scale(node.float("spatial_scale", 1.0)?)))
}

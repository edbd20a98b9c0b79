//! Resize, and its older form Upsample.

use bandwise_graph::op::{Aspect, Coordinates, Interpolation, Resize, Rounding};
use bandwise_graph::{Op, Value};

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::{Node, to_axis};
use crate::recipe::{Recipe, recipe, with_inputs};

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceil),
];

const TRANSFORMATIONS: [(&str, Transformation); 7] = [
    ("half_pixel", Transformation::Whole(Coordinates::HalfPixel)),
    ("half_pixel_symmetric", Transformation::Whole(Coordinates::HalfPixelSymmetric)),
    ("pytorch_half_pixel", Transformation::Whole(Coordinates::PytorchHalfPixel)),
    ("tf_half_pixel_for_nn", Transformation::Whole(Coordinates::TfHalfPixelForNearest)),
    ("align_corners", Transformation::Whole(Coordinates::AlignCorners)),
    ("asymmetric", Transformation::Whole(Coordinates::Asymmetric)),
    ("tf_crop_and_resize", Transformation::Crop),
];

const ASPECTS: [(&str, Aspect); 3] = [
    ("stretch", Aspect::Stretch),
    ("not_larger", Aspect::NotLarger),
    ("not_smaller", Aspect::NotSmaller),
];

/// How the output's positions map to the input's.
#[derive(Clone, Copy)]
enum Transformation {
    /// The whole input is resized, and the region of interest is ignored.
    Whole(Coordinates),
    /// The output's corners lie on those of the region of interest.
    Crop,
}

/// Resize, from opset 10. From opset 11 its inputs are the image, the region of interest, the
/// scales and the sizes.
pub(super) fn resize(node: &mut Node) -> Result<Recipe> {
    if node.opset < 11 {
        return resize_in_opset_10(node);
    }
    let nearest = Interpolation::Nearest(node.choice("nearest_mode", &ROUNDINGS)?);
    let antialias = node.flag_or("antialias", false)?;
    let exclude_outside = node.flag_or("exclude_outside", false)?;
    let coefficient = node.float_or("cubic_coeff_a", -0.75)?;
    let cubic = Interpolation::Cubic { coefficient, exclude_outside };
    let modes = [("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)];

    let axes: Vec<_> = node.ints("axes")?.unwrap_or_default().into_iter().map(to_axis).collect();
    let transformation = node.choice("coordinate_transformation_mode", &TRANSFORMATIONS)?;
    let coordinates = match transformation {
        Transformation::Whole(coordinates) => coordinates,
        Transformation::Crop => Coordinates::AlignCorners,
    };
    let options = Resize::new()
        .interpolation(node.choice("mode", &modes)?)
        .coordinates(coordinates)
        .aspect(node.choice("keep_aspect_ratio_policy", &ASPECTS)?)
        .antialias(antialias)
        .exclude_outside(antialias && exclude_outside)
        .fill(node.float_or("extrapolation_value", 0.0)?)
        .axes(axes);

    recipe(move |context| {
        let ([x], [region, scales, sizes]) = context.required_and_optional_inputs()?;
        let region = match transformation {
            Transformation::Whole(_) => None,
            Transformation::Crop => region,
        };
        context.add_node(Op::Resize(options), &[Some(x), scales, sizes, region])
    })
}

/// Resize in opset 10, whose nearest mode rounds a position down on an axis that grows, and up on
/// an axis that shrinks. If any axis may shrink, it takes two resizes: the first shrinks axes, and
/// the second grows them.
fn resize_in_opset_10(node: &mut Node) -> Result<Recipe> {
    let is_linear = read_is_linear(node)?;
    with_inputs(move |context, [x, scales]| {
        if is_linear {
            return asymmetric_resize(context, Interpolation::Linear, x, scales);
        }
        let earlier = Interpolation::Nearest(Rounding::Floor);
        let later = Interpolation::Nearest(Rounding::Ceil);
        let may_shrink = match context.constant_elements::<f32>(scales) {
            Some(known_scales) => known_scales.iter().any(|&scale| scale < 1.0),
            None => true,
        };
        if !may_shrink {
            return asymmetric_resize(context, earlier, x, scales);
        }

        let one = context.scalar(1.0f32)?;
        let shrinking_scales = context.apply(Op::Min, &[scales, one])?;
        let shrunk = asymmetric_resize(context, later, x, shrinking_scales)?;
        let growing_scales = context.apply(Op::Max, &[scales, one])?;
        asymmetric_resize(context, earlier, shrunk, growing_scales)
    })
}

/// Upsample, from opset 7. Its scales are an attribute before opset 9, and an input from then on.
pub(super) fn upsample(node: &mut Node) -> Result<Recipe> {
    let interpolation = if read_is_linear(node)? {
        Interpolation::Linear
    } else {
        Interpolation::Nearest(Rounding::Floor)
    };
    if node.opset >= 9 {
        return with_inputs(move |context, [x, scales]| {
            asymmetric_resize(context, interpolation, x, scales)
        });
    }
    let scales = node.required("scales", Node::floats)?;
    with_inputs(move |context, [x]| {
        let scales = context.list(&scales)?;
        asymmetric_resize(context, interpolation, x, scales)
    })
}

/// Takes the mode of Upsample, or of Resize in opset 10, which is either linear or nearest.
fn read_is_linear(node: &mut Node) -> Result<bool> {
    node.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])
}

/// A resize in which output position `i` lies at `i / scale` in the input.
fn asymmetric_resize(
    context: &mut ImportContext,
    interpolation: Interpolation,
    x: Value,
    scales: Value,
) -> Result<Value> {
    let options = Resize::new().coordinates(Coordinates::Asymmetric).interpolation(interpolation);
    context.apply(Op::Resize(options), &[x, scales])
}

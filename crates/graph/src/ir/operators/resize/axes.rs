//! Works out what a resize does to each axis, from its scales or sizes and its region.

use crate::error::{Fault, ensure};
use crate::ir::op::{self, Aspect};
use crate::ir::operators::axes::{resolve_axes, to_sizes};
use crate::ir::{Lowering, Shape};

// The positions of the node's optional inputs.
const SCALES: usize = 1;
const SIZES: usize = 2;
const REGION: usize = 3;

/// What a resize does to one axis.
#[derive(Clone, Copy)]
pub(super) struct AxisResize {
    pub(super) input_len: usize,
    pub(super) output_len: usize,
    /// The scale to step by, if it is not to follow from the two lengths.
    pub(super) scale: Option<f64>,
    pub(super) crop: Option<Crop>,
}

/// Where the first and the last output lie along an axis of the input, which runs from 0 to 1.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Crop {
    pub(super) start: f64,
    pub(super) end: f64,
}

impl Crop {
    pub(super) const WHOLE: Self = Self { start: 0.0, end: 1.0 };

    pub(super) fn is_inside_input(self) -> bool {
        (0.0..=1.0).contains(&self.start) && (0.0..=1.0).contains(&self.end)
    }

    /// The same part of the axis, from its lower end to its higher.
    pub(super) fn forwards(self) -> Self {
        Self { start: self.start.min(self.end), end: self.start.max(self.end) }
    }
}

impl AxisResize {
    /// Leaves an axis of `len` as it is.
    pub(super) fn identity(len: usize) -> Self {
        Self { input_len: len, output_len: len, scale: None, crop: None }
    }

    pub(super) fn is_identity(&self) -> bool {
        self.crop.is_none()
            && self.input_len == self.output_len
            && self.scale.is_none_or(|scale| scale == 1.0)
    }

    /// The scale that was asked for, or else the ratio of the lengths.
    pub(super) fn effective_scale(self) -> f64 {
        self.scale.unwrap_or(self.output_len as f64 / self.input_len as f64)
    }
}

/// What the node does to each axis of its input.
pub(super) fn resolve(cx: &Lowering, options: &op::Resize) -> Result<Vec<AxisResize>, Fault> {
    let shape = cx.shape(0);
    let axes = resized_axes(options, shape.len())?;
    let scales = cx.list::<f32>(SCALES)?.unwrap_or_default();
    let sizes = to_sizes(&cx.integers(SIZES)?)?;
    ensure!(
        scales.len() + sizes.len() == axes.len() && (scales.is_empty() || sizes.is_empty()),
        "it needs scales or sizes for axes {axes:?}, but has scales {scales:?} and sizes {sizes:?}"
    );

    let mut resizes: Vec<_> = shape.iter().map(|&len| AxisResize::identity(len)).collect();
    if sizes.is_empty() {
        set_scales(&mut resizes, &axes, &scales)?;
    } else {
        set_sizes(&mut resizes, &axes, &sizes, options.aspect);
    }
    if let Some(region) = cx.list::<f64>(REGION)?
        && !region.is_empty()
    {
        set_crops(&mut resizes, &axes, &region)?;
    }
    Ok(resizes)
}

/// The axes that the node's scales, sizes and region are for.
fn resized_axes(options: &op::Resize, rank: usize) -> Result<Shape, Fault> {
    if options.axes.is_empty() {
        return Ok((0..rank).collect());
    }
    let listed: Vec<i64> = options.axes.iter().map(|&axis| axis as i64).collect();
    resolve_axes(&listed, rank)
}

fn set_scales(resizes: &mut [AxisResize], axes: &[usize], scales: &[f32]) -> Result<(), Fault> {
    for (&axis, &scale) in axes.iter().zip(scales) {
        ensure!(scale > 0.0 && scale.is_finite(), "scales {scales:?} must be positive and finite");
        let resize = &mut resizes[axis];
        resize.scale = Some(scale.into());
        if scale != 1.0 {
            // Exporters compute the length in `f32`. There a length of 10 and a scale of 0.7 give
            // 7, whereas in `f64` the product falls just short and is truncated to 6.
            resize.output_len = (resize.input_len as f32 * scale) as usize;
        }
    }
    Ok(())
}

fn set_sizes(resizes: &mut [AxisResize], axes: &[usize], sizes: &[usize], aspect: Aspect) {
    let ratio = |(&axis, &size): (&usize, &usize)| size as f64 / resizes[axis].input_len as f64;
    let ratios = axes.iter().zip(sizes).map(ratio);
    // To keep the proportions, one scale serves all the axes.
    let common_scale = match aspect {
        Aspect::Stretch => None,
        Aspect::NotLarger => ratios.reduce(f64::min),
        Aspect::NotSmaller => ratios.reduce(f64::max),
    };
    for (&axis, &size) in axes.iter().zip(sizes) {
        let resize = &mut resizes[axis];
        resize.scale = common_scale;
        resize.output_len = match common_scale {
            Some(scale) => (scale * resize.input_len as f64 + 0.5) as usize,
            None => size,
        };
    }
}

/// Reads `region`, which lists the start on each of the axes and then the end on each.
fn set_crops(resizes: &mut [AxisResize], axes: &[usize], region: &[f64]) -> Result<(), Fault> {
    ensure!(
        region.len() == 2 * axes.len() && region.iter().all(|bound| bound.is_finite()),
        "its region {region:?} must have two finite numbers for each of axes {axes:?}"
    );
    let (starts, ends) = region.split_at(axes.len());
    for (entry, &axis) in axes.iter().enumerate() {
        let crop = Crop { start: starts[entry], end: ends[entry] };
        let resize = &mut resizes[axis];
        // Even a crop of the whole axis decides where the outputs lie, if their number changes.
        if crop != Crop::WHOLE || resize.input_len != resize.output_len {
            resize.crop = Some(crop);
        }
    }
    Ok(())
}

//! The gradients of pools, resizes and padding.
//!
//! All but the max pool are linear along each axis on its own: `y = W x`, so `dx = Wᵀ dy`. The matrix
//! `W` is measured by running the operator itself on unit vectors, so that the operator's many options
//! need no second description.

use bandwise_band::PadMode;
use bandwise_graph::op::{self, Aspect, Padding};
use bandwise_graph::shaped::pool_windows;
use bandwise_graph::{Model, Op, Options, Value};
use bandwise_storage::Element;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use super::context::RuleContext;
use super::index::scatter_elements_into_zeros;
use crate::builder::{Builder, resolve_axis};
use crate::error::{Result, require};
use crate::node::{FIRST_SPATIAL_AXIS, Node};
use crate::positions::DATA;
use crate::stages::{self, Tap};

/// The longest axis whose weights are measured. Measuring takes time quadratic in the length.
const MAX_AXIS_LEN: usize = 1 << 15;
/// The most unit vectors that go through an operator in one run.
const MAX_UNITS_PER_RUN: usize = 256;

/// `dx = Wᵀ dy` along each spatial axis, where `W` is the pool along that axis alone.
pub(super) fn average_pool(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::Pool,
    output_grad: Value,
) -> Result<()> {
    let shape = cx.input_shape(node, DATA);
    cx.add_gradient(node.input(DATA), |cx| {
        let mut gradient = output_grad;
        let windows = pool_windows(options, &shape[FIRST_SPATIAL_AXIS..])?;
        for (axis, window) in (FIRST_SPATIAL_AXIS..).zip(windows) {
            let axis_pool = options
                .clone()
                .size([window.size])
                .strides([window.stride])
                .dilations([window.dilation])
                .padding(Padding::Explicit(vec![(window.pad_before, window.pad_after)]));
            gradient = linear_axis_gradient(cx, gradient, axis, shape[axis], |probe, units| {
                probe.apply(Op::AveragePool(axis_pool), &[units])
            })?;
        }
        Ok(gradient)
    })
}

/// `dx = Wᵀ dy` along each resized axis, where `W` is the resize along that axis alone.
pub(super) fn resize(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::Resize,
    output_grad: Value,
) -> Result<()> {
    const SCALES: usize = 1;
    const REGION: usize = 3;

    let shape = cx.input_shape(node, DATA);
    let scales = resize_list::<f32>(cx, node.input(SCALES))?;
    // The region to crop lists the starts of all resized axes, and then their ends.
    let region = resize_list::<f64>(cx, node.input(REGION))?;
    if scales.is_none() && options.aspect != Aspect::Stretch {
        return Err(node.refusal("there is no rule for a Resize that keeps proportions"));
    }
    let axes: Vec<usize> = if options.axes.is_empty() {
        (0..shape.len()).collect()
    } else {
        options.axes.iter().map(|&axis| resolve_axis(axis, shape.len())).collect()
    };

    cx.add_gradient(node.input(DATA), |cx| {
        let mut gradient = output_grad;
        for (index, &axis) in axes.iter().enumerate() {
            let output_len = cx.shape(gradient)[axis];
            let scale = scales.as_ref().and_then(|scales| scales.get(index).copied());
            let is_scaled = output_len != shape[axis] || scale.is_some_and(|scale| scale != 1.0);
            if !is_scaled && region.is_none() {
                continue;
            }

            let crop = region.as_ref().and_then(|region| {
                let end = *region.get(axes.len() + index)?;
                Some([region[index], end])
            });
            let axis_resize = AxisResize { options, scale, output_len, crop };
            gradient = linear_axis_gradient(cx, gradient, axis, shape[axis], |probe, units| {
                axis_resize.apply(probe, units)
            })?;
        }
        Ok(gradient)
    })
}

/// The numbers in one of a resize's optional inputs, or `None` if the input is left out or empty.
/// They never depend on data, since the graph read them when the node was added.
fn resize_list<T: Element>(builder: &Builder, input: Option<Value>) -> Result<Option<Vec<T>>> {
    let Some(input) = input else {
        return Ok(None);
    };
    Ok(builder.known_elements(input)?.filter(|numbers| !numbers.is_empty()))
}

/// What a resize does along one of its axes.
struct AxisResize<'a> {
    options: &'a op::Resize,
    /// The scale, if the node gives scales rather than sizes.
    scale: Option<f32>,
    output_len: usize,
    /// The start and the end of the region that is cropped first.
    crop: Option<[f64; 2]>,
}

impl AxisResize<'_> {
    /// Resizes the last of the three axes of `input`.
    fn apply(&self, builder: &mut Builder, input: Value) -> Result<Value> {
        let mut scales = None;
        let mut sizes = None;
        match self.scale {
            Some(scale) => scales = Some(builder.constant(Tensor::from([scale]).into())),
            None => sizes = Some(builder.integers([self.output_len])?),
        }
        let region = self.crop.map(|crop| builder.constant(Tensor::from(crop).into()));

        // The operator is linear only if what lies outside the input is zero.
        let op = Op::Resize(self.options.clone().axes([2]).fill(0.0));
        Ok(builder.add_node(op, &[Some(input), scales, sizes, region])?[0])
    }
}

/// For constant padding, `dx` is `dy` without the padding, and with zeros for whatever was cropped.
/// The other modes copy elements of `x`, so `dx = Wᵀ dy` along each padded axis.
pub(super) fn pad(
    cx: &mut RuleContext,
    node: &Node,
    mode: PadMode,
    output_grad: Value,
) -> Result<()> {
    const AMOUNTS: usize = 1;
    const FILL_VALUE: usize = 2;
    const AXES: usize = 3;

    if node.input(FILL_VALUE).is_some_and(|fill_value| cx.needs_gradient(fill_value)) {
        return Err(node.refusal("there is no rule for the value of a Pad"));
    }
    let shape = cx.input_shape(node, DATA);
    let amounts =
        cx.listed_integers(node, AMOUNTS)?.expect("the graph checked that a pad has amounts");
    let (befores, afters) = amounts.split_at(amounts.len() / 2);
    // Without a list of axes, the amounts are for all axes in order.
    let axes =
        cx.listed_axes(node, AXES, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect());

    cx.add_gradient(node.input(DATA), |cx| {
        let mut gradient = output_grad;
        for (index, (&before, &after)) in befores.iter().zip(afters).enumerate() {
            if before == 0 && after == 0 {
                continue;
            }
            let axis = axes[index];
            gradient = match mode {
                PadMode::Constant if before >= 0 && after >= 0 => {
                    let start = before as usize;
                    cx.slice(gradient, axis, start..start + shape[axis])?
                }
                PadMode::Constant => cx.pad(gradient, axis, -before, -after)?,
                _ => linear_axis_gradient(cx, gradient, axis, shape[axis], |probe, units| {
                    // The amounts are those before each of the three axes, and then those after.
                    let last_axis_amounts = probe.integers([0, 0, before, 0, 0, after])?;
                    probe.apply(Op::Pad(mode), &[units, last_axis_amounts])
                })?,
            };
        }
        Ok(gradient)
    })
}

/// Computes `Wᵀ dy` along an axis that a linear operator made from `input_len` elements.
///
/// `add_operator` adds that operator to a graph of its own. It must work along the last axis of the
/// value that it is given, which is `[1, count, input_len]`.
fn linear_axis_gradient(
    builder: &mut Builder,
    output_grad: Value,
    axis: usize,
    input_len: usize,
    add_operator: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    require!(
        input_len <= MAX_AXIS_LEN,
        Invalid,
        "node {:?}: its axis {axis} is {input_len} long, and the limit is {MAX_AXIS_LEN}",
        builder.node_name
    );
    let output_len = builder.shape(output_grad)[axis];
    let taps = measure_taps(input_len, output_len, add_operator)?;
    if output_len == input_len && is_identity(&taps) {
        return Ok(output_grad);
    }

    let is_spatial = axis >= FIRST_SPATIAL_AXIS;
    if !is_spatial {
        return apply_taps(builder, output_grad, axis, taps);
    }
    // With the channels last, the stage can work on whole vectors of them. Moving them there brings
    // each spatial axis forward by one.
    let output_grad = builder.channels_last(output_grad)?;
    let input_grad = apply_taps(builder, output_grad, axis - 1, taps)?;
    builder.channels_first(input_grad)
}

/// Runs a linear operator on every unit vector, and returns the outputs that each input reaches.
fn measure_taps(
    input_len: usize,
    output_len: usize,
    add_operator: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Vec<Vec<Tap>>> {
    let units_per_run = input_len.min(MAX_UNITS_PER_RUN);
    let units_shape = [1, units_per_run, input_len];

    let mut probe = Builder::new(&Options::new())?;
    let units = probe.input("units", ElementType::F32, &units_shape)?;
    let responses = add_operator(&mut probe, units)?;
    probe.output("responses", responses)?;
    let model = Model::new(probe.finish(), Options::new())?;

    let mut taps = Vec::new();
    for first_input in (0..input_len).step_by(units_per_run) {
        let unit_count = units_per_run.min(input_len - first_input);
        let mut units = vec![0f32; units_per_run * input_len];
        for row in 0..unit_count {
            units[row * input_len + first_input + row] = 1.0;
        }

        let outputs = model.run([("units", &Tensor::from_vec(units, &units_shape)?)])?;
        let responses = outputs.tensor::<f32>("responses")?.to_vec();
        taps.extend(responses.chunks(output_len).take(unit_count).map(nonzero_taps));
    }
    Ok(taps)
}

/// The taps of one input, from the operator's response to that input's unit vector.
fn nonzero_taps(response: &[f32]) -> Vec<Tap> {
    let mut taps = Vec::new();
    for (output, &weight) in response.iter().enumerate() {
        if weight != 0.0 {
            taps.push(Tap { output, weight });
        }
    }
    taps
}

/// Whether each input is just copied to the output at its own position.
fn is_identity(taps: &[Vec<Tap>]) -> bool {
    taps.iter().enumerate().all(|(input, taps)| *taps == [Tap { output: input, weight: 1.0 }])
}

/// Gives each input along `axis` the weighted sum of the gradients of its taps.
fn apply_taps(
    builder: &mut Builder,
    output_grad: Value,
    axis: usize,
    taps: Vec<Vec<Tap>>,
) -> Result<Value> {
    let mut shape = builder.owned_shape(output_grad);
    let outer = shape[..axis].iter().product();
    let inner = shape[axis + 1..].iter().product();
    let output_len = shape[axis];
    let input_len = taps.len();

    let lines = builder.reshape(output_grad, &[outer, output_len, inner])?;
    let stage = stages::weighted_sums(taps);
    let sums = builder.apply_stage(stage, &[lines], &[outer, input_len, inner])?;
    shape[axis] = input_len;
    builder.reshape(sums, &shape)
}

/// Each element of `dy` is added to `dx` at the first largest element of its window.
pub(super) fn max_pool(
    cx: &mut RuleContext,
    node: &Node,
    options: &op::Pool,
    output_grad: Value,
) -> Result<()> {
    let shape = cx.input_shape(node, DATA);
    cx.add_gradient(node.input(DATA), |cx| {
        let x = cx.saved_input(node, DATA)?;
        let [row_window, column_window] = pool_windows(options, &shape[FIRST_SPATIAL_AXIS..])?[..]
        else {
            return max_pool_gradient_by_indices(cx, options, x, output_grad);
        };

        // A pool of images has a stage of its own.
        let x = cx.channels_last(x)?;
        let output_grad = cx.channels_last(output_grad)?;
        let stage = stages::max_pool_gradient(row_window, column_window);
        let channels_last_shape = cx.owned_shape(x);
        let input_grad = cx.apply_stage(stage, &[x, output_grad], &channels_last_shape)?;
        cx.channels_first(input_grad)
    })
}

/// Computes `dx` for a max pool of any rank, by scattering `dy` to the flat indices of the maxima.
fn max_pool_gradient_by_indices(
    builder: &mut Builder,
    options: &op::Pool,
    x: Value,
    output_grad: Value,
) -> Result<Value> {
    let input_shape = builder.owned_shape(x);
    let input_len = builder.element_count(x);
    let output_len = builder.element_count(output_grad);

    let find_maxima = Op::MaxPoolIndices { pool: options.clone(), column_major: false };
    let indices = builder.apply(find_maxima, &[x])?;
    let indices = builder.reshape(indices, &[output_len])?;
    let output_grad = builder.reshape(output_grad, &[output_len])?;
    let only_axis = 0;
    let sums = scatter_elements_into_zeros(builder, &[input_len], only_axis, indices, output_grad)?;
    builder.reshape(sums, &input_shape)
}

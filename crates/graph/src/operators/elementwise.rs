//! Operations on each element, or on each tuple of broadcast elements.

pub(crate) use bandwise_ops::{Binary, Comparison, Logic, Unary};
use bandwise_simd::Activation;
use bandwise_storage::{ElementType, with_element_type};

use crate::alias::copy;
use crate::compile::Site;
use crate::error::{Fault, ensure};
use crate::net::{Id, Kind, Shape};
use crate::operators::number::with_number;
use crate::operators::{Lowered, broadcast};
use crate::step::{Call, Order, Step};

/// Adds a step whose inputs broadcast to its output.
pub(super) fn emit(
    site: &mut Site,
    step: impl Into<Kind>,
    inputs: &[Id],
    of: ElementType,
) -> Result<Id, Fault> {
    let widest = |shape: Shape, &input: &Id| broadcast(&shape, site.net.shape(input));
    let shape = inputs.iter().try_fold(Shape::new(), widest)?;
    Ok(site.emit_typed(step.into(), inputs, &[of], &shape)?[0])
}

pub(super) fn map(site: &mut Site, function: Unary, x: Id) -> Result<Id, Fault> {
    emit(site, Map(function), &[x], site.type_of(x))
}

pub(super) fn combine(site: &mut Site, function: Binary, left: Id, right: Id) -> Result<Id, Fault> {
    emit(site, Combine(function), &[left, right], site.type_of(left))
}

pub(super) fn scale_and_shift(site: &mut Site, x: Id, scale: Id, shift: Id) -> Result<Id, Fault> {
    emit(site, ScaleShift, &[x, scale, shift], ElementType::F32)
}

pub(super) fn cast(site: &mut Site, x: Id, to: ElementType) -> Result<Id, Fault> {
    if site.type_of(x) == to { Ok(x) } else { emit(site, Cast, &[x], to) }
}

/// A constant of the type of `like`.
pub(super) fn number(site: &mut Site, value: f64, like: Id) -> Result<Id, Fault> {
    let value = site.constant(&[value], &[])?;
    cast(site, value, site.type_of(like))
}

pub(super) fn unary(site: &mut Site, function: Unary) -> Lowered {
    let result = map(site, function, site.input(0))?;
    site.finish(result)
}

pub(super) fn binary(site: &mut Site, function: Binary) -> Lowered {
    let result = combine(site, function, site.input(0), site.input(1))?;
    site.finish(result)
}

pub(super) fn convert(site: &mut Site, to: ElementType) -> Lowered {
    let result = cast(site, site.input(0), to)?;
    site.finish(result)
}

fn finish_mask(site: &mut Site, step: impl Into<Kind>, left: Id, right: Id) -> Lowered {
    let result = emit(site, step, &[left, right], ElementType::Bool)?;
    site.finish(result)
}

pub(super) fn compare(site: &mut Site, comparison: Comparison) -> Lowered {
    finish_mask(site, Compare(comparison), site.input(0), site.input(1))
}

pub(super) fn logic(site: &mut Site, function: Logic) -> Lowered {
    finish_mask(site, Connect(function), site.input(0), site.input(1))
}

pub(super) fn not(site: &mut Site) -> Lowered {
    let truth = site.constant(&[true], &[])?;
    finish_mask(site, Connect(Logic::Xor), site.input(0), truth)
}

pub(super) fn is_nan(site: &mut Site) -> Lowered {
    finish_mask(site, Compare(Comparison::NotEqual), site.input(0), site.input(0))
}

pub(super) fn is_infinite(site: &mut Site, positive: bool, negative: bool) -> Lowered {
    let x = site.input(0);
    let (x, sought) = match (positive, negative) {
        (true, true) => (map(site, Unary::Abs, x)?, f64::INFINITY),
        (true, false) => (x, f64::INFINITY),
        (false, true) => (x, f64::NEG_INFINITY),
        (false, false) => (x, f64::NAN),
    };
    let sought = number(site, sought, x)?;
    finish_mask(site, Compare(Comparison::Equal), x, sought)
}

pub(super) fn select(site: &mut Site) -> Lowered {
    let inputs = [site.input(0), site.input(1), site.input(2)];
    let result = emit(site, Select, &inputs, site.type_of(inputs[1]))?;
    site.finish(result)
}

pub(super) fn is_known_scalar(site: &Site, value: Id) -> bool {
    site.net.values[value].constant.as_ref().is_some_and(|tensor| tensor.len() == 1)
}

pub(super) fn clip(site: &mut Site) -> Lowered {
    let (mut x, bounds) = (site.input(0), [site.optional(1), site.optional(2)]);
    for &bound in bounds.iter().flatten() {
        let shape = site.net.shape(bound);
        ensure!(
            site.net.values[bound].len() == 1,
            "a bound has shape {shape:?}, but must be a scalar"
        );
    }
    let are_known = bounds.iter().flatten().all(|&bound| is_known_scalar(site, bound));
    if are_known && site.type_of(x) == ElementType::F32 {
        let min = site.scalar(1)?.unwrap_or(f32::NEG_INFINITY);
        let max = site.scalar(2)?.unwrap_or(f32::INFINITY);
        return unary(site, Activation::Clamp { min, max }.into());
    }
    for (bound, function) in bounds.into_iter().zip([Binary::Max, Binary::Min]) {
        if let Some(bound) = bound {
            let bound = site.reshape(bound, &[])?;
            x = combine(site, function, x, bound)?;
        }
    }
    site.finish(x)
}

/// A function of one input.
#[derive(Debug)]
pub(crate) struct Map(pub(crate) Unary);

impl Map {
    pub(crate) fn of(activation: Activation) -> Self {
        Self(activation.into())
    }

    pub(crate) fn activation(&self) -> Option<Activation> {
        if let Unary::Activation(activation) = self.0 { Some(activation) } else { None }
    }
}

/// Arithmetic on two inputs.
#[derive(Debug)]
pub(crate) struct Combine(pub(crate) Binary);

/// `x * scale + shift` on three `f32` inputs, rounded once.
#[derive(Debug)]
pub(crate) struct ScaleShift;

#[derive(Debug)]
pub(crate) struct Compare(pub(crate) Comparison);

#[derive(Debug)]
struct Connect(Logic);

/// Its inputs are the mask, what to take where that holds, and what to take elsewhere.
#[derive(Debug)]
pub(crate) struct Select;

#[derive(Debug)]
struct Cast;

/// Implements [`Step`] for an elementwise step, given the call to the executor.
macro_rules! elementwise_step {
    ($step:ident, |$this:pat_param, $executor:ident, $call:ident| $run:expr) => {
        impl Step for $step {
            fn kind(&self) -> &'static str {
                stringify!($step)
            }

            fn order(&self, _: usize) -> Order {
                Order::LikeLargest
            }

            #[allow(unused_mut)]
            fn run(&self, mut $call: Call) -> Lowered {
                let ($this, $executor) = (self, $call.executor);
                $run?;
                Ok(())
            }
        }
    };
}

elementwise_step!(Map, |step, executor, call| with_number!(call.inputs[0].element_type(), T => {
    executor.map(step.0, call.input::<T>(0)?, call.output()?)
}));
elementwise_step!(
    Combine,
    |step, executor, call| with_number!(call.inputs[0].element_type(), T => {
        executor.combine(step.0, call.input::<T>(0)?, call.input(1)?, call.output()?)
    })
);
elementwise_step!(ScaleShift, |_, executor, call| {
    executor.scale_and_shift(call.input(0)?, call.input(1)?, call.input(2)?, call.output()?)
});
elementwise_step!(
    Compare,
    |step, executor, call| with_number!(call.inputs[0].element_type(), T => {
        executor.compare(step.0, call.input::<T>(0)?, call.input(1)?, call.output()?)
    })
);
elementwise_step!(Connect, |step, executor, call| {
    executor.logic(step.0, call.input::<bool>(0)?, call.input::<bool>(1)?, call.output()?)
});
elementwise_step!(
    Select,
    |_, executor, call| with_element_type!(call.inputs[1].element_type(), T => {
        executor.select(call.input(0)?, call.input::<T>(1)?, call.input::<T>(2)?, call.output()?)
    })
);
elementwise_step!(Cast, |_, executor, call| {
    copy(executor, call.inputs[0].clone(), call.outputs[0].reborrow())
});

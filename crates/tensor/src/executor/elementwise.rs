//! Operations in which each output element depends on the operands' elements at its own index.

use bandwise_band::Stage;
use bandwise_ops::{self as ops, Binary, Comparison, Logic, Number, Operand, Unary};
use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use super::checks::check_broadcast;
use super::{Executor, stage_input};
use crate::stages::{Function, Simple, operand};
use crate::{AnyView, AnyViewMut, Result};

/// A closure's cost is unknown, so it is priced between arithmetic and a transcendental function.
const CLOSURE_OPERATIONS: f64 = 4.0;

/// In all of these methods, the operands broadcast to the shape of `out`, and one that is
/// [`Operand::Output`] makes the operation work in place. The kernel of the same name in
/// [`bandwise_ops`] gives the details.
impl Executor {
    /// Copies between any two layouts.
    ///
    /// # Errors
    /// If `input` does not broadcast.
    pub fn copy<T: Element>(&self, input: View<'_, T>, out: ViewMut<'_, T>) -> Result<Plan> {
        self.run_elementwise(&Function::Cast, &mut [stage_input(input)], out.into())
    }

    /// Converts between any two element types, as Rust's `as` does.
    ///
    /// # Errors
    /// If `input` does not broadcast.
    pub fn cast<'a, 'b>(
        &self,
        input: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'b>>,
    ) -> Result<Plan> {
        let input: AnyView<'_> = input.into();
        let out: AnyViewMut<'_> = out.into();
        self.run_elementwise(&Function::Cast, &mut [Some(input.into())], out.into())
    }

    /// Applies a function to each element.
    ///
    /// # Errors
    /// If `input` does not broadcast, or the function is not defined for `T`.
    pub fn map<'a, T: Number>(
        &self,
        function: impl Into<Unary>,
        input: impl Into<Operand<'a, T>>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        self.run_elementwise(&Function::Map(function.into()), &mut [stage_input(input)], out.into())
    }

    /// Applies a closure to each element, in no fixed order.
    ///
    /// # Errors
    /// If `input` does not broadcast, or is the output while the types differ.
    pub fn map_with<'a, A: Element, O: Element>(
        &self,
        input: impl Into<Operand<'a, A>>,
        out: ViewMut<'_, O>,
        function: impl Fn(A) -> O + Sync,
    ) -> Result<Plan> {
        let stage = Simple::new("map", CLOSURE_OPERATIONS, |mut call| {
            let input = operand(call.optional_input(0))?;
            Ok(ops::map_with(call.isa(), input, call.output()?, &function)?)
        });
        self.run_elementwise(&stage, &mut [stage_input(input)], out.into())
    }

    /// Applies a function to each pair of elements.
    ///
    /// # Errors
    /// If an operand does not broadcast.
    pub fn combine<'a, 'b, T: Number>(
        &self,
        function: Binary,
        left: impl Into<Operand<'a, T>>,
        right: impl Into<Operand<'b, T>>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let inputs = &mut [stage_input(left), stage_input(right)];
        self.run_elementwise(&Function::Combine(function), inputs, out.into())
    }

    /// Applies a closure to each pair of elements, in no fixed order.
    ///
    /// # Errors
    /// If an operand does not broadcast, or is the output while the types differ.
    pub fn combine_with<'a, 'b, A: Element, B: Element, O: Element>(
        &self,
        left: impl Into<Operand<'a, A>>,
        right: impl Into<Operand<'b, B>>,
        out: ViewMut<'_, O>,
        function: impl Fn(A, B) -> O + Sync,
    ) -> Result<Plan> {
        let stage = Simple::new("combine", CLOSURE_OPERATIONS, |mut call| {
            let left = operand(call.optional_input(0))?;
            let right = operand(call.optional_input(1))?;
            Ok(ops::combine_with(call.isa(), left, right, call.output()?, &function)?)
        });
        self.run_elementwise(&stage, &mut [stage_input(left), stage_input(right)], out.into())
    }

    /// Limits each element to the range from `min` to `max`.
    ///
    /// # Errors
    /// If an operand does not broadcast.
    pub fn clamp<'a, T: Number>(
        &self,
        input: impl Into<Operand<'a, T>>,
        min: View<'_, T>,
        max: View<'_, T>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let inputs = &mut [stage_input(input), stage_input(min), stage_input(max)];
        self.run_elementwise(&Function::Clamp, inputs, out.into())
    }

    /// Writes `input * scale + shift`, rounded once.
    ///
    /// # Errors
    /// If an operand does not broadcast.
    pub fn scale_and_shift<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        scale: View<'_, f32>,
        shift: View<'_, f32>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        let inputs = &mut [stage_input(input), stage_input(scale), stage_input(shift)];
        self.run_elementwise(&Function::ScaleAndShift, inputs, out.into())
    }

    /// Compares each pair of elements.
    ///
    /// # Errors
    /// If an operand does not broadcast.
    pub fn compare<T: Element>(
        &self,
        comparison: Comparison,
        left: View<'_, T>,
        right: View<'_, T>,
        out: ViewMut<'_, bool>,
    ) -> Result<Plan> {
        let inputs = &mut [stage_input(left), stage_input(right)];
        self.run_elementwise(&Function::Compare(comparison), inputs, out.into())
    }

    /// Combines two masks.
    ///
    /// # Errors
    /// If an operand does not broadcast.
    pub fn logic<'a, 'b>(
        &self,
        function: Logic,
        left: impl Into<Operand<'a, bool>>,
        right: impl Into<Operand<'b, bool>>,
        out: ViewMut<'_, bool>,
    ) -> Result<Plan> {
        let inputs = &mut [stage_input(left), stage_input(right)];
        self.run_elementwise(&Function::Logic(function), inputs, out.into())
    }

    /// Takes `yes` where `mask` holds, and `no` elsewhere.
    ///
    /// # Errors
    /// If an operand does not broadcast.
    pub fn select<'a, 'b, T: Element>(
        &self,
        mask: View<'_, bool>,
        yes: impl Into<Operand<'a, T>>,
        no: impl Into<Operand<'b, T>>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let inputs = &mut [stage_input(mask), stage_input(yes), stage_input(no)];
        self.run_elementwise(&Function::Select, inputs, out.into())
    }

    /// Checks that the inputs broadcast to the output, and runs the stage.
    fn run_elementwise(
        &self,
        stage: &dyn Stage,
        inputs: &mut [Option<DynView<'_>>],
        out: DynViewMut<'_>,
    ) -> Result<Plan> {
        for input in inputs.iter().flatten() {
            check_broadcast(stage.name(), input.shape(), out.shape())?;
        }
        self.run(stage, inputs, &mut [out])
    }
}

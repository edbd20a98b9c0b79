//! Operations in which each output element depends on the operands' elements at its own index.

use bandwise_ops::{self as ops, Binary, Comparison, Logic, Number, Operand, Unary};
use bandwise_plan::{Load, Plan, Stream};
use bandwise_storage::{Element, with_element_type};
use bandwise_view::{View, ViewMut};

use super::Executor;
use super::tile::{Leaf, Tile};
use crate::error::require;
use crate::{AnyView, AnyViewMut, Error};

/// The shape of an operand. One that is the output always fits.
fn shape_of<'a, T>(operand: &'a Operand<'_, T>) -> &'a [usize] {
    match operand {
        Operand::View(view) => view.shape(),
        Operand::Output => &[],
    }
}

/// One simple operation on `streams` arrays of `T`.
fn simple<T>(streams: usize) -> Load {
    Load::new().bytes((streams * size_of::<T>()) as f64).operations(1.0)
}

fn describe_unary(function: Unary) -> (&'static str, f64) {
    match function {
        Unary::Exp => ("exp", 1.0),
        Unary::Log => ("log", 1.0),
        Unary::Erf => ("erf", 1.0),
        Unary::Sin => ("sin", 1.0),
        Unary::Cos => ("cos", 1.0),
        Unary::Sqrt => ("sqrt", 0.5),
        Unary::Activation(kind) => ("activation", if kind.bounds().is_some() { 0.0 } else { 1.0 }),
        _ => ("map", 0.0),
    }
}

/// The function's name, and its cost in transcendental functions.
pub(crate) fn describe_binary(function: Binary) -> (&'static str, f64) {
    match function {
        Binary::Add => ("add", 0.0),
        Binary::Sub => ("sub", 0.0),
        Binary::Mul => ("mul", 0.0),
        Binary::Div => ("div", 0.5),
        Binary::Rem | Binary::Mod => ("rem", 10.0),
        Binary::Pow => ("pow", 4.0),
        Binary::Min => ("minimum", 0.0),
        Binary::Max => ("maximum", 0.0),
        _ => ("combine", 0.0),
    }
}

/// A closure's cost is unknown, so it is priced between arithmetic and a transcendental function.
const CLOSURE_OPERATIONS: f64 = 4.0;

/// In all of these, the operands broadcast to the shape of `out`, and one that is
/// [`Operand::Output`] makes the operation work in place. The kernel of the same name in
/// [`bandwise_ops`] gives the details.
impl Executor {
    /// Copies between any two layouts.
    ///
    /// # Errors
    /// If `input` does not broadcast.
    pub fn copy<T: Element>(&self, input: View<'_, T>, out: ViewMut<'_, T>) -> Result<Plan, Error> {
        self.elementwise("copy", simple::<T>(2), &[input.shape()], out, &|tile, out| {
            Ok(ops::copy(self.isa(), tile.of(&input)?, out)?)
        })
    }

    /// Converts between any two element types, as Rust's `as` does.
    ///
    /// # Errors
    /// If `input` does not broadcast.
    pub fn cast<'a, 'b>(
        &self,
        input: impl Into<AnyView<'a>>,
        out: impl Into<AnyViewMut<'b>>,
    ) -> Result<Plan, Error> {
        self.cast_any(input.into(), out.into())
    }

    fn cast_any(&self, input: AnyView<'_>, out: AnyViewMut<'_>) -> Result<Plan, Error> {
        with_element_type!(out.element_type(), To => self.cast_to::<To>(input, out.typed()?))
    }

    fn cast_to<T: Element>(&self, input: AnyView<'_>, out: ViewMut<'_, T>) -> Result<Plan, Error> {
        if input.element_type() == T::TYPE {
            return self.copy(input.typed()?, out);
        }
        let load = simple::<u8>(input.element_type().size() + size_of::<T>());
        self.elementwise("cast", load, &[input.shape()], out, &|tile, out| {
            with_element_type!(input.element_type(), From => {
                Ok(ops::cast(self.isa(), tile.of(&input.clone().typed::<From>()?)?, out)?)
            })
        })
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
    ) -> Result<Plan, Error> {
        let (function, input) = (function.into(), input.into());
        let (name, cost) = describe_unary(function);
        let load = simple::<T>(2).activations(cost);
        self.elementwise(name, load, &[shape_of(&input)], out, &|tile, out| {
            Ok(ops::map(self.isa(), function, tile.of_operand(&input)?, out)?)
        })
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
    ) -> Result<Plan, Error> {
        let input = input.into();
        let load = simple::<(A, O)>(1).operations(CLOSURE_OPERATIONS);
        self.elementwise("map", load, &[shape_of(&input)], out, &|tile, out| {
            Ok(ops::map_with(self.isa(), tile.of_operand(&input)?, out, &function)?)
        })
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
    ) -> Result<Plan, Error> {
        let (left, right) = (left.into(), right.into());
        let (name, cost) = describe_binary(function);
        let load = simple::<T>(3).activations(cost);
        self.elementwise(name, load, &[shape_of(&left), shape_of(&right)], out, &|tile, out| {
            let (left, right) = (tile.of_operand(&left)?, tile.of_operand(&right)?);
            Ok(ops::combine(self.isa(), function, left, right, out)?)
        })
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
    ) -> Result<Plan, Error> {
        let (left, right) = (left.into(), right.into());
        let load = simple::<(A, B, O)>(1).operations(CLOSURE_OPERATIONS);
        self.elementwise(
            "combine",
            load,
            &[shape_of(&left), shape_of(&right)],
            out,
            &|tile, out| {
                let (left, right) = (tile.of_operand(&left)?, tile.of_operand(&right)?);
                Ok(ops::combine_with(self.isa(), left, right, out, &function)?)
            },
        )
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
    ) -> Result<Plan, Error> {
        let input = input.into();
        let shapes = [shape_of(&input), min.shape(), max.shape()];
        self.elementwise("clamp", simple::<T>(2), &shapes, out, &|tile, out| {
            Ok(ops::clamp(
                self.isa(),
                tile.of_operand(&input)?,
                tile.of(&min)?,
                tile.of(&max)?,
                out,
            )?)
        })
    }

    /// `input * scale + shift`, rounded once.
    ///
    /// # Errors
    /// If an operand does not broadcast.
    pub fn scale_and_shift<'a>(
        &self,
        input: impl Into<Operand<'a, f32>>,
        scale: View<'_, f32>,
        shift: View<'_, f32>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan, Error> {
        let input = input.into();
        let shapes = [shape_of(&input), scale.shape(), shift.shape()];
        self.elementwise("scale_and_shift", simple::<f32>(2), &shapes, out, &|tile, out| {
            let (scale, shift) = (tile.of(&scale)?, tile.of(&shift)?);
            Ok(ops::scale_and_shift(self.isa(), tile.of_operand(&input)?, scale, shift, out)?)
        })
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
    ) -> Result<Plan, Error> {
        let shapes = [left.shape(), right.shape()];
        self.elementwise("compare", simple::<T>(2), &shapes, out, &|tile, out| {
            Ok(ops::compare(self.isa(), comparison, tile.of(&left)?, tile.of(&right)?, out)?)
        })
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
    ) -> Result<Plan, Error> {
        let (left, right) = (left.into(), right.into());
        let shapes = [shape_of(&left), shape_of(&right)];
        self.elementwise("logic", simple::<bool>(3), &shapes, out, &|tile, out| {
            let (left, right) = (tile.of_operand(&left)?, tile.of_operand(&right)?);
            Ok(ops::logic(self.isa(), function, left, right, out)?)
        })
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
    ) -> Result<Plan, Error> {
        let (yes, no) = (yes.into(), no.into());
        let shapes = [mask.shape(), shape_of(&yes), shape_of(&no)];
        self.elementwise("select", simple::<T>(3), &shapes, out, &|tile, out| {
            let (yes, no) = (tile.of_operand(&yes)?, tile.of_operand(&no)?);
            Ok(ops::select(self.isa(), tile.of(&mask)?, yes, no, out)?)
        })
    }

    fn elementwise<T: Element>(
        &self,
        name: &'static str,
        per_element: Load,
        operands: &[&[usize]],
        out: ViewMut<'_, T>,
        leaf: &Leaf<'_, T>,
    ) -> Result<Plan, Error> {
        operands.iter().try_for_each(|shape| check_broadcast(name, shape, out.shape()))?;
        Tile::walk(
            self.plan_stream(&Stream::new(name, out.shape(), out.strides(), per_element)),
            out,
            leaf,
        )
    }
}

pub(super) fn check_broadcast(
    name: &'static str,
    operand: &[usize],
    output: &[usize],
) -> Result<(), Error> {
    let mut pairs = operand.iter().rev().zip(output.iter().rev());
    require!(
        operand.len() <= output.len() && pairs.all(|(&len, &whole)| len == whole || len == 1),
        name,
        "operand {operand:?} does not broadcast to the output's {output:?}"
    );
    Ok(())
}

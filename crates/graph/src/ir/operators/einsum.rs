//! Einstein's notation, as transposes, sums and matrix products.
//!
//! The operands are multiplied from the left. Each label is summed away as soon as neither a later
//! operand nor the result has it.

use bandwise_ops::Binary;

use super::axes::broadcast;
use super::elementwise::combine;
use super::matmul::multiply;
use super::reduce::reduce_over;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::Reduction;
use crate::ir::{AxisSlice, Id, Lowered, Lowering, Shape, checked_len};

/// The name of an axis. An axis under an ellipsis is labelled by its distance from the end of the
/// ellipsis, and a letter by [`FIRST_LETTER`] plus its ASCII code.
type Label = usize;

/// The most axes under an ellipsis, and so the first label that is not one of those.
const FIRST_LETTER: Label = 64;
/// The number of ASCII codes.
const ASCII_CODES: usize = 128;
const LABEL_COUNT: usize = FIRST_LETTER + ASCII_CODES;

/// A number for each label.
type PerLabel = [usize; LABEL_COUNT];

/// Lowers `Op::Einsum`.
pub(super) fn einsum(cx: &mut Lowering, equation: &str) -> Lowered {
    let Equation { operands, result_labels, sizes, mut uses } = Equation::parse(cx, equation)?;

    let mut product: Option<Term> = None;
    for operand in operands {
        // From here on, `uses` counts only the operands after this one.
        for &label in &operand.labels {
            uses[label] -= 1;
        }
        let is_needed = |label: Label| uses[label] > 0 || result_labels.contains(&label);
        let operand = operand.take_diagonals(cx)?.stretch(cx, &sizes)?;
        product = Some(match product {
            None => operand.sum_unless(cx, is_needed)?,
            Some(left) => {
                let is_kept = |label| is_needed(label) || left.labels.contains(&label);
                let right = operand.sum_unless(cx, is_kept)?;
                contract(cx, &left, &right, &sizes, is_needed)?
            }
        });
    }
    let Some(product) = product else { fail!("it has no operands") };
    product.permuted(cx, &result_labels)
}

/// An equation that has been checked against the node's inputs.
struct Equation {
    operands: Vec<Term>,
    result_labels: Vec<Label>,
    /// The size of each label, which its axes in all operands broadcast to.
    sizes: PerLabel,
    /// The number of axes in all operands that have each label.
    uses: PerLabel,
}

impl Equation {
    fn parse(cx: &Lowering, equation: &str) -> Result<Self, Fault> {
        let equation = equation.replace(' ', "");
        let (operands_text, result_text) = split_at_first(&equation, "->");
        let inputs = cx.all_inputs();
        ensure!(
            operands_text.split(',').count() == inputs.len(),
            "{equation:?} does not have {} operands",
            inputs.len()
        );

        let mut operands = Vec::new();
        // Each size starts at 1, which broadcasts to any other.
        let mut sizes = [1; LABEL_COUNT];
        let mut uses = [0; LABEL_COUNT];
        for (text, &value) in operands_text.split(',').zip(&inputs) {
            let shape = cx.net.shape(value);
            let subscripts = Subscripts::parse(text)?;
            let ellipsis_axes = shape.len().saturating_sub(subscripts.letter_count());
            let labels = subscripts.labels(ellipsis_axes);
            ensure!(labels.len() == shape.len(), "{text:?} does not suit an operand of {shape:?}");
            for (&label, &size) in labels.iter().zip(shape) {
                uses[label] += 1;
                sizes[label] = broadcast(&[sizes[label]], &[size])?[0];
            }
            operands.push(Term { value, labels });
        }

        let result_labels = result_labels(result_text, &uses)?;
        for (axis, &label) in result_labels.iter().enumerate() {
            ensure!(
                uses[label] > 0 && !result_labels[..axis].contains(&label),
                "the result of {equation:?} has a new or repeated letter"
            );
        }
        Ok(Self { operands, result_labels, sizes, uses })
    }
}

/// The labels of the result. If the equation does not give them, they are the axes under the
/// ellipsis and then the letters that are used once, in alphabetical order.
fn result_labels(text: Option<&str>, uses: &PerLabel) -> Result<Vec<Label>, Fault> {
    let ellipsis_axes = uses[..FIRST_LETTER].iter().filter(|&&count| count > 0).count();
    match text {
        Some(text) => Ok(Subscripts::parse(text)?.labels(ellipsis_axes)),
        None => {
            let single_letters = (FIRST_LETTER..LABEL_COUNT).filter(|&label| uses[label] == 1);
            // The labels of an ellipsis count from its end, so they descend.
            Ok((0..ellipsis_axes).rev().chain(single_letters).collect())
        }
    }
}

/// The text before the first `separator`, and the text after it if there is one.
fn split_at_first<'a>(text: &'a str, separator: &str) -> (&'a str, Option<&'a str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

/// The letters that an equation gives one operand or its result, such as `b...ij`.
struct Subscripts<'a> {
    /// The letters before the ellipsis, or all of them if there is none.
    leading: &'a str,
    /// The letters after the ellipsis, if there is one.
    trailing: Option<&'a str>,
}

impl<'a> Subscripts<'a> {
    fn parse(text: &'a str) -> Result<Self, Fault> {
        let (leading, trailing) = split_at_first(text, "...");
        let is_letters = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphabetic());
        ensure!(
            is_letters(leading) && trailing.is_none_or(is_letters),
            "{text:?} is not letters and one ellipsis"
        );
        Ok(Self { leading, trailing })
    }

    fn letter_count(&self) -> usize {
        self.leading.len() + self.trailing.map_or(0, str::len)
    }

    /// The label of each axis, where any ellipsis stands for this many axes.
    fn labels(&self, ellipsis_axes: usize) -> Vec<Label> {
        let label_of = |letter: u8| FIRST_LETTER + usize::from(letter);
        let mut labels: Vec<Label> = self.leading.bytes().map(label_of).collect();
        if let Some(trailing) = self.trailing {
            // The labels of an ellipsis count from its end, so they descend.
            labels.extend((0..ellipsis_axes.min(FIRST_LETTER)).rev());
            labels.extend(trailing.bytes().map(label_of));
        }
        labels
    }
}

/// A value, and the label of each of its axes.
struct Term {
    value: Id,
    labels: Vec<Label>,
}

impl Term {
    /// The value with its axes in the order of these labels.
    fn permuted(&self, cx: &mut Lowering, order: &[Label]) -> Lowered {
        let axis_of = |label| self.labels.iter().position(|candidate| candidate == label);
        let axes: Shape = order.iter().filter_map(axis_of).collect();
        cx.permute(self.value, &axes)
    }

    /// Replaces the axes that share a label by their diagonal, until each label has one axis.
    fn take_diagonals(mut self, cx: &mut Lowering) -> Result<Self, Fault> {
        while let Some(pair) = self.axes_with_one_label() {
            // The two axes are moved last and merged into one. The elements of their diagonal then
            // lie `len + 1` apart.
            let other_axes = (0..self.labels.len()).filter(|axis| !pair.contains(axis));
            let order: Shape = other_axes.chain(pair).collect();
            let moved = cx.permute(self.value, &order)?;

            let mut shape = cx.shape_of(moved);
            let last = shape.len() - 2;
            let len = shape[last];
            let other_len = shape.remove(last + 1);
            ensure!(len == other_len, "a repeated letter has the sizes {len} and {other_len}");
            shape[last] = len * len;
            let merged = cx.reshape(moved, &shape)?;

            let diagonal = AxisSlice { start: 0, step: len as isize + 1, len };
            self.value = cx.slice(merged, last, diagonal)?;
            self.labels = order[..=last].iter().map(|&axis| self.labels[axis]).collect();
        }
        Ok(self)
    }

    /// Two axes that have the same label, if there are any.
    fn axes_with_one_label(&self) -> Option<[usize; 2]> {
        for (second, label) in self.labels.iter().enumerate() {
            if let Some(first) = self.labels[..second].iter().position(|other| other == label) {
                return Some([first, second]);
            }
        }
        None
    }

    /// Broadcasts each axis to the size of its label.
    fn stretch(self, cx: &mut Lowering, sizes: &PerLabel) -> Result<Self, Fault> {
        let value = cx.stretch(self.value, &shape_of(&self.labels, sizes))?;
        Ok(Self { value, labels: self.labels })
    }

    /// Sums away every axis whose label is not to be kept.
    fn sum_unless(
        mut self,
        cx: &mut Lowering,
        is_kept: impl Fn(Label) -> bool,
    ) -> Result<Self, Fault> {
        let mut kept_shape = Shape::new();
        let mut summed_axes = Shape::new();
        for (axis, &label) in self.labels.iter().enumerate() {
            if is_kept(label) {
                kept_shape.push(cx.net.shape(self.value)[axis]);
            } else {
                summed_axes.push(axis);
            }
        }
        let sums = reduce_over(cx, Reduction::Sum, self.value, &summed_axes)?;
        self.value = cx.reshape(sums, &kept_shape)?;
        self.labels.retain(|&label| is_kept(label));
        Ok(self)
    }

    /// The value as a batch of matrices. Each of the `batch` labels keeps its axis, and the `rows`
    /// and the `columns` are each merged into one.
    fn as_matrices(
        &self,
        cx: &mut Lowering,
        sizes: &PerLabel,
        batch: &[Label],
        rows: &[Label],
        columns: &[Label],
    ) -> Lowered {
        let mut shape = shape_of(batch, sizes);
        shape.push(checked_len(&shape_of(rows, sizes))?);
        shape.push(checked_len(&shape_of(columns, sizes))?);
        let permuted = self.permuted(cx, &[batch, rows, columns].concat())?;
        cx.reshape(permuted, &shape)
    }
}

/// Multiplies two terms as a batch of matrices.
///
/// The labels of the left term alone become the rows, and those of the right term alone become the
/// columns. A label of both terms becomes a batch axis if it is to be kept, and is otherwise
/// summed.
fn contract(
    cx: &mut Lowering,
    left: &Term,
    right: &Term,
    sizes: &PerLabel,
    is_kept: impl Fn(Label) -> bool,
) -> Result<Term, Fault> {
    let mut batch = Vec::new();
    let mut rows = Vec::new();
    let mut summed = Vec::new();
    for &label in &left.labels {
        if !right.labels.contains(&label) {
            rows.push(label);
        } else if is_kept(label) {
            batch.push(label);
        } else {
            summed.push(label);
        }
    }
    let columns: Vec<Label> =
        right.labels.iter().copied().filter(|label| !left.labels.contains(label)).collect();

    let left_matrices = left.as_matrices(cx, sizes, &batch, &rows, &summed)?;
    let right_matrices = right.as_matrices(cx, sizes, &batch, &summed, &columns)?;
    let product = if summed.is_empty() {
        // A column times a row is an outer product, which broadcasting gives.
        combine(cx, Binary::Mul, left_matrices, right_matrices)?
    } else {
        multiply(cx, left_matrices, right_matrices)?
    };
    let labels = [batch, rows, columns].concat();
    Ok(Term { value: cx.reshape(product, &shape_of(&labels, sizes))?, labels })
}

fn shape_of(labels: &[Label], sizes: &PerLabel) -> Shape {
    labels.iter().map(|&label| sizes[label]).collect()
}

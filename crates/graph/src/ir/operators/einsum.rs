//! Einstein's notation, as transposes and matrix products.

use super::*;

/// Axes under an ellipsis are labelled by their distance from its end, and letters come after.
type Label = usize;
const FIRST_LETTER: Label = 64;

/// A value, and the label of each of its axes.
struct Term {
    value: Id,
    labels: Vec<Label>,
}

/// The labels in `text`, whose ellipsis stands for the number of axes that `open` gives for its letters.
fn labels(text: &str, open: impl FnOnce(usize) -> usize) -> Result<Vec<Label>, Fault> {
    let (before, after) =
        text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    let letters = || before.bytes().chain(after.unwrap_or("").bytes());
    ensure!(
        letters().all(|it| it.is_ascii_alphabetic()),
        "{text:?} is not letters and one ellipsis"
    );
    let mut labels: Vec<_> = letters().map(|letter| FIRST_LETTER + usize::from(letter)).collect();
    let open = if after.is_some() { open(labels.len()).min(FIRST_LETTER) } else { 0 };
    labels.splice(before.len()..before.len(), (0..open).rev());
    Ok(labels)
}

pub(super) fn einsum(cx: &mut Lowering, equation: &str) -> Lowered {
    let equation = equation.replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let inputs = cx.all_inputs();
    ensure!(
        left.split(',').count() == inputs.len(),
        "{equation:?} does not have {} operands",
        inputs.len()
    );
    let (mut terms, mut uses, mut sizes) =
        (Vec::new(), [0; FIRST_LETTER + 128], [1; FIRST_LETTER + 128]);
    for (text, &value) in left.split(',').zip(&inputs) {
        let shape = cx.shape_of(value);
        let labels = labels(text, |letters| shape.len().saturating_sub(letters))?;
        ensure!(labels.len() == shape.len(), "{text:?} does not suit an operand of {shape:?}");
        for (&label, &size) in labels.iter().zip(&shape) {
            (uses[label], sizes[label]) =
                (uses[label] + 1, broadcast(&[sizes[label]], &[size])?[0]);
        }
        terms.push(Term { value, labels });
    }
    let open = uses[..FIRST_LETTER].iter().filter(|&&uses| uses > 0).count();
    let result = match right {
        Some(text) => labels(text, |_| open)?,
        None => {
            (0..open).rev().chain((FIRST_LETTER..uses.len()).filter(|&it| uses[it] == 1)).collect()
        }
    };
    let is_sound = |(at, label): (usize, &Label)| uses[*label] > 0 && !result[..at].contains(label);
    ensure!(
        result.iter().enumerate().all(is_sound),
        "the result of {equation:?} has a new or repeated letter"
    );

    let mut product: Option<Term> = None;
    for term in terms {
        term.labels.iter().for_each(|&label| uses[label] -= 1);
        let is_needed = |label: Label| uses[label] > 0 || result.contains(&label);
        let term = term.diagonal(cx)?.stretched(cx, &sizes)?;
        product = Some(match product {
            None => term.summed(cx, is_needed)?,
            Some(left) => {
                let right =
                    term.summed(cx, |label| is_needed(label) || left.labels.contains(&label))?;
                left.times(cx, &right, &sizes, is_needed)?
            }
        });
    }
    let Some(product) = product else { fail!("it has no operands") };
    product.ordered(cx, &result)
}

impl Term {
    /// With its axes in this order.
    fn ordered(&self, cx: &mut Lowering, labels: &[Label]) -> Lowered {
        let axis = |label| self.labels.iter().position(|own| own == label);
        cx.permute(self.value, &labels.iter().filter_map(axis).collect::<Shape>())
    }

    /// With one axis for each label, along which all that had it move together.
    fn diagonal(mut self, cx: &mut Lowering) -> Result<Self, Fault> {
        let earlier =
            |labels: &[Label], at: usize| labels[..at].iter().position(|&it| it == labels[at]);
        while let Some(pair) =
            (0..self.labels.len()).find_map(|at| Some([earlier(&self.labels, at)?, at]))
        {
            let order: Shape =
                (0..self.labels.len()).filter(|axis| !pair.contains(axis)).chain(pair).collect();
            let moved = cx.permute(self.value, &order)?;
            let mut shape = cx.shape_of(moved);
            let (side, last) = (shape.pop().unwrap_or(0), shape.len() - 1);
            ensure!(
                shape[last] == side,
                "a repeated letter has the sizes {} and {side}",
                shape[last]
            );
            shape[last] *= side;
            let flat = cx.reshape(moved, &shape)?;
            self.value = cx.slice(flat, last, (0, side as isize + 1, side))?;
            self.labels = order[..=last].iter().map(|&axis| self.labels[axis]).collect();
        }
        Ok(self)
    }

    fn stretched(self, cx: &mut Lowering, sizes: &[usize]) -> Result<Self, Fault> {
        let shape: Shape = self.labels.iter().map(|&label| sizes[label]).collect();
        Ok(Self { value: cx.stretch(self.value, &shape)?, ..self })
    }

    fn summed(mut self, cx: &mut Lowering, keeps: impl Fn(Label) -> bool) -> Result<Self, Fault> {
        let (kept, summed): (Vec<_>, Vec<_>) =
            (0..self.labels.len()).partition(|&axis| keeps(self.labels[axis]));
        let shape: Shape = kept.iter().map(|&axis| cx.net.shape(self.value)[axis]).collect();
        let sums = reduce::over(cx, Reduction::Sum, self.value, &summed)?;
        self.labels.retain(|&label| keeps(label));
        Ok(Self { value: cx.reshape(sums, &shape)?, ..self })
    }

    fn times(
        &self,
        cx: &mut Lowering,
        right: &Self,
        sizes: &[usize],
        keeps: impl Fn(Label) -> bool,
    ) -> Result<Self, Fault> {
        let (shared, rows): (Vec<_>, Vec<_>) =
            self.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, depth): (Vec<_>, Vec<_>) = shared.iter().partition(|&&label| keeps(label));
        let columns =
            Vec::from_iter(right.labels.iter().copied().filter(|label| !shared.contains(label)));
        let shape_of =
            |labels: &[Label]| labels.iter().map(|&label| sizes[label]).collect::<Shape>();
        let mut matrices = |term: &Self, [rows, columns]: [&[Label]; 2]| {
            let mut shape = shape_of(&batch);
            shape.extend([checked_len(&shape_of(rows))?, checked_len(&shape_of(columns))?]);
            let ordered = term.ordered(cx, &[&batch[..], rows, columns].concat())?;
            cx.reshape(ordered, &shape)
        };
        let sides = [matrices(self, [&rows, &depth])?, matrices(right, [&depth, &columns])?];
        let product = match depth.is_empty() {
            true => combine(cx, Binary::Mul, sides[0], sides[1])?,
            false => matmul::multiply(cx, &sides, None)?,
        };
        let labels = [batch, rows, columns].concat();
        Ok(Self { value: cx.reshape(product, &shape_of(&labels))?, labels })
    }
}

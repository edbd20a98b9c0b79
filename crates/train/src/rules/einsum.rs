//! The gradient of a sum of products in Einstein's notation.

use bandwise_graph::{Op, Value};

use super::context::RuleContext;
use crate::error::Result;
use crate::node::Node;

const ELLIPSIS: &str = "...";

/// An operand's gradient is another einsum, in which that operand and the output trade places. For
/// `Y = einsum("ij,jk->ik", A, B)`, `dA = einsum("ik,jk->ij", dY, B)`.
pub(super) fn einsum(
    cx: &mut RuleContext,
    node: &Node,
    equation: &str,
    output_grad: Value,
) -> Result<()> {
    let ranks: Vec<usize> = node.inputs.iter().flatten().map(|&input| cx.rank(input)).collect();
    let subscripts = Subscripts::parse(equation, &ranks);
    for position in 0..subscripts.operands.len() {
        cx.add_gradient(node.input(position), |cx| {
            operand_gradient(cx, node, &subscripts, position, output_grad)
        })?;
    }
    Ok(())
}

fn operand_gradient(
    cx: &mut RuleContext,
    node: &Node,
    subscripts: &Subscripts,
    position: usize,
    output_grad: Value,
) -> Result<Value> {
    let letters = &subscripts.operands[position];
    if letters.chars().any(|letter| letters.matches(letter).count() > 1) {
        return Err(node.refusal("there is no rule for an Einsum that takes a diagonal"));
    }

    let mut inputs = vec![output_grad];
    let mut input_letters = subscripts.output.clone();
    for (other, other_letters) in subscripts.operands.iter().enumerate() {
        if other != position {
            inputs.push(cx.saved_input(node, other)?);
            input_letters.push(',');
            input_letters.push_str(other_letters);
        }
    }
    let shared_letters: String =
        letters.chars().filter(|&letter| input_letters.contains(letter)).collect();
    let sums = cx.apply(Op::Einsum(format!("{input_letters}->{shared_letters}")), &inputs)?;

    // Along an axis whose letter only this operand has, the gradient is constant.
    let mut unexpanded_shape = Vec::new();
    for letter in letters.chars() {
        match shared_letters.find(letter) {
            Some(axis) => unexpanded_shape.push(cx.shape(sums)[axis]),
            None => unexpanded_shape.push(1),
        }
    }
    let sums = cx.reshape(sums, &unexpanded_shape)?;
    let operand_shape = cx.input_shape(node, position);
    cx.expand(sums, &operand_shape)
}

/// An equation in explicit form, with one letter for each axis.
struct Subscripts {
    operands: Vec<String>,
    output: String,
}

impl Subscripts {
    /// Reads an equation that the graph has accepted, for operands of these ranks. The axes that an
    /// ellipsis stands for get letters that the equation does not use.
    fn parse(equation: &str, ranks: &[usize]) -> Self {
        let equation = equation.replace(' ', "");
        let (terms, written_output) = match equation.split_once("->") {
            Some((terms, output)) => (terms, Some(output)),
            None => (equation.as_str(), None),
        };

        let ellipsis_ranks: Vec<usize> =
            terms.split(',').zip(ranks).map(|(term, &rank)| ellipsis_rank(term, rank)).collect();
        let widest_ellipsis = ellipsis_ranks.iter().copied().max().unwrap_or(0);
        let spare_letters: String =
            alphabet().filter(|&letter| !equation.contains(letter)).take(widest_ellipsis).collect();

        let mut operands = Vec::new();
        for (term, ellipsis_rank) in terms.split(',').zip(ellipsis_ranks) {
            // Broadcasting aligns the last axes, so a narrower ellipsis takes the last letters.
            let first = spare_letters.len().saturating_sub(ellipsis_rank);
            operands.push(term.replace(ELLIPSIS, &spare_letters[first..]));
        }

        let output = if let Some(output) = written_output {
            output.replace(ELLIPSIS, &spare_letters)
        } else {
            // An implicit output has the ellipsis, and then the letters that occur once, in order.
            let single_letters = alphabet().filter(|&letter| terms.matches(letter).count() == 1);
            spare_letters.chars().chain(single_letters).collect()
        };
        Self { operands, output }
    }
}

/// The number of axes that the ellipsis stands for in the term of an operand of this rank.
fn ellipsis_rank(term: &str, rank: usize) -> usize {
    if !term.contains(ELLIPSIS) {
        return 0;
    }
    let letter_count = term.len() - ELLIPSIS.len();
    rank - letter_count
}

/// The letters that may name an axis, in the order in which an implicit output has them.
fn alphabet() -> impl Iterator<Item = char> {
    ('A'..='Z').chain('a'..='z')
}

//! The gradients of matrix products and of sums in Einstein's notation.

use super::*;

pub(super) fn matmul(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    // A vector is a row on the left, and a column on the right.
    let (own, mut result) = ([0, 1].map(|side| b.input_shape(node, side)), b.size(g));
    let mut shapes = own.clone();
    for side in [1, 0].into_iter().filter(|&side| own[side].len() == 1) {
        shapes[side].insert(side, 1);
        result.insert(result.len() + side - 1, 1);
    }
    // Against one matrix, a batch is just more rows.
    if let &[depth, columns] = &shapes[1][..] {
        let rows = result[..result.len() - 1].iter().product();
        (shapes[0], result) = (vec![rows, depth], vec![rows, columns]);
    }
    let g = b.reshape(g, &result)?;
    (0..2).try_for_each(|side| {
        b.give(node.input(side), |b| {
            let other =
                b.operand(node, 1 - side).and_then(|it| b.reshape(it, &shapes[1 - side]))?;
            let other = b.apply(Op::MatrixTranspose, &[other])?;
            let product = if side == 0 { b.matmul(g, other) } else { b.matmul(other, g) }?;
            b.sum_to(product, &shapes[side]).and_then(|it| b.reshape(it, &own[side]))
        })
    })
}

/// The letters of each operand and of the result, with letters of its own for an ellipsis.
fn spelled_out(equation: &str, ranks: &[usize]) -> (Vec<Vec<char>>, Vec<char>) {
    let equation = equation.replace(' ', "");
    let (terms, result) = equation
        .split_once("->")
        .map_or((&equation[..], None), |(terms, result)| (terms, Some(result)));
    let hidden =
        |(term, rank): (&str, &usize)| if term.contains("...") { rank + 3 - term.len() } else { 0 };
    let counts = Vec::from_iter(terms.split(',').zip(ranks).map(hidden));
    let unused = ('A'..='Z').chain('a'..='z').filter(|&letter| !equation.contains(letter));
    let spare = String::from_iter(unused.take(counts.iter().copied().max().unwrap_or(0)));
    let spell = |term: &str, count: usize| {
        Vec::from_iter(term.replace("...", &spare[spare.len().saturating_sub(count)..]).chars())
    };
    let once = ('A'..='Z').chain('a'..='z').filter(|&letter| terms.matches(letter).count() == 1);
    let result = result
        .map_or_else(|| spare.chars().chain(once).collect(), |result| spell(result, spare.len()));
    (terms.split(',').zip(counts).map(|(term, count)| spell(term, count)).collect(), result)
}

/// An operand's gradient is the same sum, with `g` in its place and its letters as the result.
pub(super) fn einsum(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let Op::Einsum(equation) = &node.op else { return Ok(()) };
    let shapes = Vec::from_iter((0..node.inputs.len()).map(|at| b.input_shape(node, at)));
    let (terms, result) = spelled_out(equation, &Vec::from_iter(shapes.iter().map(Vec::len)));
    (0..terms.len()).try_for_each(|at| {
        b.give(node.input(at), |b| {
            let (own, others) = (&terms[at], (0..terms.len()).filter(|&other| other != at));
            if (1..own.len()).any(|axis| own[..axis].contains(&own[axis])) {
                return Err(node.refusal("there is no rule for an Einsum that takes a diagonal"));
            }
            let read = Vec::from_iter(
                [&result]
                    .into_iter()
                    .chain(others.clone().map(|other| &terms[other]))
                    .map(String::from_iter),
            )
            .join(",");
            let inputs = [Ok(g)]
                .into_iter()
                .chain(others.map(|other| b.operand(node, other)))
                .collect::<Result<Vec<_>>>()?;
            let found = String::from_iter(own.iter().filter(|&&letter| read.contains(letter)));
            let sums = b.apply(Op::Einsum(format!("{read}->{found}")), &inputs)?;
            // Along a letter that nothing else has, the gradient is constant.
            let shape = Vec::from_iter(
                own.iter().map(|&letter| found.find(letter).map_or(1, |axis| b.shape(sums)[axis])),
            );
            b.reshape(sums, &shape).and_then(|it| b.expand(it, &shapes[at]))
        })
    })
}

//! The gradients of reductions and running sums.

use super::*;

pub(super) fn reduce(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let shape = b.input_shape(node, 0);
    let (reduction, axes) = match &node.op {
        Op::Reduce(reduction, options) => match b.list::<i64>(node.input(1))? {
            none if none.is_empty() && !options.empty_means_none => {
                (*reduction, Vec::from_iter(0..shape.len()))
            }
            axes => (*reduction, axes.into_iter().map(|axis| axis_of(axis, shape.len())).collect()),
        },
        Op::GlobalMaxPool => (Reduction::Max, (2..shape.len()).collect()),
        _ => (Reduction::Mean, (2..shape.len()).collect()),
    };
    let kept = Vec::from_iter(
        (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }),
    );
    b.give(node.input(0), |b| {
        let g = b.reshape(g, &kept)?;
        if matches!(reduction, Reduction::Sum | Reduction::Mean) {
            let count = axes.iter().map(|&axis| shape[axis]).product::<usize>();
            let each =
                if reduction == Reduction::Mean { b.by(Op::Div, g, count as f32)? } else { g };
            return b.expand(each, &shape);
        }
        let (x, y) = (b.operand(node, 0)?, b.reshape(node.outputs[0], &kept)?);
        let count = |b: &mut Backward, mask| {
            b.cast(mask, ElementType::F32).and_then(|ones| b.sum(ones, &axes))
        };
        match reduction {
            // Equal elements share it.
            Reduction::Max | Reduction::Min => {
                let wins = b.apply(Op::Equal, &[x, y])?;
                let share = count(b, wins).and_then(|count| b.div(g, count))?;
                b.keep(wins, share)
            }
            Reduction::L2 => {
                let (is_positive, ratio) = (b.by(Op::Greater, y, 0.0)?, b.div(g, y)?);
                b.keep(is_positive, ratio).and_then(|ratio| b.mul(x, ratio))
            }
            // The product of the others, which is zero if one of them is.
            Reduction::Product => {
                let choices = [b.by(Op::Equal, x, 0.0)?, b.number(1.0), x];
                let (factors, is_zero) =
                    (b.apply(Op::Where, &choices)?, b.cast(choices[0], ElementType::F32)?);
                let others =
                    b.reduce(reduction, factors, &axes).and_then(|all| b.div(all, factors))?;
                let has_no_other =
                    count(b, choices[0]).and_then(|zeros| b.apply(Op::Equal, &[zeros, is_zero]))?;
                b.mul(g, others).and_then(|it| b.keep(has_no_other, it))
            }
            other => Err(node.refusal(format!("there is no rule for {other:?}"))),
        }
    })
}

pub(super) fn running_sum(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let Op::CumSum(options) = &node.op else { return Ok(()) };
    let backwards = Op::CumSum(options.clone().reverse(!options.reverse));
    b.give(node.input(0), |b| b.operand(node, 1).and_then(|axis| b.apply(backwards, &[g, axis])))
}

//! The types that control flow takes and gives, which are those of its subgraphs.

use super::*;
use crate::ir::{Graph, Port};

fn types(ports: &[(Port, usize)]) -> Vec<ElementType> {
    ports.iter().map(|(port, _)| port.element_type()).collect()
}

fn agree(what: &str, given: &[Option<ElementType>], wanted: &[ElementType]) -> Result<(), Fault> {
    let fits = given.iter().copied().eq(wanted.iter().copied().map(Some));
    let given = given.iter().map(|of| of.map_or("none".into(), |of| of.to_string()));
    let wanted = wanted.iter().map(ElementType::to_string);
    ensure!(
        fits,
        "{what} are [{}], but must be [{}]",
        Vec::from_iter(given).join(", "),
        Vec::from_iter(wanted).join(", ")
    );
    Ok(())
}

fn present(types: &[ElementType]) -> Vec<Option<ElementType>> {
    types.iter().copied().map(Some).collect()
}

pub(crate) fn subgraphs(op: &Op) -> impl Iterator<Item = &Graph> {
    let inner = match op {
        Op::If(then, otherwise) => [Some(then), Some(otherwise)],
        Op::Loop(options) => [Some(&options.body), None],
        _ => [None; 2],
    };
    inner.into_iter().flatten().map(op::Subgraph::graph)
}

/// The types of any node's outputs, if its inputs are acceptable.
pub(crate) fn check(op: &Op, inputs: &[Option<ElementType>]) -> Result<Vec<ElementType>, Fault> {
    use ElementType::{Bool, I64};
    super::family::check(op)?;
    let outputs = match op {
        Op::If(then, otherwise) => {
            for branch in subgraphs(op) {
                agree("its inputs", inputs, &[&[Bool], &types(&branch.inputs)[..]].concat())?;
            }
            let outputs = types(&then.graph().outputs);
            agree(
                "the second branch's outputs",
                &present(&types(&otherwise.graph().outputs)),
                &outputs,
            )?;
            outputs
        }
        Op::Loop(op::Loop { body, carried }) => {
            let (takes, gives) = (types(&body.graph().inputs), types(&body.graph().outputs));
            let fits = takes.starts_with(&[I64, Bool])
                && *carried <= takes.len() - 2
                && *carried < gives.len();
            ensure!(
                fits,
                "its body must take a trip, a condition and {carried} values, and give the last two"
            );
            let mut given = inputs.to_vec();
            given
                .iter_mut()
                .zip([I64, Bool])
                .for_each(|(given, usual)| *given = given.or(Some(usual)));
            agree("its inputs", &given, &takes)?;
            agree(
                "its body's first outputs",
                &present(&gives[..=*carried]),
                &takes[1..2 + carried],
            )?;
            gives[1..].to_vec()
        }
        _ => return lookup(op).signature.check(inputs),
    };
    ensure!(!outputs.is_empty(), "it has no outputs");
    Ok(outputs)
}

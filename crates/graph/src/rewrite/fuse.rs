//! Moves work into the convolution or matrix product next to it.

use bandwise_storage::ElementType;

use super::editor::Editor;
use super::terms::{both_ways, operands};
use crate::epilogue::Epilogue;
use crate::net::{Id, Kind, Node};
use crate::operators::conv::Conv;
use crate::operators::elementwise::{Binary, Map};
use crate::operators::matmul::MatMul;
use crate::operators::pad::Pad;

/// The node that writes `value` for a single reader, with its epilogue changed by `edit`,
/// which is also told the axis that the bias runs along, if there is one.
fn edited(
    editor: &Editor,
    value: Id,
    edit: impl FnOnce(&mut Epilogue, Option<usize>) -> Option<()>,
) -> Option<Node> {
    let node = editor
        .private(value)
        .filter(|_| editor.net.values[value].element_type == ElementType::F32)?;
    let kind: Kind = if let Some(conv) = node.step::<Conv>() {
        let mut conv = conv.clone();
        edit(&mut conv.epilogue, Some(1))?;
        conv.into()
    } else {
        let mut matmul = node.step::<MatMul>()?.clone();
        let has_columns = matmul.packed.is_some() || editor.shape(node.inputs[1]).len() > 1;
        edit(
            &mut matmul.epilogue,
            editor.shape(value).len().checked_sub(1).filter(|_| has_columns),
        )?;
        matmul.into()
    };
    Some(node.replaced(kind, &node.inputs))
}

/// Moves an activation into its producer's epilogue, up through any reshapes and transposes.
pub(super) fn activation(editor: &mut Editor, node: &Node) -> Option<Node> {
    const MAX_VIEWS: usize = 8;
    let (activation, argument) = (node.step::<Map>()?.activation()?, node.inputs[0]);
    let source_of = |&value: &Id| {
        let view = editor.private(value)?;
        view.alias()?.keeps_elements().then_some(view.inputs[0])
    };
    let source = std::iter::successors(Some(argument), source_of).take(MAX_VIEWS).last()?;
    let fused = edited(editor, source, |epilogue, _| {
        let is_open = epilogue.activation.is_none() && !epilogue.residual_after;
        is_open.then(|| epilogue.activation = Some(activation))
    })?;
    editor.replace(editor.position(source)?, fused);
    // What gave the argument now gives the result.
    Some(Node { outputs: node.outputs.clone(), ..editor.producer(argument)?.clone() })
}

/// Makes one side of a sum the bias or a residual of the other side's producer.
pub(super) fn addend(editor: &mut Editor, node: &Node) -> Option<Node> {
    let mut sides = operands(node, Binary::Add)?;
    // The later producer has the other side at hand, so nothing has to wait in memory for it.
    sides.sort_by_key(|&side| std::cmp::Reverse(editor.position(side)));
    let shape = editor.shape(node.outputs[0]);
    both_ways(sides).filter(|&(sum, _)| editor.shape(sum) == shape).find_map(|(sum, addend)| {
        let mut residual = None;
        let mut fused = edited(editor, sum, |epilogue, axis| {
            let is_plain = !epilogue.residual && epilogue.activation.is_none();
            if is_plain
                && epilogue.bias.is_none()
                && let Some(bias) = axis.and_then(|axis| editor.vector_along(addend, shape, axis))
            {
                epilogue.bias = Some(bias);
                return Some(());
            }
            residual = Some(addend);
            let slot = if is_plain { &mut epilogue.residual } else { &mut epilogue.residual_after };
            (editor.shape(addend) == shape && !std::mem::replace(slot, true)).then_some(())
        })?;
        fused.inputs.extend(residual);
        Some(Node { outputs: node.outputs.clone(), ..fused })
    })
}

/// Makes a padding with zeros part of the convolution after it.
pub(super) fn padding(editor: &mut Editor, node: &Node) -> Option<Node> {
    let conv = node.step::<Conv>()?;
    let before = editor.private(node.inputs[0])?;
    let conv = conv.padded_by(before.step::<Pad>()?.zero_border()?)?;
    let mut inputs = node.inputs.clone();
    inputs[0] = before.inputs[0];
    Some(node.replaced(conv, &inputs))
}

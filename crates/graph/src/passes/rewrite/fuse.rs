//! Moves work into the convolution or matrix product next to it.

use super::*;

/// The node that writes `value` for a single reader, with its epilogue changed by `edit`,
/// which is also told the axis that the bias runs along.
fn edited(
    editor: &Editor,
    value: Id,
    edit: impl FnOnce(&mut Epilogue<'static>, usize) -> Option<()>,
) -> Option<Node> {
    let node = editor.private(value)?;
    let mut operation = node.operation()?.clone();
    match &mut operation {
        Operation::Conv(conv) => edit(&mut Arc::make_mut(conv).epilogue, 1)?,
        Operation::Volume(conv) => edit(&mut Arc::make_mut(conv).epilogue, 1)?,
        Operation::MatMul(product) => {
            edit(&mut Arc::make_mut(product).epilogue, editor.shape(value).len() - 1)?
        }
        Operation::Narrow(narrow) if narrow.gives_floats() => {
            let axis = narrow.channel_axis();
            edit(&mut Arc::make_mut(narrow).epilogue, axis)?
        }
        _ => return None,
    }
    Some(node.replaced(operation, &node.inputs))
}

/// A value, and those that it is a reshape or a transpose of, which nothing else reads.
pub(super) fn through_views<'a>(editor: &'a Editor, value: Id) -> impl Iterator<Item = Id> + 'a {
    const MAX_VIEWS: usize = 8;
    let source_of = |&value: &Id| {
        let view = editor.private(value)?;
        view.alias()?.keeps_elements().then_some(view.inputs[0])
    };
    std::iter::successors(Some(value), source_of).take(MAX_VIEWS)
}

/// Puts `fused` in the place of the node behind the views of `node`'s argument, which then give
/// the result.
pub(super) fn moved_up(editor: &mut Editor, node: &Node, fused: Node) -> Option<Node> {
    let (argument, of) = (node.inputs[0], editor.net.values[node.outputs[0]].element_type);
    for value in Ids::from_iter(through_views(editor, argument)) {
        editor.net.values[value].element_type = of;
    }
    editor.replace(editor.position(fused.outputs[0])?, fused);
    Some(Node { outputs: node.outputs.clone(), ..editor.producer(argument)?.clone() })
}

/// Moves an activation into its producer's epilogue, up through any reshapes and transposes.
pub(super) fn activation(editor: &mut Editor, node: &Node) -> Option<Node> {
    let activation = activation_of(node)?;
    let fused = edited(editor, through_views(editor, node.inputs[0]).last()?, |epilogue, _| {
        let is_open = epilogue.activation.is_none() && !epilogue.residual_after;
        is_open.then(|| epilogue.activation = Some(activation))
    })?;
    moved_up(editor, node, fused)
}

/// Makes one side of a sum the bias or a residual of the other side's producer.
pub(super) fn addend(editor: &mut Editor, node: &Node) -> Option<Node> {
    let mut sides = operands(node, Binary::Add)?;
    // The later producer has the other side at hand, so nothing has to wait in memory for it.
    if editor.position(sides[0]) < editor.position(sides[1]) {
        sides.reverse();
    }
    let shape = editor.shape(node.outputs[0]);
    both_ways(sides).filter(|&(sum, _)| editor.shape(sum) == shape).find_map(|(sum, addend)| {
        let mut residual = None;
        let mut fused = edited(editor, sum, |epilogue, axis| {
            let is_plain = !epilogue.residual && epilogue.activation.is_none();
            if is_plain
                && epilogue.bias.is_none()
                && let Some(bias) = editor.vector_along(addend, shape, axis)
            {
                epilogue.bias = Some(Held::Shared(bias.to_vec().into()));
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
    let before = editor.private(*node.inputs.first()?)?;
    let Operation::Pad(_, Some(border)) = before.operation()? else { return None };
    let border = border.map(|axis| axis.map(|side| side as usize));
    let conv = match node.operation()? {
        Operation::Conv(conv) => Operation::Conv(conv.padded_by(border)?.into()),
        Operation::Narrow(narrow) if narrow.zero == Some(0) => {
            let Layer::Conv(conv) = &narrow.layer else { return None };
            Operation::Narrow(
                Narrow { layer: Layer::Conv(conv.padded_by(border)?), ..(**narrow).clone() }.into(),
            )
        }
        _ => return None,
    };
    let mut inputs = node.inputs.clone();
    inputs[0] = before.inputs[0];
    Some(node.replaced(conv, &inputs))
}

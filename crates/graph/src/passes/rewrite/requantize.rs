//! Moves the way from an integer layer's sums back to bytes into its epilogue.

use bandwise_matmul::raw::narrow::{ByteSum, Requantize};
use bandwise_simd::bytes::{Levels, Origin};
use bandwise_storage::ElementType;

use super::fuse::{moved_up, through_views};
use super::*;

pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    match node.operation()? {
        Operation::Elementwise(Function::Combine(Binary::Mul)) => scale(editor, node),
        &Operation::Elementwise(Function::Quantize([low, high])) => {
            let (scale, Origin { zero, .. }) = parameters(editor, node)?;
            let levels = Levels { zero, low: low.into(), high: high.into() };
            rounding(editor, node, scale, levels).or_else(|| sum(editor, node, scale, levels))
        }
        Operation::Lookup(lookup) => {
            let (layer, mut narrow) = layer(editor, through_views(editor, node.inputs[0]).last()?)?;
            narrow.requantize.as_mut().filter(|it| it.table.is_none() && it.sum.is_none())?.table =
                Some(lookup.0);
            let fused = layer.replaced(Operation::Narrow(narrow.into()), &layer.inputs);
            moved_up(editor, node, fused)
        }
        _ => None,
    }
}

/// The narrow layer that writes `value` for a single reader.
fn layer<'a>(editor: &'a Editor, value: Id) -> Option<(&'a Node, Narrow)> {
    let node = editor.private(value)?;
    let Operation::Narrow(narrow) = node.operation()? else { return None };
    Some((node, (**narrow).clone()))
}

/// The scale and the zero point of a node that quantises or dequantises, if they are constant and
/// keep the order of values.
fn parameters(editor: &Editor, node: &Node) -> Option<(f32, Origin)> {
    let zero = editor.net.values[node.inputs[2]].constant.as_ref()?;
    let is_signed = zero.element_type() == ElementType::I8;
    let origin = Origin {
        zero: zero
            .as_bytes()
            .map(|it| if is_signed { (it[0] as i8).into() } else { it[0].into() })?,
        is_signed,
    };
    Some((editor.scalar(node.inputs[1]).filter(|&scale| scale > 0.0 && scale.is_finite())?, origin))
}

/// Sums that are cast to floats and multiplied by one number, or by one for each channel.
fn scale(editor: &Editor, node: &Node) -> Option<Node> {
    both_ways(operands(node, Binary::Mul)?).find_map(|(floats, scale)| {
        let cast = editor.private(floats).filter(|it| it.function() == Some(Function::Cast))?;
        let ((layer, mut narrow), shape) = (layer(editor, cast.inputs[0])?, editor.shape(floats));
        let (axis, own) = (narrow.channel_axis(), editor.shape(scale));
        let first = shape.len().checked_sub(own.len())?;
        let is_flat =
            (first..).zip(own).all(|(at, &len)| len == 1 || at == axis && len == shape[axis]);
        let types = [cast.inputs[0], floats].map(|value| editor.net.values[value].element_type);
        // A chain could roll an image through a buffer, but the scale must be whole.
        let is_image = own.len() == 4
            && editor.floats(scale).is_none()
            && matches!(narrow.layer, Layer::Conv(_));
        if !is_flat || is_image || types != [ElementType::I32, ElementType::F32] {
            return None;
        }
        let mut inputs = layer.inputs.clone();
        narrow.scale = match editor.floats(scale) {
            Some(known) => Scale::Known(known.iter().copied().cycle().take(shape[axis]).collect()),
            None => {
                inputs.push(scale);
                Scale::Input
            }
        };
        Some(Node {
            outputs: node.outputs.clone(),
            ..layer.replaced(Operation::Narrow(narrow.into()), &inputs)
        })
    })
}

/// The levels that are left if an activation clamps before they are rounded to.
fn clamped(levels: Levels, scale: f32, activation: Option<Activation>) -> Option<Levels> {
    let Some(activation) = activation else { return Some(levels) };
    let (min, max) = activation.bounds().filter(|(min, max)| min <= max)?;
    let level = |bound: f32| {
        ((bound / scale).round_ties_even() + levels.zero as f32)
            .clamp(levels.low as f32, levels.high as f32) as i32
    };
    Some(Levels { low: level(min), high: level(max), ..levels })
}

/// A layer's floats, quantised. The output's scale folds into the layer's scale and bias.
fn rounding(editor: &mut Editor, node: &Node, scale: f32, levels: Levels) -> Option<Node> {
    let (layer, mut narrow) = layer(editor, through_views(editor, node.inputs[0]).last()?)?;
    let (Scale::Known(own), Epilogue { bias, residual: false, activation, residual_after: false }) =
        (&narrow.scale, &narrow.epilogue)
    else {
        return None;
    };
    let folded = |values: &[f32]| {
        Some(values.iter().map(|value| value / scale).collect::<Arc<[f32]>>())
            .filter(|all| all.iter().all(|it| it.is_finite()))
    };
    let levels = clamped(levels, scale, *activation).filter(|_| narrow.gives_floats())?;
    let bias =
        bias.as_deref().map_or(Some(None), |bias| Some(Some(Held::Shared(folded(bias)?))))?;
    (narrow.scale, narrow.epilogue) =
        (Scale::Known(folded(own)?), Epilogue { bias, ..Epilogue::default() });
    narrow.requantize = Some(Requantize { levels, table: None, sum: None });
    let fused = layer.replaced(Operation::Narrow(narrow.into()), &layer.inputs);
    moved_up(editor, node, fused)
}

/// The quantised sum of a layer's bytes and of others, perhaps clamped.
fn sum(editor: &Editor, node: &Node, scale: f32, levels: Levels) -> Option<Node> {
    let (last, shape) = (editor.private(node.inputs[0])?, editor.shape(node.outputs[0]));
    let (activation, levels) = (activation_of(last), clamped(levels, scale, activation_of(last))?);
    let mut sides = operands(
        if activation.is_some() { editor.private(last.inputs[0])? } else { last },
        Binary::Add,
    )?;
    let source = |side| {
        editor
            .producer(side)
            .filter(|it| it.function() == Some(Function::Dequantize) && editor.shape(side) == shape)
    };
    // The later producer has the other side at hand.
    let position = |side| source(side).and_then(|it| editor.position(it.inputs[0]));
    if position(sides[0]) < position(sides[1]) {
        sides.reverse();
    }
    both_ways(sides).filter(|&(own, _)| editor.uses(own) == 1).find_map(|(own, other)| {
        let sources = [source(own)?, source(other)?];
        let (layer, mut narrow) = layer(editor, sources[0].inputs[0])?;
        let both = [parameters(editor, sources[0])?, parameters(editor, sources[1])?];
        let (factors, origins) = (both.map(|(own, _)| own / scale), both.map(|(_, origin)| origin));
        let is_open = |it: &&mut Requantize| {
            it.sum.is_none() && factors.iter().all(|factor| (factor * 256.0).is_finite())
        };
        narrow.requantize.as_mut().filter(is_open)?.sum =
            Some(ByteSum { origins, factors, levels });
        narrow.epilogue.residual = true;
        let mut fused = layer.replaced(Operation::Narrow(narrow.into()), &layer.inputs);
        fused.inputs.push(sources[1].inputs[0]);
        Some(Node { outputs: node.outputs.clone(), ..fused })
    })
}

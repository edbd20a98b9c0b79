//! Splits long reductions with few outputs, so that workers can share them. No bit changes.

use super::*;

pub(super) fn split(net: &mut Net) {
    for node in std::mem::take(&mut net.nodes) {
        let result = &net.values[node.outputs[0]];
        let reduce =
            if let Some(Operation::Reduce(it)) = node.operation() { Some(it) } else { None };
        let split =
            reduce.and_then(|it| Some((it.name, it.split(result.element_type, result.len())?)));
        let Some((name, (parts, stages))) = split else {
            net.nodes.push(node);
            continue;
        };
        let [first, merge] = stages.map(|stage| Traits::whole(name, Order::RowMajor).of(stage));
        let (first, mut info) = (node.replaced(first, &node.inputs), Info::clone(result));
        info.shape.insert(0, parts);
        let partials = net.push_value(info);
        let merge = first.replaced(merge, &[partials]);
        net.nodes.extend([Node { outputs: smallvec![partials], ..first }, merge]);
    }
}

//! Splits long reductions with few outputs, so that workers can share them. No bit changes.

use smallvec::smallvec;

use crate::ir::net::{Info, Net, Node};
use crate::ir::operation::{Operation, Order, Traits};

pub(super) fn split(net: &mut Net) {
    for node in std::mem::take(&mut net.nodes) {
        let result = &net.values[node.outputs[0]];
        let Some(Operation::Reduce(reduce)) = node.operation() else {
            net.nodes.push(node);
            continue;
        };
        let Some((parts, stages)) = reduce.split(result.element_type, result.len()) else {
            net.nodes.push(node);
            continue;
        };
        let [first, merge] =
            stages.map(|stage| Traits::whole(reduce.name, Order::RowMajor).of(stage));
        let (first, mut info) = (node.replaced(first, &node.inputs), Info::clone(result));
        info.shape.insert(0, parts);
        let partials = net.push_value(info);
        let merge = first.replaced(merge, &[partials]);
        net.nodes.extend([Node { outputs: smallvec![partials], ..first }, merge]);
    }
}

//! One pass over a net, in order, that places each value and turns nodes into steps.

use std::borrow::Cow;
use std::sync::Arc;

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::Function;
use bandwise_view::Layout;
use smallvec::{SmallVec, smallvec};

use super::{Place, Root, Step, What, order, same_steps};
use crate::error::{Fault, Result, fail};
use crate::ir::{Alias, Id, Kind, Label, Net, Node, Order};

type Places = Result<Vec<Place>, Fault>;

pub(super) struct Walk<'a> {
    net: &'a Net,
    /// Where each value is; for those not reached yet, where it should go.
    pub(super) places: Vec<Option<Place>>,
    /// `None` in a walk that only looks for layouts.
    pub(super) steps: Option<Vec<Step>>,
    pub(super) constants: Vec<AnyTensor>,
    /// A value's own slot has the value's number. Shared memory and temporary copies come after those.
    pub(super) slot_bytes: Vec<usize>,
}

impl<'a> Walk<'a> {
    pub(super) fn through(
        net: &'a Net,
        nodes: &[Cow<'_, Node>],
        inputs: &[Place],
        destinations: Option<Vec<Option<Place>>>,
    ) -> Result<Self> {
        let slot_bytes = net.values.iter().map(|info| info.bytes()).collect();
        let steps = destinations.is_some().then(|| Vec::with_capacity(nodes.len()));
        let places = destinations.unwrap_or_else(|| vec![None; net.values.len()]);
        let mut walk = Self { net, places, steps, constants: Vec::new(), slot_bytes };
        for (&value, place) in net.inputs.iter().zip(inputs) {
            walk.places[value] = Some(place.clone());
        }
        for (value, info) in net.values.iter().enumerate() {
            if let Some(tensor) = info.constant.as_ref() {
                let (root, layout) =
                    (Root::Constant(walk.constants.len()), tensor.layout().clone());
                walk.places[value] = Some(Place { root, element_type: info.element_type, layout });
                walk.constants.push(tensor.clone());
            }
        }
        for node in nodes {
            let placed = match &node.kind {
                Kind::Alias(alias) => walk.alias(node, alias),
                Kind::Concat { axis } => walk.concat(node, *axis),
                Kind::Step(operation) => walk.step(node, operation.traits().order, |_, _| {
                    Ok((What::Stage(operation.stage()), smallvec![operation.label(net, node)]))
                }),
                Kind::Chain(chained) => walk.step(node, Order::ChannelsLast, |walk, outputs| {
                    if let bytes @ 1.. = chained.schedule.shared_bytes() {
                        outputs.push(walk.temporary(ElementType::U8, &[bytes])?);
                    }
                    Ok((What::Chain(chained.schedule.clone()), chained.labels[..].into()))
                }),
            };
            placed.map_err(|fault| fault.at(&node.name, "Placement"))?;
        }
        Ok(walk)
    }

    /// Copies out the net's outputs that were not written in place.
    pub(super) fn deliver(&mut self, outputs: &[Place]) {
        let name = Arc::from("output");
        for (&value, output) in self.net.outputs.iter().zip(outputs) {
            if let Some(place) = self.places[value].clone() {
                self.copy(&name, place, output.clone());
            }
        }
    }

    fn inputs(&self, node: &Node) -> Places {
        let places = node.inputs.iter().map(|&value| self.places[value].clone()).collect();
        let Some(places) = places else { fail!("it reads a value that nothing has written") };
        Ok(places)
    }

    /// The place that `value` was offered, or else its own slot with the given layout.
    fn settle(&mut self, value: Id, layout: Layout) -> Place {
        let element_type = self.net.values[value].element_type;
        let own = Place { root: Root::Slot(value), element_type, layout };
        self.places[value].get_or_insert(own).clone()
    }

    fn new_slot(&mut self, bytes: usize) -> usize {
        self.slot_bytes.push(bytes);
        self.slot_bytes.len() - 1
    }

    fn temporary(&mut self, element_type: ElementType, shape: &[usize]) -> Result<Place, Fault> {
        let layout = Layout::row_major(shape)?;
        let root = Root::Slot(self.new_slot(layout.len() * element_type.size()));
        Ok(Place { root, element_type, layout })
    }

    fn copy(&mut self, name: &Arc<str>, from: Place, to: Place) {
        if let Some(steps) = self.steps.as_mut().filter(|_| !same_elements(&from, &to)) {
            let (what, labels) =
                (What::Stage(Arc::new(Function::Cast)), smallvec![Label::copy(name)]);
            steps.push(Step { what, labels, inputs: vec![from], outputs: vec![to] });
        }
    }

    fn row_major_copy(&mut self, name: &Arc<str>, from: Place) -> Result<Place, Fault> {
        let copy = self.temporary(from.element_type, from.layout.shape())?;
        self.copy(name, from, copy.clone());
        Ok(copy)
    }

    fn alias(&mut self, node: &Node, alias: &Alias) -> Result<(), Fault> {
        let (source, result) = (self.inputs(node)?.remove(0), node.outputs[0]);
        let shape = self.net.shape(result);
        if let Some(layout) = alias.apply(&source.layout, shape)? {
            let seen = source.with_layout(layout);
            let place = self.places[result].get_or_insert_with(|| seen.clone()).clone();
            self.copy(&node.name, seen, place);
            return Ok(());
        }
        let place = self.settle(result, order::for_reshape(shape, &source.layout)?);
        match alias.undo(&place.layout, source.layout.shape()) {
            Some(layout) => self.copy(&node.name, source, place.with_layout(layout)),
            None => {
                let middle = self.row_major_copy(&node.name, source)?;
                self.copy(&node.name, middle.with_layout(Layout::row_major(shape)?), place);
            }
        }
        Ok(())
    }

    fn concat(&mut self, node: &Node, axis: usize) -> Result<(), Fault> {
        let (inputs, result) = (self.inputs(node)?, node.outputs[0]);
        // A producer's wish counts for more than the layout of a constant or of a model's input.
        let weight = |place: &&Place| {
            (!matches!(place.root, Root::Constant(_) | Root::Input(_)), place.layout.len())
        };
        let model = inputs.iter().max_by_key(weight).unwrap_or(&inputs[0]);
        let whole = self.settle(result, order::like(self.net.shape(result), &model.layout)?);
        for (input, part) in inputs.into_iter().zip(parts(self.net, node, axis, &whole)?) {
            self.copy(&node.name, input, part);
        }
        Ok(())
    }

    fn step(
        &mut self,
        node: &Node,
        order: Order,
        describe: impl FnOnce(&mut Self, &mut Vec<Place>) -> Result<(What, SmallVec<[Label; 1]>), Fault>,
    ) -> Result<(), Fault> {
        let suits = |place: &Place| order.admits(&place.layout);
        let mut inputs = self.inputs(node)?;
        for input in inputs.iter_mut().filter(|input| !suits(input)) {
            *input = self.row_major_copy(&node.name, input.clone())?;
        }
        let (mut outputs, mut detours) = (Vec::with_capacity(node.outputs.len()), Vec::new());
        for &value in &node.outputs {
            let shape = self.net.shape(value);
            let place = self.settle(value, wished_layout(order, shape, &inputs)?);
            if suits(&place) {
                outputs.push(place);
            } else {
                let temporary = self.temporary(place.element_type, shape)?;
                outputs.push(temporary.clone());
                detours.push((temporary, place));
            }
        }
        if self.steps.is_some() {
            let (what, labels) = describe(self, &mut outputs)?;
            self.steps.get_or_insert_default().push(Step { what, labels, inputs, outputs });
        }
        detours.into_iter().for_each(|(from, to)| self.copy(&node.name, from, to));
        Ok(())
    }
}

fn wished_layout(order: Order, shape: &[usize], inputs: &[Place]) -> Result<Layout, Fault> {
    let as_large = |place: &&Place| place.layout.shape() == shape;
    let model = match order {
        Order::RowMajor | Order::OnlyRowMajor | Order::OnlyRows => None,
        Order::ChannelsLast => return Ok(Layout::channels_last(shape)?),
        Order::LikeFirst => Some(&inputs[0]),
        Order::LikeLargest => {
            let is_constant = |place: &&Place| matches!(place.root, Root::Constant(_));
            inputs.iter().filter(as_large).min_by_key(is_constant)
        }
    };
    match model {
        Some(model) => order::like(shape, &model.layout),
        None => Ok(Layout::row_major(shape)?),
    }
}

/// Where each input of a concat goes in `whole`.
pub(super) fn parts(net: &Net, concat: &Node, axis: usize, whole: &Place) -> Places {
    let mut end = 0;
    let part = |&input: &Id| {
        let start = end;
        end += net.shape(input)[axis];
        Ok(whole.with_layout(whole.layout.clone().narrow(axis, start..end)?))
    };
    concat.inputs.iter().map(part).collect()
}

fn same_elements(one: &Place, other: &Place) -> bool {
    let same_start = one.root == other.root && one.layout.offset() == other.layout.offset();
    one.layout.is_empty() || same_start && same_steps(&one.layout, &other.layout)
}

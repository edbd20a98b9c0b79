//! Compiles as much of a graph as can be, given what is known of its values.
//!
//! A node waits if its shape depends on values that the segment itself computes, and so does all
//! that follows from it. Those form the next segments, which are compiled as a run reaches them.

use std::sync::Arc;

use bandwise_tensor::{AnyTensor, AnyView};
use bandwise_view::Layout;

use super::budget::Budget;
use super::program::Executable;
use super::rewrite::rewrite;
use crate::error::{Error, Fault, Result, ensure};
use crate::ir::operators::checked_len;
use crate::ir::{Graph, Id, Info, Net, lower};
use crate::options::Target;

/// What a run has still to do.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Rest {
    /// Positions among the graph's nodes, and among its outputs.
    pub(crate) nodes: Vec<usize>,
    pub(crate) outputs: Vec<usize>,
}

/// What is known of one of the graph's values when a segment is compiled.
pub(crate) enum Known<'a> {
    Layout(&'a Layout),
    Data(AnyView<'a>),
    /// It follows from constants and shapes.
    Constant(&'a AnyTensor),
}

/// Everything that a segment depends on, besides the model.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) rest: &'a Arc<Rest>,
    /// `None` for a value that has not been computed, or is one of the graph's own constants.
    pub(crate) known: &'a dyn Fn(usize) -> Option<Known<'a>>,
    /// Those of the caller's tensors for all outputs, or none if the results go to new ones.
    pub(crate) layouts: &'a [Layout],
    pub(crate) workers: usize,
    /// Whether nothing has run yet.
    pub(crate) is_first: bool,
}

/// A value whose elements were compiled in.
#[derive(Debug)]
pub(crate) struct Fixed {
    pub(crate) value: usize,
    pub(crate) tensor: AnyTensor,
    pub(crate) was_constant: bool,
}

/// A part of a graph, compiled for certain shapes. Values are those of the graph.
#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) executable: Executable,
    pub(crate) inputs: Vec<usize>,
    pub(crate) fixed: Vec<Fixed>,
    /// The positions of the graph's outputs that are its first outputs.
    pub(crate) delivered: Vec<usize>,
    /// What the rest reads: its further outputs, and constants that it has folded.
    pub(crate) kept: Vec<usize>,
    pub(crate) folded: Vec<(usize, AnyTensor)>,
    /// The nodes to compute next, each on its own, since their shapes follow from all their data.
    pub(crate) dynamic: Vec<usize>,
    pub(crate) rest: Arc<Rest>,
    /// What it has read, and the rest does not.
    pub(crate) released: Vec<usize>,
}

/// A net in the making.
struct Builder<'a, 'r> {
    graph: &'a Graph,
    request: Request<'r>,
    net: Net,
    ids: Vec<Option<Id>>,
    /// The value and the layout of each of the net's inputs.
    inputs: Vec<(usize, Layout)>,
    fixed: Vec<Fixed>,
}

pub(crate) fn compile(graph: &Graph, target: &Target, request: Request<'_>) -> Result<Segment> {
    let (ids, net) = (vec![None; graph.types.len()], Net::with_capacity(request.rest.nodes.len()));
    let mut builder = Builder { graph, request, net, ids, inputs: Vec::new(), fixed: Vec::new() };
    let (mut rest, mut dynamic) = (Rest::default(), Vec::new());
    for &position in &request.rest.nodes {
        match builder.lower(target, position) {
            Ok(()) => {}
            Err(Fault::NeedsValues(_)) => rest.nodes.push(position),
            Err(Fault::NeedsData) => dynamic.push(position),
            Err(fault) => return Err(graph.nodes[position].blame(fault)),
        }
    }
    let (mut delivered, mut layouts) = (Vec::new(), Vec::new());
    for &position in &request.rest.outputs {
        let (port, value) = &graph.outputs[position];
        let Some(id) = builder.id(*value).map_err(|fault| fault.at(port.name(), "Output"))? else {
            rest.outputs.push(position);
            continue;
        };
        let (shape, given) = (builder.net.shape(id), request.layouts.get(position));
        if let Some(room) = given.map(Layout::shape).filter(|&room| room != shape) {
            let problem = format!("has shape {shape:?}, but was given room for {room:?}");
            return Err(Error::Output(format!("output {:?} {problem}", port.name())));
        }
        layouts.push(given.map_or_else(|| row_major(shape), |layout| Ok(layout.clone()))?);
        builder.net.outputs.push(id);
        delivered.push(position);
    }

    let Builder { mut net, ids, inputs, fixed, .. } = builder;
    let read_by = |nodes: &[usize]| -> Vec<usize> {
        let nodes = nodes.iter().map(|&at| &graph.nodes[at]);
        let conditions = nodes.clone().flat_map(|it| graph.guards_of(it)).map(|it| it.condition);
        nodes.flat_map(|node| node.inputs.iter().flatten().copied()).chain(conditions).collect()
    };
    let (mut later, mut read) = (read_by(&rest.nodes), read_by(&dynamic));
    later.extend(rest.outputs.iter().map(|&position| graph.outputs[position].1));
    later.sort_unstable();
    let mut released = read.clone();
    released.extend(inputs.iter().map(|(value, _)| *value).chain(fixed.iter().map(|it| it.value)));
    released.retain(|value| later.binary_search(value).is_err());
    read.extend(later);
    read.sort_unstable();
    read.dedup();
    let (mut kept, mut folded) = (Vec::new(), Vec::new());
    let is_new =
        |&value: &usize| graph.constants[value].is_none() && (request.known)(value).is_none();
    for (value, id) in read.into_iter().filter(is_new).filter_map(|it| Some((it, ids[it]?))) {
        if let Some(tensor) = net.values[id].constant.as_ref() {
            folded.push((value, tensor.clone()));
        } else {
            layouts.push(row_major(net.shape(id))?);
            net.outputs.push(id);
            kept.push(value);
        }
    }

    net.prune();
    rewrite(&mut net, request.workers);
    let (inputs, given): (_, Vec<_>) = inputs.into_iter().unzip();
    let budget = Budget::new(&net, &target.options, request.workers, [&given, &layouts]);
    let executable = budget.executable(request.is_first)?;
    let rest = Arc::new(rest);
    Ok(Segment { executable, inputs, fixed, delivered, kept, folded, dynamic, rest, released })
}

fn row_major(shape: &[usize]) -> Result<Layout> {
    Layout::row_major(shape).map_err(|error| Error::Memory(error.to_string()))
}

impl Builder<'_, '_> {
    /// A value in the net, unless it has yet to be computed.
    fn id(&mut self, value: usize) -> Result<Option<Id>, Fault> {
        if self.ids[value].is_some() {
            return Ok(self.ids[value]);
        }
        let known = self.graph.constants[value].as_ref().map(Known::Constant);
        let layout = match known.or_else(|| (self.request.known)(value)) {
            None => return Ok(None),
            Some(Known::Constant(tensor)) => {
                if self.graph.constants[value].is_none() {
                    self.fixed.push(Fixed { value, tensor: tensor.clone(), was_constant: true });
                }
                self.ids[value] = Some(self.net.push_value(Info::of(tensor.clone())));
                return Ok(self.ids[value]);
            }
            Some(Known::Layout(layout)) => layout.clone(),
            Some(Known::Data(view)) => view.layout().clone(),
        };
        checked_len(layout.shape())?;
        let (element_type, shape) = (self.graph.types[value], layout.shape().into());
        let id = self.net.push_value(Info { element_type, shape, constant: None });
        self.net.inputs.push(id);
        self.inputs.push((value, layout));
        self.ids[value] = Some(id);
        Ok(Some(id))
    }

    fn lower(&mut self, target: &Target, position: usize) -> Result<(), Fault> {
        let node = &self.graph.nodes[position];
        for guard in Vec::from_iter(self.graph.guards_of(node)).into_iter().rev() {
            if self.condition(guard.condition)? != guard.wanted {
                return Ok(());
            }
        }
        let is_there = |&value: &usize| {
            self.ids[value].is_some()
                || self.graph.constants[value].is_some()
                || (self.request.known)(value).is_some()
        };
        if !node.inputs.iter().flatten().all(is_there) {
            return Err(Fault::NeedsValues(Id::MAX));
        }
        let inputs = node.inputs.iter().map(|input| input.map_or(Ok(None), |value| self.id(value)));
        let inputs = inputs.collect::<Result<_, _>>()?;
        match lower(&mut self.net, target, node, inputs) {
            Ok(results) => {
                node.outputs.iter().zip(results).for_each(|(&at, id)| self.ids[at] = Some(id))
            }
            Err(Fault::NeedsValues(id)) if self.fix(id)? => return self.lower(target, position),
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    fn condition(&mut self, value: usize) -> Result<bool, Fault> {
        let id = self.id(value)?.ok_or(Fault::NeedsValues(Id::MAX))?;
        let shape = self.net.shape(id);
        ensure!(
            self.net.values[id].len() == 1,
            "its branch's condition has shape {shape:?}, but must be a scalar"
        );
        if self.net.values[id].constant.is_none() && !self.fix(id)? {
            return Err(Fault::NeedsValues(id));
        }
        Ok(self.net.values[id]
            .constant
            .iter()
            .all(|it| it.typed::<bool>().is_ok_and(|it| it.to_vec() == [true])))
    }

    /// Makes an input a constant, if an earlier segment has run and its elements are at hand.
    fn fix(&mut self, id: Id) -> Result<bool, Fault> {
        let at = self.net.inputs.iter().position(|&input| input == id && !self.request.is_first);
        let data = at.and_then(|at| Some((at, (self.request.known)(self.inputs[at].0)?)));
        let Some((at, Known::Data(view))) = data else { return Ok(false) };
        let tensor = AnyTensor::from_view(view)?;
        self.net.values[self.net.inputs.remove(at)].constant = Some(tensor.clone());
        self.fixed.push(Fixed { value: self.inputs.remove(at).0, tensor, was_constant: false });
        Ok(true)
    }
}

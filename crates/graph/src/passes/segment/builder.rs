//! Lowers the nodes of a segment to a net, and finds the values that pass in and out of it.

use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;

use super::ids::NetIds;
use super::repeats::{Folds, Operands};
use super::{Draft, Fixed, Known, LoweredNode, Request, Rest};
use crate::error::{Error, Fault, Result, ensure};
use crate::ir::{Graph, Id, Ids, Info, Net, NodeInputs, Shape, SourceNode, checked_len, lower};
use crate::options::Target;
use crate::passes::place::Permission;

/// What came of trying to lower a node.
enum Outcome {
    /// The node is in the net, or was folded to constants.
    Lowered,
    /// The node lies in a branch that is not taken.
    Skipped,
    /// The node waits for a later segment.
    Waits,
    /// The node's shape depends on all its data, so it runs on its own after this segment.
    Dynamic,
}

/// Builds a [`Draft`], one node of the graph at a time.
pub(super) struct NetBuilder<'a, 'r> {
    graph: &'a Graph,
    target: &'a Target,
    request: Request<'r>,
    segment: Draft,
    folds: Folds<'a>,
}

impl<'a, 'r> NetBuilder<'a, 'r> {
    pub(super) fn new(graph: &'a Graph, target: &'a Target, request: Request<'r>) -> Self {
        let segment = Draft {
            net: Net::with_capacity(request.rest.nodes.len()),
            nodes: Vec::with_capacity(request.rest.nodes.len()),
            ids: NetIds::new(graph),
            input_layouts: Vec::new(),
            output_layouts: Vec::new(),
            inputs: Vec::new(),
            permissions: Vec::new(),
            fixed: Vec::new(),
            delivered: Vec::new(),
            kept: Vec::new(),
            folded: Vec::new(),
            dynamic: Vec::new(),
            rest: Rest::default(),
            released: Vec::new(),
        };
        Self { graph, target, request, segment, folds: Folds::default() }
    }

    pub(super) fn build(mut self) -> Result<Draft> {
        let rest = self.request.rest;
        for &position in &rest.nodes {
            let outcome = self.lower_node(position);
            match outcome.map_err(|fault| self.graph.nodes[position].blame(fault))? {
                Outcome::Lowered | Outcome::Skipped => {}
                Outcome::Waits => self.segment.rest.nodes.push(position),
                Outcome::Dynamic => self.segment.dynamic.push(position),
            }
        }
        for &position in &rest.outputs {
            self.deliver_output(position)?;
        }
        self.hand_over_values()?;
        self.grant_permissions();
        Ok(self.segment)
    }

    fn lower_node(&mut self, position: usize) -> Result<Outcome, Fault> {
        let graph = self.graph;
        let node = &graph.nodes[position];

        // The outermost guard comes first: an inner condition exists only if its branch is taken.
        let guards: Vec<_> = graph.guards_of(node).collect();
        for guard in guards.iter().rev() {
            let Some(holds) = self.condition(guard.condition)? else {
                return Ok(Outcome::Waits);
            };
            if holds != guard.wanted {
                return Ok(Outcome::Skipped);
            }
        }

        if !node.inputs.iter().flatten().all(|&value| self.is_available(value)) {
            return Ok(Outcome::Waits);
        }
        let mut inputs = NodeInputs::new();
        for &input in &node.inputs {
            inputs.push(match input {
                Some(value) => self.import(value)?,
                None => None,
            });
        }

        let first_new_node = self.segment.net.nodes.len();
        match self.lower_unless_repeated(node, inputs) {
            Ok(results) => {
                for (&output, &id) in node.outputs.iter().zip(&results) {
                    self.segment.ids.insert(output, id);
                }
                let new_nodes = &self.segment.net.nodes[first_new_node..];
                let computes = new_nodes.iter().any(|node| node.alias().is_none());
                self.segment.nodes.push(LoweredNode { position, computes });
                Ok(Outcome::Lowered)
            }
            Err(Fault::NeedsValues(id)) if self.try_to_fix(id)? => self.lower_node(position),
            Err(Fault::NeedsValues(_)) => Ok(Outcome::Waits),
            Err(Fault::NeedsData) => Ok(Outcome::Dynamic),
            Err(fault) => Err(fault),
        }
    }

    /// Lowers a node, unless it repeats one that was folded, and returns its results.
    fn lower_unless_repeated(
        &mut self,
        node: &'a SourceNode,
        inputs: NodeInputs,
    ) -> Result<Ids, Fault> {
        let net = &mut self.segment.net;
        let Some(operands) = Operands::of(net, node, &inputs) else {
            return lower(net, self.target, node, inputs);
        };
        if let Some(results) = self.folds.find(&node.op, &operands) {
            return Ok(results);
        }
        let results = lower(net, self.target, node, inputs)?;
        self.folds.remember(net, &node.op, operands, &results);
        Ok(results)
    }

    /// The truth of a branch's condition, or `None` if it has yet to be computed.
    fn condition(&mut self, value: usize) -> Result<Option<bool>, Fault> {
        let Some(id) = self.import(value)? else { return Ok(None) };
        let info = &self.segment.net.values[id];
        ensure!(
            info.len() == 1,
            "its branch's condition has shape {:?}, but must be a scalar",
            &info.shape[..]
        );
        if info.constant.is_none() {
            self.try_to_fix(id)?;
        }

        let Some(tensor) = &self.segment.net.values[id].constant else { return Ok(None) };
        Ok(Some(tensor.typed::<bool>().is_ok_and(|flags| flags.to_vec() == [true])))
    }

    /// Whether a value is in the net, or can be imported into it.
    fn is_available(&self, value: usize) -> bool {
        self.segment.ids.get(value).is_some() || self.exists_before_segment(value)
    }

    fn exists_before_segment(&self, value: usize) -> bool {
        self.graph.constants[value].is_some() || (self.request.known)(value).is_some()
    }

    /// The id of a value in the net, or `None` if it has yet to be computed. A value from outside
    /// the segment is added to the net on first use, as a constant or as an input.
    fn import(&mut self, value: usize) -> Result<Option<Id>, Fault> {
        if let Some(id) = self.segment.ids.get(value) {
            return Ok(Some(id));
        }
        let id = if let Some(tensor) = &self.graph.constants[value] {
            self.segment.net.push_value(Info::of(tensor.clone()))
        } else {
            match (self.request.known)(value) {
                None => return Ok(None),
                Some(Known::Constant(tensor)) => self.add_fixed_constant(value, tensor),
                Some(Known::Layout(layout)) => self.add_input(value, layout)?,
                Some(Known::Data(view)) => self.add_input(value, view.layout())?,
            }
        };
        self.segment.ids.insert(value, id);
        Ok(Some(id))
    }

    /// Adds a constant that an earlier segment has folded.
    fn add_fixed_constant(&mut self, value: usize, tensor: &AnyTensor) -> Id {
        self.segment.fixed.push(Fixed { value, tensor: tensor.clone(), was_constant: true });
        self.segment.net.push_value(Info::of(tensor.clone()))
    }

    fn add_input(&mut self, value: usize, layout: &Layout) -> Result<Id, Fault> {
        checked_len(layout.shape())?;
        let element_type = self.graph.types[value];
        let info = Info { element_type, shape: Shape::from_slice(layout.shape()), constant: None };

        let segment = &mut self.segment;
        let id = segment.net.push_value(info);
        segment.net.inputs.push(id);
        segment.inputs.push(value);
        segment.input_layouts.push(layout.clone());
        Ok(id)
    }

    /// Turns an input of the net into a constant, and returns whether that was possible. It is
    /// possible if an earlier segment has run and the input's elements are at hand.
    fn try_to_fix(&mut self, id: Id) -> Result<bool, Fault> {
        if self.request.is_first {
            return Ok(false);
        }
        let segment = &mut self.segment;
        let Some(index) = segment.net.inputs.iter().position(|&input| input == id) else {
            return Ok(false);
        };
        let value = segment.inputs[index];
        let Some(Known::Data(view)) = (self.request.known)(value) else { return Ok(false) };
        let tensor = AnyTensor::from_view(view)?;

        segment.net.inputs.remove(index);
        segment.inputs.remove(index);
        segment.input_layouts.remove(index);
        segment.net.values[id].constant = Some(tensor.clone());
        segment.fixed.push(Fixed { value, tensor, was_constant: false });
        Ok(true)
    }

    /// Makes one of the graph's outputs an output of the net, or leaves it to a later segment.
    fn deliver_output(&mut self, position: usize) -> Result<()> {
        let (port, value) = &self.graph.outputs[position];
        let id = self.import(*value).map_err(|fault| fault.at(port.name(), "Output"))?;
        let Some(id) = id else {
            self.segment.rest.outputs.push(position);
            return Ok(());
        };

        let shape = self.segment.net.shape(id);
        let layout = match self.request.output_layouts {
            Some(layouts) => layouts[position].clone(),
            None => row_major(shape)?,
        };
        if layout.shape() != shape {
            return Err(Error::Output(format!(
                "output {:?} has shape {shape:?}, but was given room for {:?}",
                port.name(),
                layout.shape()
            )));
        }

        self.segment.net.outputs.push(id);
        self.segment.output_layouts.push(layout);
        self.segment.delivered.push(position);
        Ok(())
    }

    /// Keeps the results that dynamic nodes and later segments read, and releases the values from
    /// earlier segments that no later one reads.
    fn hand_over_values(&mut self) -> Result<()> {
        let graph = self.graph;
        let segment = &mut self.segment;

        let read_by_dynamic = values_read_by(graph, &segment.dynamic);
        let mut read_by_rest = values_read_by(graph, &segment.rest.nodes);
        read_by_rest.extend(segment.rest.outputs.iter().map(|&position| graph.outputs[position].1));
        read_by_rest.extend(&self.request.rest.wanted);
        read_by_rest.sort_unstable();

        segment.released.extend(&read_by_dynamic);
        segment.released.extend(&segment.inputs);
        segment.released.extend(segment.fixed.iter().map(|fixed| fixed.value));
        segment.released.retain(|value| read_by_rest.binary_search(value).is_err());
        segment.released.sort_unstable();

        let mut read_afterwards = read_by_dynamic;
        read_afterwards.extend(read_by_rest);
        read_afterwards.sort_unstable();
        read_afterwards.dedup();
        for value in read_afterwards {
            if !self.exists_before_segment(value)
                && let Some(id) = self.segment.ids.get(value)
            {
                self.keep(value, id)?;
            }
        }
        Ok(())
    }

    /// Says what the segment may do with each of its inputs. A piece of a split graph does not
    /// know what else reads them, so the run decides whether the piece overwrites a copy instead.
    fn grant_permissions(&mut self) {
        let segment = &mut self.segment;
        let read_by_dynamic = values_read_by(self.graph, &segment.dynamic);
        for &value in &segment.inputs {
            let is_dead_afterwards = || {
                segment.released.binary_search(&value).is_ok() && !read_by_dynamic.contains(&value)
            };
            segment.permissions.push(if !(self.request.is_carried)(value) {
                Permission::Read
            } else if is_dead_afterwards() {
                Permission::Overwrite
            } else {
                Permission::Append
            });
        }
    }

    /// Keeps one of the segment's results for later nodes, as a constant or as a further output.
    fn keep(&mut self, value: usize, id: Id) -> Result<()> {
        let segment = &mut self.segment;
        if let Some(tensor) = &segment.net.values[id].constant {
            segment.folded.push((value, tensor.clone()));
        } else {
            segment.output_layouts.push(row_major(segment.net.shape(id))?);
            segment.net.outputs.push(id);
            segment.kept.push(value);
        }
        Ok(())
    }
}

/// The inputs of the nodes at these positions, and the conditions of their guards.
fn values_read_by(graph: &Graph, positions: &[usize]) -> Vec<usize> {
    positions.iter().flat_map(|&position| graph.values_read_by(&graph.nodes[position])).collect()
}

fn row_major(shape: &[usize]) -> Result<Layout> {
    Layout::row_major(shape).map_err(|error| Error::Memory(error.to_string()))
}

//! Compiles a prepared graph for the shapes of its inputs.

mod budget;
mod fold;
mod site;
mod tail;

use bandwise_view::Layout;
use budget::Scheduler;
pub(crate) use fold::{Folding, evaluate};
pub(crate) use site::Site;
use smallvec::SmallVec;
pub(crate) use tail::{Source, Tail};

use crate::chain::Chainer;
use crate::error::{Error, Fault, Result};
use crate::graph::Graph;
use crate::net::{Id, Info, Net};
use crate::options::Target;
use crate::place::Schedule;
use crate::{operators, rewrite};

/// How to run a model on inputs of certain shapes and strides.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) schedule: Schedule,
    /// What runs after the schedule, and where each of the model's outputs comes from.
    pub(crate) tail: Tail,
}

/// Compiles for inputs in the given layouts. `outputs` holds the layouts of the caller's own
/// tensors, or is empty when the results go to new ones.
pub(crate) fn compile(
    graph: &Graph,
    target: &Target,
    inputs: &[Layout],
    outputs: &[Layout],
    workers: usize,
) -> Result<Plan> {
    let (mut net, tail) = lower(graph, target, inputs)?;
    rewrite::rewrite(&mut net);
    net.nodes.shrink_to_fit();
    net.values.shrink_to_fit();
    let outputs = output_layouts(graph, &net, &tail, outputs)?;
    let (options, outputs) = (&target.options, &outputs[..]);
    let chainer = Chainer::new(&net, options, workers);
    let schedule = Scheduler { chainer, options, workers, inputs, outputs }.schedule()?;
    crate::run::check_bounds(&schedule)?;
    Ok(Plan { schedule, tail })
}

/// Infers shapes and folds what follows from them. Nodes that wait for data go to the tail.
fn lower(graph: &Graph, target: &Target, inputs: &[Layout]) -> Result<(Net, Tail)> {
    let mut net = Net::default();
    let known = |constant: &Option<Box<_>>| Some(net.push_value(Info::of(*constant.clone()?)));
    let mut ids: Vec<Option<Id>> = graph.constants.iter().map(known).collect();
    for ((port, value), layout) in graph.inputs.iter().zip(inputs) {
        operators::checked_len(layout.shape()).map_err(|fault| fault.at(port.name(), "Input"))?;
        let (element_type, shape) = (port.element_type(), layout.shape().into());
        let id = net.push_value(Info { element_type, shape, constant: None });
        net.inputs.push(id);
        ids[*value] = Some(id);
    }
    let mut waiting = Vec::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        if node.inputs.iter().flatten().any(|&input| ids[input].is_none()) {
            waiting.push(position);
            continue;
        }
        let inputs: SmallVec<_> = node.inputs.iter().map(|input| ids[(*input)?]).collect();
        match site::lower(&mut net, target, Folding::WhereSmall, node, inputs) {
            Ok(results) => {
                node.outputs.iter().zip(results).for_each(|(&at, id)| ids[at] = Some(id))
            }
            Err(Fault::NeedsData) => waiting.push(position),
            Err(fault) => return Err(node.blame(fault)),
        }
    }
    let tail = Tail::new(graph, waiting, &ids, &mut net);
    net.prune();
    Ok((net, tail))
}

fn output_layouts(graph: &Graph, net: &Net, tail: &Tail, given: &[Layout]) -> Result<Vec<Layout>> {
    let row_major = |&value: &Id| {
        Layout::row_major(net.shape(value)).map_err(|error| Error::Memory(error.to_string()))
    };
    let mut layouts = net.outputs.iter().map(row_major).collect::<Result<Vec<_>>>()?;
    for (((port, _), source), given) in graph.outputs.iter().zip(&tail.outputs).zip(given) {
        if let Source::Schedule(position) = *source {
            crate::run::check_output_shape(port, layouts[position].shape(), given.shape())?;
            layouts[position] = given.clone();
        }
    }
    Ok(layouts)
}

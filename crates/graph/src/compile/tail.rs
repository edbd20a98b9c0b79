//! The nodes whose shapes depend on data, and all that follows from them. They are inferred,
//! allocated and computed one by one as the model runs.

use std::collections::HashMap;

use bandwise_tensor::AnyTensor;

use super::{Folding, evaluate};
use crate::error::{Fault, Result};
use crate::graph::Graph;
use crate::net::{Id, Net};
use crate::options::Target;

/// Where one of a model's outputs comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// The schedule's output at this position.
    Schedule(usize),
    /// This value of the graph, once the tail has run.
    Tail(usize),
}

#[derive(Debug)]
pub(crate) struct Tail {
    pub(crate) outputs: Vec<Source>,
    /// The values that the schedule hands over. They are its last outputs.
    pub(crate) handed_over: Vec<usize>,
    constants: HashMap<usize, AnyTensor>,
    /// Positions in the graph, each with the values that are not needed after it.
    nodes: Vec<(usize, Vec<usize>)>,
}

impl Tail {
    /// Gathers the waiting nodes, and sets the outputs of `net`. `ids` maps the graph's values to
    /// those of `net`.
    pub(super) fn new(
        graph: &Graph,
        waiting: Vec<usize>,
        ids: &[Option<Id>],
        net: &mut Net,
    ) -> Self {
        let mut source = |&(_, value): &(_, usize)| match ids[value] {
            Some(id) => {
                net.outputs.push(id);
                Source::Schedule(net.outputs.len() - 1)
            }
            None => Source::Tail(value),
        };
        let outputs: Vec<_> = graph.outputs.iter().map(&mut source).collect();

        let mut seen = vec![false; ids.len()];
        graph.outputs.iter().for_each(|&(_, value)| seen[value] = ids[value].is_none());
        let (mut handed_over, mut constants, mut nodes) = (Vec::new(), HashMap::new(), Vec::new());
        for position in waiting.into_iter().rev() {
            let inputs = graph.nodes[position].inputs.iter().flatten().copied();
            let last_read: Vec<_> =
                inputs.filter(|&value| !std::mem::replace(&mut seen[value], true)).collect();
            for (value, id) in last_read.iter().filter_map(|&value| Some((value, ids[value]?))) {
                if let Some(tensor) = net.values[id].constant.as_deref() {
                    constants.insert(value, tensor.clone());
                } else {
                    handed_over.push(value);
                    net.outputs.push(id);
                }
            }
            nodes.push((position, last_read));
        }
        nodes.reverse();
        Self { outputs, handed_over, constants, nodes }
    }

    /// Runs the nodes on what the schedule handed over, and returns the values that remain.
    /// `observe` is told each node's position and first result as it ends.
    pub(crate) fn run(
        &self,
        graph: &Graph,
        target: &Target,
        handed_over: Vec<AnyTensor>,
        observe: &mut dyn FnMut(usize, &AnyTensor),
    ) -> Result<HashMap<usize, AnyTensor>> {
        let mut values = self.constants.clone();
        values.extend(self.handed_over.iter().copied().zip(handed_over));
        for (position, last_read) in &self.nodes {
            let node = &graph.nodes[*position];
            let results = evaluate(target, Folding::Always, node, |value| values.get(&value))?;
            let results = results.ok_or_else(|| node.blame(Fault::NeedsData))?;
            observe(*position, &results[0]);
            last_read.iter().for_each(|value| drop(values.remove(value)));
            values.extend(node.outputs.iter().copied().zip(results));
        }
        Ok(values)
    }
}

//! Deals the nodes of a graph into rounds, which alternate between steady and varying.
//!
//! Rounds with even numbers are steady, and those with odd numbers vary. A first sweep finds the
//! earliest round that each node could join, which fixes how few rounds will do. A second sweep,
//! from the last node, puts each as late as its readers allow. A layer's arithmetic on shapes thus
//! lands in that layer's round, and the rounds of all layers come out alike.

use super::sketch::Sketch;
use crate::ir::Graph;
use crate::passes::segment::Draft;

/// With the nodes that they repeat, the rounds may have this many times the graph's nodes.
const MAX_GROWTH: usize = 3;

/// Some nodes that run together. Their values are numbered as in the graph.
pub(super) struct Round {
    /// Whether some of the nodes meet a value that varies.
    pub(super) varies: bool,
    /// The positions of the nodes in the graph, in order.
    pub(super) nodes: Vec<usize>,
    /// The values that the nodes read from outside the round, but for the graph's constants.
    pub(super) reads: Vec<usize>,
    /// The values that other rounds may read from this one.
    pub(super) results: Vec<usize>,
}

/// Which rounds a node may join.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The node is a view, or is fused into its readers. Each round that reads it repeats it.
    Repeated,
    /// The node folds to constants that do not vary, or is a steady view that is an output, so any
    /// round will do. In the round that computes its source, such a view needs no copy.
    Constant,
    Steady,
    Varying,
}

impl Role {
    fn may_join(self, round: usize) -> bool {
        match self {
            Self::Repeated | Self::Constant => true,
            Self::Steady => !is_varying(round),
            Self::Varying => is_varying(round),
        }
    }
}

fn is_varying(round: usize) -> bool {
    !round.is_multiple_of(2)
}

/// One of the nodes that were lowered.
struct Member {
    /// The node's position in the graph.
    position: usize,
    role: Role,
    /// Whether the node, or a repeated node that it reads, meets a value that varies.
    varies: bool,
    gives_output: bool,
    /// The node's round, or `None` if nothing needs the node.
    round: Option<usize>,
}

/// The rounds of a rewritten draft, without the empty ones. `varies` and `is_output` have an entry
/// for each of the graph's values. Gives `None` if too many nodes would be repeated.
pub(super) fn deal(
    graph: &Graph,
    draft: &Draft,
    sketch: &Sketch,
    varies: &[bool],
    is_output: &[bool],
) -> Option<Vec<Round>> {
    let mut dealer = Dealer {
        graph,
        members: Vec::with_capacity(draft.nodes.len()),
        producers: vec![None; graph.types.len()],
    };
    let net_producers = draft.net.producers(&draft.net.nodes);
    for lowered in &draft.nodes {
        let outputs = &graph.nodes[lowered.position].outputs;
        let survives = outputs.iter().any(|&value| net_producers[draft.id_of(value)].is_some());
        let facts = NodeFacts {
            position: lowered.position,
            is_folded: outputs.iter().all(|&value| sketch.is_constant(value)),
            is_computed: lowered.computes && survives,
            gives_output: outputs.iter().any(|&value| is_output[value]),
        };
        dealer.add_early(&facts, varies);
    }
    dealer.move_late();
    dealer.gather_rounds()
}

/// What became of a node when it was lowered and rewritten.
struct NodeFacts {
    position: usize,
    is_folded: bool,
    /// Whether the node does more than make views, and its result is still a value of the net.
    is_computed: bool,
    gives_output: bool,
}

struct Dealer<'a> {
    graph: &'a Graph,
    members: Vec<Member>,
    /// For each of the graph's values, the index of the member that writes it.
    producers: Vec<Option<usize>>,
}

impl Dealer<'_> {
    /// Adds the next node, in the earliest round that it could join.
    fn add_early(&mut self, facts: &NodeFacts, value_varies: &[bool]) {
        let node = &self.graph.nodes[facts.position];
        let mut varies = node.outputs.iter().any(|&value| value_varies[value]);
        let mut round = 0;
        for value in self.graph.values_read_by(node) {
            varies |= value_varies[value];
            if let Some(producer) = self.producers[value] {
                let producer = &self.members[producer];
                varies |= producer.role == Role::Repeated && producer.varies;
                round = round.max(producer.round.expect("every member has an earliest round"));
            }
        }

        let role = if !(facts.is_folded || facts.is_computed || facts.gives_output) {
            Role::Repeated
        } else if varies {
            Role::Varying
        } else if facts.is_folded || !facts.is_computed {
            Role::Constant
        } else {
            Role::Steady
        };
        if !role.may_join(round) {
            round += 1;
        }

        for &value in &node.outputs {
            self.producers[value] = Some(self.members.len());
        }
        let NodeFacts { position, gives_output, .. } = *facts;
        self.members.push(Member { position, role, varies, gives_output, round: Some(round) });
    }

    /// Moves each node to the latest round that its readers allow. A node that only gives an output
    /// stays where it is.
    fn move_late(&mut self) {
        let mut first_readers: Vec<Option<usize>> = vec![None; self.members.len()];
        for (index, member) in self.members.iter_mut().enumerate().rev() {
            member.round = match first_readers[index] {
                Some(round) if member.role.may_join(round) => Some(round),
                Some(round) => Some(round - 1),
                None if member.gives_output => member.round,
                None => None,
            };
            let Some(round) = member.round else { continue };

            for value in self.graph.values_read_by(&self.graph.nodes[member.position]) {
                if let Some(producer) = self.producers[value] {
                    let first_reader = first_readers[producer].get_or_insert(round);
                    *first_reader = round.min(*first_reader);
                }
            }
        }
    }

    fn gather_rounds(&self) -> Option<Vec<Round>> {
        let round_count = self.members.iter().filter_map(|member| member.round).max()? + 1;
        let mut members_by_round = vec![Vec::new(); round_count];
        for (index, member) in self.members.iter().enumerate() {
            if let Some(round) = member.round
                && member.role != Role::Repeated
            {
                members_by_round[round].push(index);
            }
        }

        let mut rounds = Vec::new();
        let mut spare_nodes = MAX_GROWTH * self.members.len();
        let mut last_joined = vec![None; self.members.len()];
        for (number, members) in members_by_round.into_iter().enumerate() {
            if !members.is_empty() {
                let round = self.gather_round(number, members, &mut last_joined);
                spare_nodes = spare_nodes.checked_sub(round.nodes.len())?;
                rounds.push(round);
            }
        }
        Some(rounds)
    }

    /// Makes a round of some members, and of the repeated nodes that they need. `last_joined` holds
    /// the number of the last round that each member has joined.
    fn gather_round(
        &self,
        number: usize,
        mut pending: Vec<usize>,
        last_joined: &mut [Option<usize>],
    ) -> Round {
        let mut results = Vec::new();
        for &index in &pending {
            last_joined[index] = Some(number);
            results.extend(&self.graph.nodes[self.members[index].position].outputs);
        }

        let mut nodes = Vec::new();
        let mut reads = Vec::new();
        while let Some(index) = pending.pop() {
            let position = self.members[index].position;
            nodes.push(position);
            for value in self.graph.values_read_by(&self.graph.nodes[position]) {
                match self.producers[value] {
                    Some(producer) if last_joined[producer] == Some(number) => {}
                    Some(producer) if self.members[producer].role == Role::Repeated => {
                        last_joined[producer] = Some(number);
                        pending.push(producer);
                    }
                    None if self.graph.constants[value].is_some() => {}
                    _ => reads.push(value),
                }
            }
        }
        nodes.sort_unstable();
        Round { varies: is_varying(number), nodes, reads, results }
    }
}

//! What a chain computes, apart from how it is scheduled.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::operation::Operation;
use super::survey::{Member, Survey, is_stretched};
use crate::net::{Id, Ids};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// An image among the chain's inputs.
    Input(usize),
    /// An input that broadcasts to the shape of the stage that reads it.
    Stretched(usize),
    /// The ring of an earlier stage.
    Stage(usize),
}

/// Channels of some sources, one after another.
pub(super) type Operand = SmallVec<[(Source, Range<usize>); 1]>;

/// An operation that writes one image, either to an output of the chain or to a ring of its own.
#[derive(Debug)]
pub(super) struct Stage {
    /// The node that it computes, or copies for.
    pub(super) position: usize,
    pub(super) operation: Arc<Operation>,
    pub(super) operands: SmallVec<[Operand; 2]>,
    pub(super) channels: usize,
    pub(super) size: [usize; 2],
    pub(super) output: Option<usize>,
}

impl Stage {
    /// The earlier stages that it reads, each with the position of the operand.
    #[inline]
    pub(super) fn producers(&self) -> impl Iterator<Item = (usize, usize)> {
        self.operands.iter().enumerate().flat_map(|(operand, pieces)| {
            pieces.iter().filter_map(move |(source, _)| match *source {
                Source::Stage(stage) => Some((operand, stage)),
                _ => None,
            })
        })
    }
}

/// Stages in an order in which they could run whole.
#[derive(Debug)]
pub(super) struct Stages {
    pub(super) list: Vec<Stage>,
    pub(super) batch: usize,
    pub(super) inputs: Ids,
    pub(super) outputs: Ids,
}

impl Stages {
    /// The chain of some members of a run, of which there is at least one.
    pub(super) fn new(survey: &Survey, members: &[Member]) -> Self {
        let net = survey.net;
        let result = |member: &Member| net.nodes[member.position].outputs[0];
        let (list, batch) =
            (Vec::with_capacity(members.len() + 1), net.shape(result(&members[0]))[0]);
        let mut stages = Self { list, batch, inputs: Ids::new(), outputs: Ids::new() };
        let mut made: Vec<(Id, usize)> = Vec::with_capacity(members.len());
        for member in members {
            let (node, operation) = (&net.nodes[member.position], &member.operation);
            let shape = net.shape(result(member));
            let mut operands = SmallVec::new();
            for (index, &value) in node.inputs.iter().enumerate() {
                if is_stretched(operation, net.shape(value), shape) {
                    operands.push(smallvec![(Source::Stretched(stages.input(value)), 0..shape[1])]);
                    continue;
                }
                let mut source = |value| match made.iter().rfind(|(own, _)| *own == value) {
                    Some(&(_, stage)) => Source::Stage(stage),
                    None => Source::Input(stages.input(value)),
                };
                let pieces = survey.pieces(value).into_iter();
                let mut operand: Operand =
                    pieces.map(|(value, part)| (source(value), part)).collect();
                if operand.len() > 1 && !operation.takes_pieces(index) {
                    let gathered = stages.copy(member.position, operand, net.shape(value));
                    operand = smallvec![(Source::Stage(gathered), 0..net.shape(value)[1])];
                }
                operands.push(operand);
            }
            let stage = stages.push(member.position, operation.clone(), operands, shape);
            made.push((result(member), stage));
        }
        let mut is_read = vec![false; stages.list.len()];
        stages.list.iter().flat_map(Stage::producers).for_each(|(_, stage)| is_read[stage] = true);
        let last = members[members.len() - 1].position;
        for (value, mut stage) in
            made.into_iter().filter(|&(value, _)| survey.outlives(value, last))
        {
            // Tiles compute each other's halos, so only a copy can keep to a tile's own share.
            if is_read[stage] {
                let whole = smallvec![(Source::Stage(stage), 0..stages.list[stage].channels)];
                stage = stages.copy(stages.list[stage].position, whole, net.shape(value));
            }
            stages.list[stage].output = Some(stages.outputs.len());
            stages.outputs.push(value);
        }
        stages
    }

    fn input(&mut self, value: Id) -> usize {
        self.inputs.iter().position(|&input| input == value).unwrap_or_else(|| {
            self.inputs.push(value);
            self.inputs.len() - 1
        })
    }

    fn copy(&mut self, position: usize, from: Operand, shape: &[usize]) -> usize {
        self.push(position, Arc::new(Operation::Copy), smallvec![from], shape)
    }

    fn push(
        &mut self,
        position: usize,
        operation: Arc<Operation>,
        operands: SmallVec<[Operand; 2]>,
        shape: &[usize],
    ) -> usize {
        let (channels, size) = (shape[1], [shape[2], shape[3]]);
        self.list.push(Stage { position, operation, operands, channels, size, output: None });
        self.list.len() - 1
    }

    /// The stages that write the chain's outputs.
    pub(super) fn sinks(&self) -> impl Iterator<Item = (usize, &Stage)> + Clone {
        self.list.iter().enumerate().filter(|(_, stage)| stage.output.is_some())
    }

    /// The longest extent of any stage along an axis.
    pub(super) fn extent(&self, axis: usize) -> usize {
        self.list.iter().map(|stage| stage.size[axis]).max().unwrap_or(1)
    }
}

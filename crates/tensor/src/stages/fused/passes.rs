//! Groups the terms of a part into passes over a block, each of which is one call of a kernel.
//!
//! Cheap terms of `f32` that each feed only the next become one [pipeline](bandwise_ops::pipeline),
//! which keeps the values between them in registers. Any other term is a pass of its own.

use bandwise_band::Error;
use bandwise_ops::{Binary, MAX_PIPELINE_INPUTS, PipelineStep, Unary, pipeline};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut, View};
use smallvec::SmallVec;

use super::{Term, Value};
use crate::stages::elementwise::Function;

/// Some consecutive terms that one kernel computes.
#[derive(Clone, Debug)]
pub(super) struct BlockPass {
    kernel: PassKernel,
    /// The kernel's operands. Here a [`Value::Term`] holds the position of an earlier pass.
    pub(super) operands: Operands,
    /// The type of the last term's result.
    pub(super) result: ElementType,
}

type Operands = SmallVec<[Value; MAX_PIPELINE_INPUTS]>;

#[derive(Clone, Debug)]
enum PassKernel {
    Function(Function),
    Pipeline(Vec<PipelineStep>),
}

/// The passes that compute these terms, in order.
pub(super) fn group_into_passes(terms: &[Term]) -> Vec<BlockPass> {
    let mut passes: Vec<BlockPass> = Vec::new();
    let mut pass_of_term: Vec<usize> = Vec::with_capacity(terms.len());
    for (position, term) in terms.iter().enumerate() {
        let mut term = term.clone();
        for operand in &mut term.operands {
            if let Value::Term(earlier) = operand {
                *earlier = pass_of_term[*earlier];
            }
        }

        if is_sole_reader_of_previous(terms, position)
            && let Some(last) = passes.len().checked_sub(1)
            && let Some(extended) = passes[last].extended_by(&term, Value::Term(last))
        {
            passes[last] = extended;
        } else {
            passes.push(BlockPass::new(&term));
        }
        pass_of_term.push(passes.len() - 1);
    }
    passes
}

/// Whether the result of the term before `position` is read just once, by the term at `position`.
fn is_sole_reader_of_previous(terms: &[Term], position: usize) -> bool {
    let Some(previous) = position.checked_sub(1).map(Value::Term) else { return false };
    let later_operands = terms[position..].iter().flat_map(|term| &term.operands);
    let reads = later_operands.filter(|&&operand| operand == previous).count();
    reads == 1 && terms[position].operands.contains(&previous)
}

impl BlockPass {
    /// The pass of one term. It is a pipeline if it can be, so that later terms may extend it.
    fn new(term: &Term) -> Self {
        let as_pipeline = term.operands.first().and_then(|&first| {
            let empty = Self {
                kernel: PassKernel::Pipeline(Vec::new()),
                operands: Operands::from_slice(&[first]),
                result: term.result,
            };
            empty.extended_by(term, first)
        });
        as_pipeline.unwrap_or_else(|| Self {
            kernel: PassKernel::Function(term.function),
            operands: Operands::from_slice(&term.operands),
            result: term.result,
        })
    }

    /// This pass followed by `term`, whose operand `running` is the pass's result. It is `None`
    /// unless the two make one pipeline.
    fn extended_by(&self, term: &Term, running: Value) -> Option<Self> {
        let PassKernel::Pipeline(steps) = &self.kernel else { return None };
        let mut operands = self.operands.clone();
        let step = pipeline_step(term, running, &mut operands)?;
        if operands.len() > MAX_PIPELINE_INPUTS {
            return None;
        }
        let kernel = PassKernel::Pipeline([steps, &[step][..]].concat());
        Some(Self { kernel, operands, result: term.result })
    }

    /// Computes the pass over one block, given a view of each of its operands.
    pub(super) fn compute<'a>(
        &self,
        isa: Isa,
        mut operands: impl Iterator<Item = DynView<'a>>,
        result: DynViewMut<'_>,
    ) -> Result<(), Error> {
        match &self.kernel {
            PassKernel::Function(function) => {
                function.apply(isa, std::array::from_fn(|_| operands.next()), result)
            }
            PassKernel::Pipeline(steps) => {
                let mut inputs: SmallVec<[View<'_, f32>; MAX_PIPELINE_INPUTS]> = SmallVec::new();
                for operand in operands {
                    inputs.push(operand.typed()?);
                }
                Ok(pipeline(isa, &inputs, steps, result.typed()?)?)
            }
        }
    }
}

/// The step that applies a term to its operand `running`, if a pipeline has one. The term's other
/// operands are added to the pipeline's `inputs`.
fn pipeline_step(term: &Term, running: Value, inputs: &mut Operands) -> Option<PipelineStep> {
    if term.result != ElementType::F32 {
        return None;
    }
    let is_commutative = matches!(term.function, Function::Combine(Binary::Add | Binary::Mul));
    let other_operands = match &term.operands[..] {
        [first, rest @ ..] if *first == running => rest,
        [first, second] if *second == running && is_commutative => std::slice::from_ref(first),
        _ => return None,
    };

    let mut add_input = |operand: Value| {
        inputs.push(operand);
        inputs.len() - 1
    };
    Some(match (term.function, other_operands) {
        (Function::Map(Unary::Activation(activation)), []) => PipelineStep::activation(activation)?,
        (Function::Combine(Binary::Add), &[addend]) => PipelineStep::Add(add_input(addend)),
        (Function::Combine(Binary::Sub), &[subtrahend]) => PipelineStep::Sub(add_input(subtrahend)),
        (Function::Combine(Binary::Mul), &[factor]) => PipelineStep::Mul(add_input(factor)),
        (Function::Combine(Binary::Div), &[divisor]) => PipelineStep::Div(add_input(divisor)),
        (Function::Combine(Binary::Prelu), &[slope]) => PipelineStep::Prelu(add_input(slope)),
        (Function::ScaleAndShift, &[scale, shift]) => {
            PipelineStep::ScaleAndShift { scale: add_input(scale), shift: add_input(shift) }
        }
        _ => return None,
    })
}

/// Gives each pass but the last a slot for its result.
///
/// A pass takes the first free slot. A slot is free if all the results that it has held have the
/// pass's type, and none of them is still to be read.
pub(super) fn assign_slots(passes: &[BlockPass]) -> Vec<usize> {
    let mut slots: Vec<usize> = Vec::new();
    for current in 0..passes.len() - 1 {
        let keeps_its_slot = |earlier: usize| {
            let is_still_read =
                passes[current..].iter().any(|pass| pass.operands.contains(&Value::Term(earlier)));
            is_still_read || passes[earlier].result != passes[current].result
        };
        let is_taken =
            |slot: usize| (0..current).any(|pass| slots[pass] == slot && keeps_its_slot(pass));
        let free_slot = (0..current).find(|&slot| !is_taken(slot));
        slots.push(free_slot.unwrap_or(current));
    }
    slots
}

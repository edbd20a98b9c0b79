//! Lowers an operator that a user added.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bandwise_band::{Call, Error, Load, Operands, Stage};

use super::Lowering;
use crate::error::{Fault, ensure};
use crate::ir::graph::op::{Custom, OperandLayout};
use crate::ir::net::{Ids, Order, Traits, checked_len};

/// Asks a custom operator for its outputs and its stage, checks the answers, and emits one step.
pub(crate) fn lower_custom(cx: &mut Lowering, custom: &Custom) -> Result<Ids, Fault> {
    let operator = custom.operator();
    let inputs = cx.all_inputs();
    let input_types: Vec<_> = inputs.iter().map(|&input| cx.type_of(input)).collect();
    let input_shapes: Vec<_> = inputs.iter().map(|&input| cx.net.shape(input)).collect();

    let output_types = operator.output_types(&input_types)?;
    ensure!(
        output_types.len() == cx.node.outputs.len(),
        "it now has {} outputs, but had {} when it was added to the graph",
        output_types.len(),
        cx.node.outputs.len()
    );
    let output_shape = operator.output_shape(&input_shapes)?;
    let output_len = checked_len(&output_shape)?;
    let stage = operator.stage(&input_types, &input_shapes)?;
    check_granularity(&*stage, output_shape.len())?;

    let order = match operator.operand_layout() {
        OperandLayout::RowMajor => Order::OnlyRowMajor,
        OperandLayout::LastAxisContiguous => Order::OnlyRows,
        OperandLayout::Any => Order::RowMajor,
    };
    let multiply_adds = stage.load(&output_shape).multiply_adds / output_len.max(1) as f64;
    let traits =
        Traits { multiply_adds: multiply_adds as f32, ..Traits::whole(operator.name(), order) };
    let operation = traits.of(ConsistentStage { stage, needs: Mutex::default() });
    cx.emit_typed(operation.into(), &inputs, &output_types, &output_shape)
}

/// Refuses a stage whose regions are to start at multiples of zero.
fn check_granularity(stage: &dyn Stage, rank: usize) -> Result<(), Fault> {
    for axis in 0..rank {
        ensure!(
            stage.granularity(axis) != Some(0),
            "its stage has a granularity of 0 on axis {axis}; use None for an axis that cannot be cut"
        );
    }
    Ok(())
}

/// A user's stage, wrapped so that [`Stage::needs`] always repeats its first answer to a query.
///
/// A program orders its tasks by those answers, and asks again to crop each task's inputs. A stage
/// that then asked for more could read memory that another task is writing. Safe code must not be
/// able to cause that race, so the answers are remembered.
struct ConsistentStage {
    stage: Arc<dyn Stage>,
    needs: Mutex<BTreeMap<NeedsQuery, Range<usize>>>,
}

/// The arguments of [`Stage::needs`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NeedsQuery {
    input: usize,
    axis: usize,
    outputs_start: usize,
    outputs_end: usize,
}

impl Stage for ConsistentStage {
    fn name(&self) -> &'static str {
        self.stage.name()
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let query =
            NeedsQuery { input, axis, outputs_start: outputs.start, outputs_end: outputs.end };
        let mut answers = self.needs.lock().unwrap_or_else(PoisonError::into_inner);
        answers.entry(query).or_insert_with(|| self.stage.needs(input, axis, outputs)).clone()
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        self.stage.granularity(axis)
    }

    fn load(&self, size: &[usize]) -> Load {
        self.stage.load(size)
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        self.stage.scratch_bytes(size, operands)
    }

    fn reads_pieces(&self) -> bool {
        self.stage.reads_pieces()
    }

    fn compute(&self, call: Call<'_>) -> Result<(), Error> {
        self.stage.compute(call)
    }
}

//! The custom operator that puts one of this crate's stages into a graph.

use std::fmt;
use std::sync::Arc;

use bandwise_band::{Error, Stage};
use bandwise_graph::op::{CustomOperator, OperandLayout};
use bandwise_storage::ElementType;

/// A stage as a node of a graph. Training builds its graphs for fixed shapes, so the stage and the
/// shape of its outputs are settled when the node is added.
pub(crate) struct StageOperator {
    pub(crate) stage: Arc<dyn Stage>,
    pub(crate) output_count: usize,
    pub(crate) output_shape: Vec<usize>,
}

impl CustomOperator for StageOperator {
    fn name(&self) -> &'static str {
        self.stage.name()
    }

    fn output_types(&self, input_types: &[ElementType]) -> Result<Vec<ElementType>, Error> {
        for (position, &input_type) in input_types.iter().enumerate() {
            // The masks of attention may be of `bool`.
            if !matches!(input_type, ElementType::F32 | ElementType::Bool) {
                return Err(Error::invalid(
                    self.name(),
                    format_args!("input {position} is of {input_type}, but training needs f32"),
                ));
            }
        }
        Ok(vec![ElementType::F32; self.output_count])
    }

    fn output_shape(&self, _input_shapes: &[&[usize]]) -> Result<Vec<usize>, Error> {
        Ok(self.output_shape.clone())
    }

    fn stage(
        &self,
        _input_types: &[ElementType],
        _input_shapes: &[&[usize]],
    ) -> Result<Arc<dyn Stage>, Error> {
        Ok(Arc::clone(&self.stage))
    }

    fn operand_layout(&self) -> OperandLayout {
        OperandLayout::LastAxisContiguous
    }
}

impl fmt::Debug for StageOperator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("StageOperator")
            .field("stage", &self.stage.name())
            .field("output_count", &self.output_count)
            .field("output_shape", &self.output_shape)
            .finish()
    }
}

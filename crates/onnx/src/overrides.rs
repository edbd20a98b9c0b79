//! Initializers that a file also lists as inputs.
//!
//! Such an initializer is the input's default, which a run may override. Few programs do, and a
//! constant can be folded and packed. So it is a constant here, unless the caller asks for the input.

use std::collections::HashSet;

use crate::error::{Result, invalid};
use crate::proto::{GraphProto, IR_VERSION_OF_CONSTANT_INITIALIZERS, ModelProto, ValueInfo};

/// The inputs whose initializers may be overridden.
pub(crate) fn overridable_inputs(model: &ModelProto) -> Vec<ValueInfo> {
    if model.ir_version < IR_VERSION_OF_CONSTANT_INITIALIZERS {
        return Vec::new();
    }
    let graph = &model.graph;
    let initializers: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
    graph.inputs.iter().filter(|input| initializers.contains(&input.name)).cloned().collect()
}

/// Drops the initializers with these names, so that their inputs remain.
pub(crate) fn drop_defaults(
    graph: &mut GraphProto,
    names: &[String],
    overridable: &[ValueInfo],
) -> Result<()> {
    for name in names {
        if !overridable.iter().any(|input| input.name == *name) {
            invalid!("the model has no overridable weight named {name:?}");
        }
    }
    graph.initializers.retain(|tensor| !names.contains(&tensor.name));
    Ok(())
}

/// Drops the inputs that still have initializers, since those are constants.
pub(crate) fn drop_initialized_inputs(graph: &mut GraphProto) {
    let initializers: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
    graph.inputs.retain(|input| !initializers.contains(&input.name));
}

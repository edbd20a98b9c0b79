//! Stages that the layers above bring along.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use bandwise_band::Stage;

/// A stage over `f32` operands whose last axes are contiguous. It may change in any release.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Custom {
    pub stage: Arc<dyn Stage>,
    /// How many outputs it has, and the shape of them all.
    pub outputs: usize,
    pub shape: Vec<usize>,
    /// Those of each output.
    pub multiply_adds: f32,
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.stage, &other.stage)
    }
}

// A stage keeps no state.
impl UnwindSafe for Custom {}
impl RefUnwindSafe for Custom {}

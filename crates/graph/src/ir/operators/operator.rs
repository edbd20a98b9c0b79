//! One row of the table of operators, and the Cargo features that leave rows out.
//!
//! A build may leave out the `audio`, `quantized` and `sampling` operators. Each of those features
//! has a constructor of rows here, which boxes the lowering function only inside an `if cfg!(..)`.
//! Without the feature that branch is dead, so the function and its kernels are not linked.

use super::signature::Signature;
use crate::error::{Fault, fail};
use crate::ir::{Id, Ids, Lowering};

/// All that the crate knows of one operator.
pub(crate) struct Operator<'a> {
    /// What errors and the default names of nodes call it.
    pub(crate) name: &'static str,
    pub(crate) signature: Signature,
    implementation: Implementation<'a>,
}

enum Implementation<'a> {
    Present(Box<LowerFn<'a>>),
    /// This build lacks the Cargo feature that the operator needs.
    LeftOut {
        feature: &'static str,
    },
}

/// A function that emits a node's steps, and returns its outputs.
type LowerFn<'a> = dyn Fn(&mut Lowering) -> Result<Ids, Fault> + 'a;

impl<'a> Operator<'a> {
    /// Refuses an operator that this build has left out.
    pub(super) fn check_is_present(&self) -> Result<(), Fault> {
        self.lower_fn()?;
        Ok(())
    }

    /// Emits the steps of the context's node, and returns its outputs.
    pub(crate) fn lower(&self, cx: &mut Lowering) -> Result<Ids, Fault> {
        let lower = self.lower_fn()?;
        lower(cx)
    }

    fn lower_fn(&self) -> Result<&LowerFn<'a>, Fault> {
        match &self.implementation {
            Implementation::Present(lower) => Ok(lower.as_ref()),
            Implementation::LeftOut { feature } => {
                fail!("this build of Bandwise lacks the Cargo feature `{feature}`")
            }
        }
    }
}

/// What a lowering function may return: its operator's one output, or a list of its outputs.
pub(super) trait NodeOutputs {
    fn into_ids(self) -> Ids;
}

impl NodeOutputs for Id {
    fn into_ids(self) -> Ids {
        Ids::from_elem(self, 1)
    }
}

impl NodeOutputs for Ids {
    fn into_ids(self) -> Ids {
        self
    }
}

/// An operator that every build has.
pub(super) fn row<'a, T: NodeOutputs>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Lowering) -> Result<T, Fault> + 'a,
) -> Operator<'a> {
    let implementation = Implementation::Present(Box::new(move |cx| Ok(lower(cx)?.into_ids())));
    Operator { name, signature, implementation }
}

/// An operator that needs the feature `audio`.
pub(super) fn audio_row<'a, T: NodeOutputs>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Lowering) -> Result<T, Fault> + 'a,
) -> Operator<'a> {
    if cfg!(feature = "audio") {
        row(name, signature, lower)
    } else {
        left_out(name, signature, "audio")
    }
}

/// An operator that needs the feature `quantized`.
pub(super) fn quantized_row<'a, T: NodeOutputs>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Lowering) -> Result<T, Fault> + 'a,
) -> Operator<'a> {
    if cfg!(feature = "quantized") {
        row(name, signature, lower)
    } else {
        left_out(name, signature, "quantized")
    }
}

/// An operator that needs the feature `sampling`.
pub(super) fn sampling_row<'a, T: NodeOutputs>(
    name: &'static str,
    signature: Signature,
    lower: impl Fn(&mut Lowering) -> Result<T, Fault> + 'a,
) -> Operator<'a> {
    if cfg!(feature = "sampling") {
        row(name, signature, lower)
    } else {
        left_out(name, signature, "sampling")
    }
}

fn left_out<'a>(name: &'static str, signature: Signature, feature: &'static str) -> Operator<'a> {
    Operator { name, signature, implementation: Implementation::LeftOut { feature } }
}

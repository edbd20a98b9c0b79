//! Lets a recipe name all of its node's inputs in one pattern, the optional ones too.

use bandwise_graph::Value;

use super::ImportContext;
use crate::error::Result;

impl ImportContext<'_> {
    /// The inputs of a node that requires the first `N`, and may have `M` more.
    pub(crate) fn required_and_optional_inputs<const N: usize, const M: usize>(
        &self,
    ) -> Result<([Value; N], [Option<Value>; M])> {
        let required = self.leading_inputs(M)?;
        let optional = std::array::from_fn(|index| self.input(N + index));
        Ok((required, optional))
    }
}

//! Keeps volumes in the form in which band chains take them.
//!
//! Their convolutions, pools and resizes work on `[volumes, channels, depth, area]`. What lies
//! between two of those is moved into that form too, so that no reshape ends the chain.

use bandwise_storage::ElementType;

use super::{Alias, Id, Ids, Kind, Lowered, Lowering, Operation, Shape};
use crate::error::Fault;

impl Lowering<'_> {
    /// A value with its last two axes merged.
    pub(crate) fn flattened(&mut self, value: Id) -> Lowered {
        if let Some(&flat) = self.net.volumes.get(&value) {
            return Ok(flat);
        }
        let (outer, plane) =
            self.net.shape(value).split_at(self.net.shape(value).len().saturating_sub(2));
        let shape: Shape = outer.iter().copied().chain([plane.iter().product()]).collect();
        self.reshape(value, &shape)
    }

    /// A value of four axes with its own shape again, which may be a volume's.
    pub(crate) fn unflattened(&mut self, flat: Id, shape: &[usize]) -> Lowered {
        let result = self.reshape(flat, shape)?;
        if shape.len() == 5 {
            self.net.volumes.insert(result, flat);
        }
        Ok(result)
    }

    /// Adds a node in the flat form, if it reads such a volume and treats all of a plane alike.
    pub(super) fn emit_flat(
        &mut self,
        kind: &Kind,
        inputs: &[Id],
        of: ElementType,
        shape: &[usize],
    ) -> Result<Option<Id>, Fault> {
        let &[batch, channels, depth, rows, columns] = shape else { return Ok(None) };
        let keeps_planes = match kind {
            Kind::Concat { axis } | Kind::Alias(Alias::Slice { axis, .. }) => *axis < 3,
            Kind::Step(Operation::Softmax(softmax)) => softmax.axis < 3,
            other => matches!(other, Kind::Step(Operation::Elementwise(_))),
        };
        let merges = |&input: &Id| {
            let own = self.net.shape(input);
            own.ends_with(&[rows, columns]) || own.iter().rev().take(2).all(|&size| size == 1)
        };
        if !keeps_planes
            || !inputs.iter().any(|it| self.net.volumes.contains_key(it))
            || !inputs.iter().all(merges)
        {
            return Ok(None);
        }
        let inputs =
            inputs.iter().map(|&input| self.flattened(input)).collect::<Result<Ids, _>>()?;
        let flat = self.emit_typed(
            kind.clone(),
            &inputs,
            &[of],
            &[batch, channels, depth, rows * columns],
        )?;
        self.unflattened(flat[0], shape).map(Some)
    }
}

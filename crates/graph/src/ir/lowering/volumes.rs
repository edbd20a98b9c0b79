//! Keeps volumes in the flat form in which band chains take them.
//!
//! A volume is `[batch, channels, depth, rows, columns]`. Its convolutions, pools and resizes work on
//! the flat form `[batch, channels, depth, rows * columns]`. A step that lies between two of those is
//! moved into the flat form too, so that no reshape ends the chain.

use bandwise_storage::ElementType;

use super::{Lowered, Lowering};
use crate::error::Fault;
use crate::ir::net::{Alias, Id, Ids, Kind, Operation, Shape};

const VOLUME_RANK: usize = 5;
/// The first of the two axes that the flat form merges.
const ROW_AXIS: usize = 3;

impl Lowering<'_> {
    /// A value with its last two axes merged.
    pub(crate) fn flattened(&mut self, value: Id) -> Lowered {
        if let Some(&flat) = self.net.volumes.get(&value) {
            return Ok(flat);
        }
        let shape = self.net.shape(value);
        let (outer, plane) = shape.split_at(shape.len().saturating_sub(2));
        let mut flat_shape = Shape::from_slice(outer);
        flat_shape.push(plane.iter().product());
        self.reshape(value, &flat_shape)
    }

    /// Gives a value of four axes its real shape. If that is a volume's, the net remembers the flat form.
    pub(crate) fn unflattened(&mut self, flat: Id, shape: &[usize]) -> Lowered {
        let result = self.reshape(flat, shape)?;
        if shape.len() == VOLUME_RANK {
            self.net.volumes.insert(result, flat);
        }
        Ok(result)
    }

    /// Adds a node in the flat form, if it reads a volume that has one and its result does not depend
    /// on the form. Otherwise it adds nothing, and returns `None`.
    pub(super) fn emit_flat(
        &mut self,
        kind: &Kind,
        inputs: &[Id],
        element_type: ElementType,
        shape: &[usize],
    ) -> Result<Option<Id>, Fault> {
        let &[batch, channels, depth, rows, columns] = shape else {
            return Ok(None);
        };
        let is_suitable = ignores_rows_and_columns(kind)
            && inputs.iter().any(|input| self.net.volumes.contains_key(input))
            && inputs.iter().all(|&input| fits_plane(self.net.shape(input), rows, columns));
        if !is_suitable {
            return Ok(None);
        }

        let mut flat_inputs = Ids::new();
        for &input in inputs {
            flat_inputs.push(self.flattened(input)?);
        }
        let flat_shape = [batch, channels, depth, rows * columns];
        let flat_outputs =
            self.emit_typed(kind.clone(), &flat_inputs, &[element_type], &flat_shape)?;
        Ok(Some(self.unflattened(flat_outputs[0], shape)?))
    }
}

/// Whether a node treats all positions in a plane alike.
fn ignores_rows_and_columns(kind: &Kind) -> bool {
    match kind {
        Kind::Concat { axis } | Kind::Alias(Alias::Slice { axis, .. }) => *axis < ROW_AXIS,
        Kind::Step(Operation::Softmax(softmax)) => softmax.axis < ROW_AXIS,
        Kind::Step(Operation::Elementwise(_)) => true,
        _ => false,
    }
}

/// Whether an operand has the whole plane, or is broadcast over all of it. Only then can its last
/// two axes be merged.
fn fits_plane(shape: &[usize], rows: usize, columns: usize) -> bool {
    let is_broadcast = shape.iter().rev().take(2).all(|&size| size == 1);
    shape.ends_with(&[rows, columns]) || is_broadcast
}

//! Keeps volumes and signals in the form in which band chains take them: as images of four axes.
//!
//! | Kind | Its shape | Its image form |
//! |---|---|---|
//! | Volume | `[batch, channels, depth, rows, columns]` | `[batch, channels, depth, rows * columns]` |
//! | Signal | `[batch, channels, length]` | `[batch, channels, 1, length]` |
//!
//! Their convolutions and pools work on the image form. A step that lies between two of those is
//! moved into that form too, so that no reshape ends the chain.

use bandwise_storage::ElementType;

use super::{Lowered, Lowering};
use crate::error::Fault;
use crate::ir::net::{Alias, Id, Ids, Kind, Operation, Shape};

const VOLUME_RANK: usize = 5;
const SIGNAL_RANK: usize = 3;
/// The fewest elements in a signal that is kept in its image form. A shorter one stays in the cache
/// without a chain, and is often a sequence of tokens, whose layers are matched in three axes.
const MIN_CHAINED_SIGNAL_LEN: usize = 1 << 18;

impl Lowering<'_> {
    /// The image form of a volume or a signal.
    pub(crate) fn image_form(&mut self, value: Id) -> Lowered {
        self.operand_as_image(value, self.net.shape(value).len())
    }

    /// Gives a value of four axes its real shape. If that is a volume's or a long signal's, the net
    /// remembers the image form.
    pub(crate) fn restore_form(&mut self, image: Id, shape: &[usize]) -> Lowered {
        let result = self.reshape(image, shape)?;
        let may_be_chained = match *shape {
            [_, channels, len] => channels.saturating_mul(len) >= MIN_CHAINED_SIGNAL_LEN,
            _ => shape.len() == VOLUME_RANK,
        };
        if may_be_chained {
            self.net.image_forms.insert(result, image);
        }
        Ok(result)
    }

    /// Adds a node in the image form, if it reads a value that has one and its result does not depend
    /// on the form. Otherwise it adds nothing, and returns `None`.
    pub(super) fn emit_as_image(
        &mut self,
        kind: &Kind,
        inputs: &[Id],
        element_type: ElementType,
        shape: &[usize],
    ) -> Result<Option<Id>, Fault> {
        let rank = shape.len();
        let has_image_form = |input: &Id| {
            self.net.shape(*input).len() == rank && self.net.image_forms.contains_key(input)
        };
        let is_suitable = matches!(rank, SIGNAL_RANK | VOLUME_RANK)
            && ignores_changed_axes(kind, rank)
            && inputs.iter().any(has_image_form)
            && inputs.iter().all(|&input| fits_image_form(self.net.shape(input), shape));
        if !is_suitable {
            return Ok(None);
        }

        let mut images = Ids::new();
        for &input in inputs {
            images.push(self.operand_as_image(input, rank)?);
        }
        let outputs =
            self.emit_typed(kind.clone(), &images, &[element_type], &image_shape(shape, rank))?;
        Ok(Some(self.restore_form(outputs[0], shape)?))
    }

    /// A value that broadcasts to a volume or a signal of this `rank`, in the shape that broadcasts
    /// to the image form.
    fn operand_as_image(&mut self, value: Id, rank: usize) -> Lowered {
        let shape = self.net.shape(value);
        match self.net.image_forms.get(&value) {
            Some(&image) if shape.len() == rank => Ok(image),
            _ => self.reshape(value, &image_shape(shape, rank)),
        }
    }
}

/// The image form of a shape that broadcasts to a volume or a signal of this `rank`.
fn image_shape(shape: &[usize], rank: usize) -> Shape {
    let mut image = Shape::from_slice(shape);
    if rank == VOLUME_RANK {
        let first_plane_axis = shape.len().saturating_sub(2);
        image.truncate(first_plane_axis);
        image.push(shape[first_plane_axis..].iter().product());
    } else if shape.len() > 1 {
        image.insert(shape.len() - 1, 1);
    }
    image
}

/// Whether a node treats alike all positions in a volume's plane, or along a signal.
fn ignores_changed_axes(kind: &Kind, rank: usize) -> bool {
    let first_changed_axis = if rank == VOLUME_RANK { rank - 2 } else { rank - 1 };
    match kind {
        Kind::Concat { axis } | Kind::Alias(Alias::Slice { axis, .. }) => {
            *axis < first_changed_axis
        }
        Kind::Step(Operation::Softmax(softmax)) => softmax.axis < first_changed_axis,
        Kind::Step(Operation::Elementwise(_)) => true,
        _ => false,
    }
}

/// Whether an operand has an image form that broadcasts to that of `result`. The last two axes of a
/// volume's operand can be merged only if it has the whole plane, or is broadcast over all of it.
fn fits_image_form(operand: &[usize], result: &[usize]) -> bool {
    let &[_, _, _, rows, columns] = result else { return true };
    let is_broadcast = operand.iter().rev().take(2).all(|&size| size == 1);
    operand.ends_with(&[rows, columns]) || is_broadcast
}

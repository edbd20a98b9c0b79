//! Listing the coordinates at which a mask is true.

use crate::checks::product;
use crate::error::{Result, refuse};

/// Writes the coordinates of the true elements of a mask of `shape`, in row-major order.
///
/// `coordinates` is a matrix with a row for each axis, and a column for each true element.
///
/// # Errors
/// If `mask` does not have that shape's number of elements, or `coordinates` not that matrix's.
pub fn nonzero(mask: &[bool], shape: &[usize], coordinates: &mut [i64]) -> Result<()> {
    if mask.len() != product(shape) {
        refuse!("nonzero", "a mask of {} elements does not have shape {shape:?}", mask.len());
    }
    let count = mask.iter().filter(|&&is_true| is_true).count();
    if coordinates.len() != count.saturating_mul(shape.len()) {
        refuse!(
            "nonzero",
            "{count} true elements have {} coordinates each, but the output holds {} in all",
            shape.len(),
            coordinates.len()
        );
    }

    let true_positions = (0..mask.len()).filter(|&position| mask[position]);
    for (column, position) in true_positions.enumerate() {
        let mut rest = position;
        for (axis, &len) in shape.iter().enumerate().rev() {
            coordinates[axis * count + column] = (rest % len) as i64;
            rest /= len;
        }
    }
    Ok(())
}

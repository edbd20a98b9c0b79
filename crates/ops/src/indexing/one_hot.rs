//! Writing class numbers as rows with a single one.

use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::error::{Result, refuse};
use crate::lines::Plane;

const OPERATION: &str = "one_hot";

/// Writes each class as a row with a one among zeros. `output` has the shape of `classes`, and then
/// an axis as long as there are classes to choose from.
///
/// # Errors
/// If the shapes do not fit, or a class is negative or too large.
pub fn one_hot<T: Element + TryInto<usize>>(
    classes: View<'_, T>,
    mut output: ViewMut<'_, i64>,
) -> Result<()> {
    let Some(&[class_count]) = output.shape().strip_prefix(classes.shape()) else {
        refuse!(
            OPERATION,
            "output {:?} must be classes {:?} and one more axis",
            output.shape(),
            classes.shape()
        );
    };

    output.fill(0);
    let output = Plane::of_output(&mut output, classes.rank());
    for (row, &class) in classes.iter().enumerate() {
        match class.try_into() {
            Ok(column) if column < class_count => output.row(row).element(column).set(1),
            _ => refuse!(OPERATION, "class {class} is not one of {class_count}"),
        }
    }
    Ok(())
}

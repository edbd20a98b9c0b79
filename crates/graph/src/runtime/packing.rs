//! Turns the caller's values into the tensors that a graph takes, and its results back into values.
//!
//! A sequence or an optional value becomes the two tensors of a [`Container`](crate::Container).

use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, AnyView, Executor, Tensor};
use bandwise_view::DynViewMut;

use super::execution::Argument;
use super::ports::{Side, check_input_shape};
use super::values::{InputValue, OutputValue};
use crate::error::{Error, Fault, Result, fail};
use crate::ir::operators::sequence::{Entry, table_of};
use crate::ir::{Port, Shape};

/// Matches named values to inputs. Returns an argument for each input, and then one for the table of
/// each container.
pub(super) fn arguments<'a>(
    ports: &[Port],
    named: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
) -> Result<Vec<Argument<'a>>> {
    let named = named.into_iter().map(|(name, value)| (name, value.into()));
    let default = |port: &Port| port.is_optional().then_some(InputValue::Absent);
    pack_all(ports, Side::Input.arrange_or(ports, named, default)?)
}

fn pack_all<'a>(ports: &[Port], values: Vec<InputValue<'a>>) -> Result<Vec<Argument<'a>>> {
    let mut arguments = Vec::with_capacity(values.len());
    let mut tables = Vec::new();
    for (port, value) in ports.iter().zip(values) {
        match value {
            InputValue::Tensor(view) if !port.is_container() => {
                arguments.push(Argument::Borrowed(view));
            }
            value => {
                let [elements, table] = pack(port, value)?;
                arguments.push(Argument::Owned(elements));
                tables.push(Argument::Owned(table));
            }
        }
    }
    arguments.extend(tables);
    Ok(arguments)
}

/// The elements and the table for an input that is a container.
fn pack(port: &Port, value: InputValue<'_>) -> Result<[AnyTensor; 2]> {
    let is_present = !matches!(value, InputValue::Absent);
    let tensors = checked_tensors(port, value)?;
    let out_of_memory = |error| Error::Memory(format!("input {:?}: {error}", port.name()));
    let elements = join(port.element_type(), &tensors).map_err(out_of_memory)?;

    let mut shapes: Vec<Shape> = tensors.iter().map(|tensor| tensor.shape().into()).collect();
    if port.is_sequence() && port.is_optional() && is_present {
        // This last tensor tells a sequence without tensors from an absent one.
        shapes.push(Shape::from_slice(&[0]));
    }
    let (cells, table_shape) = table_of(&shapes);
    let table = Tensor::from_vec(cells, &table_shape).map_err(out_of_memory)?;
    Ok([elements, table.into()])
}

/// The tensors of a value, which must suit its input.
fn checked_tensors<'a>(port: &Port, value: InputValue<'a>) -> Result<Vec<AnyView<'a>>> {
    let mismatch = |found| {
        Side::Input.error(port.name(), &format!("is {found}, but the model expects {port}"))
    };
    let tensors = match value {
        InputValue::Tensor(_) if port.is_sequence() => return Err(mismatch("a tensor")),
        InputValue::Sequence(_) if !port.is_sequence() => return Err(mismatch("a sequence")),
        InputValue::Absent if !port.is_optional() => return Err(mismatch("absent")),
        InputValue::Tensor(tensor) => {
            check_input_shape(port, tensor.shape())?;
            vec![tensor]
        }
        InputValue::Sequence(tensors) => tensors,
        InputValue::Absent => Vec::new(),
    };
    for tensor in &tensors {
        Side::Input.check_type(port, tensor.element_type())?;
    }
    Ok(tensors)
}

/// The elements of all the tensors, as one vector.
fn join(
    element_type: ElementType,
    tensors: &[AnyView<'_>],
) -> Result<AnyTensor, bandwise_tensor::Error> {
    // A sum that saturates is refused when it is allocated.
    let count = tensors.iter().fold(0usize, |sum, view| sum.saturating_add(view.layout().len()));
    let mut elements = AnyTensor::zeros(element_type, &[count])?;
    let mut start = 0;
    for tensor in tensors {
        let end = start + tensor.layout().len();
        let part = DynViewMut::from(elements.view_mut()).narrow(0, start..end)?;
        // A cast to the same type is a copy.
        Executor::new().cast(tensor.clone(), part.reshape(tensor.shape())?)?;
        start = end;
    }
    Ok(elements)
}

/// The value of an output that is a container. Its tensors share the storage of `elements`, which
/// must be row-major.
pub(super) fn unpack(port: &Port, elements: &AnyTensor, table: &AnyTensor) -> Result<OutputValue> {
    let mut tensors = split(elements, table).map_err(|fault| fault.at(port.name(), "Sequence"))?;
    if !port.is_optional() {
        return Ok(OutputValue::Sequence(tensors));
    }
    // The last tensor is an optional tensor itself, or marks an optional sequence as present.
    Ok(match tensors.pop() {
        None => OutputValue::Absent,
        Some(_) if port.is_sequence() => OutputValue::Sequence(tensors),
        Some(tensor) => OutputValue::Tensor(tensor),
    })
}

fn split(elements: &AnyTensor, table: &AnyTensor) -> Result<Vec<AnyTensor>, Fault> {
    let (&[count], Some(&rows)) = (elements.shape(), table.shape().first()) else {
        fail!("its elements are {:?}, and its table is {:?}", elements.shape(), table.shape());
    };
    let mut tensors = Vec::new();
    for position in 0..rows {
        let entry = Entry::read(table.typed()?, position, count)?;
        let layout = elements.layout().clone().narrow(0, entry.elements)?.reshape(&entry.shape)?;
        tensors.push(elements.with_layout(layout)?);
    }
    Ok(tensors)
}

//! What a run takes and gives for one port: a tensor, a sequence of tensors, or nothing.

use bandwise_tensor::{AnyTensor, AnyView};

/// What a run is given for one input. Anything that converts to a view converts to this.
///
/// ```no_run
/// use bandwise_graph::{InputValue, Model};
/// use bandwise_tensor::Tensor;
///
/// # fn run(model: &Model, images: &[Tensor], threshold: &Tensor) -> Result<(), bandwise_graph::Error> {
/// let outputs = model.run([
///     ("images", InputValue::sequence(images)),
///     ("threshold", InputValue::from(threshold)),
///     ("mask", InputValue::Absent),
/// ])?;
/// for boxes in outputs.sequence("boxes")? {
///     println!("{boxes}");
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum InputValue<'a> {
    /// A tensor. It is read in place, unless its input is optional.
    Tensor(AnyView<'a>),
    /// A sequence of tensors, which may differ in shape. They are copied.
    Sequence(Vec<AnyView<'a>>),
    /// No value, for an optional input. A run may also leave such an input out.
    Absent,
}

impl<'a> InputValue<'a> {
    /// A sequence of tensors.
    pub fn sequence(tensors: impl IntoIterator<Item = impl Into<AnyView<'a>>>) -> Self {
        Self::Sequence(tensors.into_iter().map(Into::into).collect())
    }
}

impl<'a, T: Into<AnyView<'a>>> From<T> for InputValue<'a> {
    fn from(tensor: T) -> Self {
        Self::Tensor(tensor.into())
    }
}

/// What a run gives for one output. Every tensor is row-major.
#[derive(Clone, Debug, PartialEq)]
pub enum OutputValue {
    /// A tensor.
    Tensor(AnyTensor),
    /// A sequence of tensors, which may differ in shape.
    Sequence(Vec<AnyTensor>),
    /// No value, from an optional output.
    Absent,
}

impl OutputValue {
    /// The tensor, if the value is one.
    pub fn as_tensor(&self) -> Option<&AnyTensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Sequence(_) | Self::Absent => None,
        }
    }

    /// Borrows the value, as the input of another run.
    pub fn view(&self) -> InputValue<'_> {
        match self {
            Self::Tensor(tensor) => InputValue::Tensor(tensor.view()),
            Self::Sequence(tensors) => InputValue::sequence(tensors),
            Self::Absent => InputValue::Absent,
        }
    }
}

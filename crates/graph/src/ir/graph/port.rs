//! The names, types and shapes of a model's inputs and outputs.

use std::fmt;

use bandwise_storage::ElementType;

/// The declared size of one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Any size, with a name such as `batch` for people to read.
    Named(String),
    /// Any size.
    Any,
}

impl Dim {
    fn accepts(&self, size: usize) -> bool {
        match self {
            Self::Fixed(fixed) => *fixed == size,
            Self::Named(_) | Self::Any => true,
        }
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(formatter),
            Self::Named(name) => name.fmt(formatter),
            Self::Any => "?".fmt(formatter),
        }
    }
}

/// One input or output of a model: a tensor or a sequence of tensors, which may be optional. It
/// displays as `image: f32 [batch, 3, 224, 224]`, or `boxes: optional sequence of f32 [?, 4]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    element_type: ElementType,
    shape: Option<Vec<Dim>>,
    is_sequence: bool,
    is_optional: bool,
}

impl Port {
    /// A port for a tensor of any rank and shape.
    pub fn new(name: impl Into<String>, element_type: ElementType) -> Self {
        Self {
            name: name.into(),
            element_type,
            shape: None,
            is_sequence: false,
            is_optional: false,
        }
    }

    /// Declares the shape.
    #[must_use]
    pub fn with_shape(mut self, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        self.shape = Some(shape.into_iter().map(Into::into).collect());
        self
    }

    /// Says whether the port holds a sequence of tensors. The shape then describes each of them, and
    /// is not enforced.
    #[must_use]
    pub fn sequence(self, is_sequence: bool) -> Self {
        Self { is_sequence, ..self }
    }

    /// Says whether the port's value may be absent.
    #[must_use]
    pub fn optional(self, is_optional: bool) -> Self {
        Self { is_optional, ..self }
    }

    /// The name by which a run's tensors are matched to the port.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the port's elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    pub(crate) fn set_element_type(&mut self, element_type: ElementType) {
        self.element_type = element_type;
    }

    /// The declared shape, or `None` if not even the rank was declared.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// Whether the port holds a sequence of tensors.
    pub fn is_sequence(&self) -> bool {
        self.is_sequence
    }

    /// Whether the port's value may be absent.
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// Whether the port is a sequence or is optional. Any other port always holds one tensor.
    pub fn is_container(&self) -> bool {
        self.is_sequence || self.is_optional
    }

    /// Whether a tensor of this shape fits the declared one.
    pub(crate) fn accepts(&self, shape: &[usize]) -> bool {
        let Some(dims) = self.shape() else {
            return true;
        };
        dims.len() == shape.len() && dims.iter().zip(shape).all(|(dim, &size)| dim.accepts(size))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let optional = if self.is_optional { "optional " } else { "" };
        let sequence = if self.is_sequence { "sequence of " } else { "" };
        write!(formatter, "{}: {optional}{sequence}{}", self.name, self.element_type)?;
        if let Some(dims) = self.shape() {
            let dims: Vec<_> = dims.iter().map(Dim::to_string).collect();
            write!(formatter, " [{}]", dims.join(", "))?;
        }
        Ok(())
    }
}

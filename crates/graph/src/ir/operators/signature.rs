//! The numbers and element types of an operator's inputs and outputs.

use bandwise_storage::ElementType;

use crate::error::{Fault, ensure, fail};

/// What one input may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    /// In the operator's [`Domain`], and of one type with the other inputs of this kind.
    Data,
    Integer,
    Number,
    Byte,
    Bool,
    Any,
}

/// The element types that an operator works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Domain {
    /// All of them: it only moves elements.
    Any,
    /// Numbers, and `bool` as well.
    Comparable,
    Number,
    Integer,
    Byte,
    /// `f32` and `f64`, and the half types by way of `f32`.
    Float,
    /// `f32`, and the half types by way of it.
    Single,
    Bool,
}

/// The type of one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    /// That of the [`Input::Data`] inputs.
    Data,
    Fixed(ElementType),
}

#[derive(Clone, Debug)]
pub(crate) struct Signature {
    pub(crate) domain: Domain,
    required: &'static [Input],
    optional: &'static [Input],
    /// What any number of further inputs may be.
    variadic: Option<Input>,
    /// The first output, how many there are of it, and the type of any after those.
    outputs: (Output, usize, &'static [Output]),
}

/// With one output, of the data's type.
pub(super) const fn takes(domain: Domain, required: &'static [Input]) -> Signature {
    Signature { domain, required, optional: &[], variadic: None, outputs: (Output::Data, 1, &[]) }
}

impl Signature {
    pub(crate) const fn optional(self, optional: &'static [Input]) -> Self {
        Self { optional, ..self }
    }

    pub(crate) const fn variadic(self, further: Input) -> Self {
        Self { variadic: Some(further), ..self }
    }

    pub(crate) const fn giving(self, element_type: ElementType) -> Self {
        Self { outputs: (Output::Fixed(element_type), 1, &[]), ..self }
    }

    pub(crate) const fn times(self, count: usize) -> Self {
        Self { outputs: (Output::Data, count, &[]), ..self }
    }

    pub(crate) const fn also(self, more: &'static [Output]) -> Self {
        Self { outputs: (Output::Data, 1, more), ..self }
    }

    pub(crate) fn input(&self, position: usize) -> Input {
        self.required
            .iter()
            .chain(self.optional)
            .nth(position)
            .copied()
            .or(self.variadic)
            .unwrap_or(Input::Any)
    }

    pub(crate) fn outputs(&self) -> impl Iterator<Item = Output> {
        let (first, count, more) = self.outputs;
        std::iter::repeat_n(first, count).chain(more.iter().copied())
    }

    /// The types of the outputs, if the inputs are acceptable.
    pub(crate) fn check(&self, inputs: &[Option<ElementType>]) -> Result<Vec<ElementType>, Fault> {
        const MAX_OUTPUTS: usize = 1 << 16;
        let (count, least) = (inputs.len(), self.required.len());
        let most = if self.variadic.is_some() { usize::MAX } else { least + self.optional.len() };
        ensure!(count >= least, "it has {count} inputs, but needs {least}");
        ensure!(count <= most, "it has {count} inputs, but takes {most} at most");
        let parts = self.outputs.1;
        let is_allowed = (1..=MAX_OUTPUTS).contains(&parts);
        ensure!(is_allowed, "it has {parts} outputs, not 1 to {MAX_OUTPUTS}");

        let mut data = None;
        for (position, found) in inputs.iter().enumerate() {
            let Some(found) = *found else {
                ensure!(
                    position >= least && self.variadic.is_none(),
                    "input {position} is missing"
                );
                continue;
            };
            let (suits, wanted) = match self.input(position) {
                Input::Data => {
                    let first = *data.get_or_insert(found);
                    ensure!(found == first, "its inputs mix {first} and {found}");
                    self.domain.admits(found)
                }
                Input::Integer => (found.is_integer(), "integers"),
                Input::Number => (found != ElementType::Bool, "numbers"),
                Input::Byte => Domain::Byte.admits(found),
                Input::Bool => Domain::Bool.admits(found),
                Input::Any => Domain::Any.admits(found),
            };
            ensure!(suits, "input {position} holds {found}, but must hold {wanted}");
        }
        let type_of = |output| if let Output::Fixed(of) = output { Some(of) } else { data };
        let Some(types) = self.outputs().map(type_of).collect() else {
            fail!("it has no data input")
        };
        Ok(types)
    }
}

impl Domain {
    /// Whether a type is in the domain, and a description of those that are.
    fn admits(self, found: ElementType) -> (bool, &'static str) {
        match self {
            Self::Any | Self::Comparable => (true, "anything"),
            Self::Number => (found != ElementType::Bool, "numbers"),
            Self::Integer => (found.is_integer(), "integers"),
            Self::Byte => (found.is_integer() && found.size() == 1, "u8 or i8"),
            Self::Float => (found.is_float(), "floating-point numbers"),
            Self::Single => (found.is_float() && found != ElementType::F64, "f32, f16 or bf16"),
            Self::Bool => (found == ElementType::Bool, "bool"),
        }
    }

    /// The type in which to compute on `found`, if there is no kernel for that itself.
    pub(crate) fn widened(self, found: ElementType) -> Option<ElementType> {
        match (self, found) {
            (Self::Any | Self::Bool, _) => None,
            (_, ElementType::F16 | ElementType::BF16) => Some(ElementType::F32),
            (_, ElementType::Bool) => Some(ElementType::U8),
            _ => None,
        }
    }
}

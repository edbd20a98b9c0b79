//! The numbers and element types of an operator's inputs and outputs.

use bandwise_storage::ElementType;

use crate::error::{Fault, ensure, fail};

/// The most outputs that a node may have.
const MAX_OUTPUTS: usize = 1 << 16;

/// The element types that one input may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    /// A type of the operator's [`Domain`]. All the data inputs of a node have the same type.
    Data,
    Integer,
    Number,
    /// `u8` or `i8`.
    Int8,
    Bool,
    Any,
}

/// The element types that an operator works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Domain {
    /// Every type, since the operator only moves elements.
    Any,
    /// Numbers, and `bool`, which is computed as `u8`.
    Comparable,
    Number,
    Integer,
    /// `u8` and `i8`.
    Int8,
    /// `f32` and `f64`, and the half types, which are computed as `f32`.
    Float,
    /// Single precision: `f32`, and the half types, which are computed as `f32`.
    Single,
    Bool,
}

/// The element type of one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    /// The type of the [`Input::Data`] inputs.
    Data,
    Fixed(ElementType),
}

/// The inputs that an operator takes, and the outputs that it gives.
#[derive(Clone, Debug)]
pub(crate) struct Signature {
    pub(crate) domain: Domain,
    required: &'static [Input],
    /// The inputs after the required ones, each of which may be left out.
    optional: &'static [Input],
    /// The kind of all further inputs, if the operator takes any number of them.
    variadic: Option<Input>,
    /// The type of the first `main_output_count` outputs.
    main_output: Output,
    main_output_count: usize,
    /// The types of the outputs after the main ones.
    extra_outputs: &'static [Output],
}

/// The signature of an operator that requires these inputs, and has one output of its data's type.
pub(super) const fn takes(domain: Domain, required: &'static [Input]) -> Signature {
    Signature {
        domain,
        required,
        optional: &[],
        variadic: None,
        main_output: Output::Data,
        main_output_count: 1,
        extra_outputs: &[],
    }
}

impl Signature {
    /// Adds inputs that may be left out.
    pub(super) const fn optional(self, optional: &'static [Input]) -> Self {
        Self { optional, ..self }
    }

    /// Allows any number of further inputs of one kind.
    pub(super) const fn variadic(self, further: Input) -> Self {
        Self { variadic: Some(further), ..self }
    }

    /// Gives the main output a fixed type.
    pub(super) const fn giving(self, element_type: ElementType) -> Self {
        Self { main_output: Output::Fixed(element_type), ..self }
    }

    /// Sets how many outputs have the type of the main one.
    pub(super) const fn output_count(self, count: usize) -> Self {
        Self { main_output_count: count, ..self }
    }

    /// Adds outputs after the main one.
    pub(super) const fn extra_outputs(self, extra_outputs: &'static [Output]) -> Self {
        Self { extra_outputs, ..self }
    }

    /// The kind of the input at `position`.
    pub(crate) fn input(&self, position: usize) -> Input {
        match self.required.iter().chain(self.optional).nth(position) {
            Some(&listed) => listed,
            None => self.variadic.unwrap_or(Input::Any),
        }
    }

    /// The type of each output, in order.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = Output> {
        let main_outputs = std::iter::repeat_n(self.main_output, self.main_output_count);
        main_outputs.chain(self.extra_outputs.iter().copied())
    }

    /// Checks the types of a node's inputs, and returns the types of its outputs. An input that is
    /// left out is `None`.
    pub(crate) fn check(&self, inputs: &[Option<ElementType>]) -> Result<Vec<ElementType>, Fault> {
        self.check_counts(inputs.len())?;
        let data_type = self.check_input_types(inputs)?;

        let mut output_types = Vec::new();
        for output in self.outputs() {
            match (output, data_type) {
                (Output::Fixed(fixed_type), _) => output_types.push(fixed_type),
                (Output::Data, Some(data_type)) => output_types.push(data_type),
                (Output::Data, None) => fail!("it has no data input"),
            }
        }
        Ok(output_types)
    }

    fn check_counts(&self, input_count: usize) -> Result<(), Fault> {
        let least = self.required.len();
        ensure!(input_count >= least, "it has {input_count} inputs, but needs {least}");
        if self.variadic.is_none() {
            let most = least + self.optional.len();
            ensure!(input_count <= most, "it has {input_count} inputs, but takes {most} at most");
        }

        let output_count = self.main_output_count;
        ensure!(
            (1..=MAX_OUTPUTS).contains(&output_count),
            "it has {output_count} outputs, not 1 to {MAX_OUTPUTS}"
        );
        Ok(())
    }

    /// Checks the type of each input, and returns that of the data inputs if there are any.
    fn check_input_types(
        &self,
        inputs: &[Option<ElementType>],
    ) -> Result<Option<ElementType>, Fault> {
        let mut data_type = None;
        for (position, &input) in inputs.iter().enumerate() {
            let Some(found) = input else {
                let is_optional = position >= self.required.len() && self.variadic.is_none();
                ensure!(is_optional, "input {position} is missing");
                continue;
            };
            let domain = match self.input(position) {
                Input::Data => {
                    let first = *data_type.get_or_insert(found);
                    ensure!(found == first, "its inputs mix {first} and {found}");
                    self.domain
                }
                Input::Integer => Domain::Integer,
                Input::Number => Domain::Number,
                Input::Int8 => Domain::Int8,
                Input::Bool => Domain::Bool,
                Input::Any => Domain::Any,
            };
            ensure!(
                domain.contains(found),
                "input {position} holds {found}, but must hold {}",
                domain.description()
            );
        }
        Ok(data_type)
    }
}

impl Domain {
    fn contains(self, element_type: ElementType) -> bool {
        match self {
            Self::Any | Self::Comparable => true,
            Self::Number => element_type != ElementType::Bool,
            Self::Integer => element_type.is_integer(),
            Self::Int8 => element_type.is_integer() && element_type.size() == 1,
            Self::Float => element_type.is_float(),
            Self::Single => element_type.is_float() && element_type != ElementType::F64,
            Self::Bool => element_type == ElementType::Bool,
        }
    }

    /// The domain's types, as an error names them.
    fn description(self) -> &'static str {
        match self {
            Self::Any | Self::Comparable => "anything",
            Self::Number => "numbers",
            Self::Integer => "integers",
            Self::Int8 => "u8 or i8",
            Self::Float => "floating-point numbers",
            Self::Single => "f32, f16 or bf16",
            Self::Bool => "bool",
        }
    }

    /// The type in which to compute on `element_type`, if that has no kernels of its own.
    pub(crate) fn widened(self, element_type: ElementType) -> Option<ElementType> {
        match (self, element_type) {
            (Self::Any | Self::Bool, _) => None,
            (_, ElementType::F16 | ElementType::BF16) => Some(ElementType::F32),
            (_, ElementType::Bool) => Some(ElementType::U8),
            _ => None,
        }
    }
}

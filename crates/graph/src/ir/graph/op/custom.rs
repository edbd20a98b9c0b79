//! Operators that users add.

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use bandwise_band::{Error, Stage};
use bandwise_storage::ElementType;

use crate::error::{Fault, ensure, fail};

/// The most outputs that a custom operator may have.
const MAX_OUTPUTS: usize = 1 << 16;

/// An operator of your own, for [`Op::Custom`](super::Op::Custom).
///
/// The operator says what its results are, and gives the [`Stage`] that computes them. The model cuts
/// that stage into regions and runs them on its threads, as it does for every other operator. If all
/// inputs are constants, it may compute the results once, in advance.
///
/// A node has at least one input, and leaves none out. Inputs and outputs may have any element types.
/// All outputs have one shape, because a stage computes the same region of each. Every method must
/// give the same answer whenever it is asked the same question. An error that one returns reaches the
/// user as an [`Error::Node`](crate::Error::Node).
///
/// ```
/// use std::ops::Range;
/// use std::sync::Arc;
///
/// use bandwise_band::{Call, Error, Load, Stage};
/// use bandwise_graph::op::{Custom, CustomOperator};
/// use bandwise_graph::{Graph, Model, Op, Options, Port};
/// use bandwise_storage::ElementType;
/// use bandwise_tensor::Tensor;
/// use bandwise_view::runs;
///
/// /// Counts the bits that are set in each element.
/// #[derive(Debug)]
/// struct CountOnes;
///
/// impl CustomOperator for CountOnes {
///     fn name(&self) -> &'static str {
///         "CountOnes"
///     }
///
///     fn output_types(&self, input_types: &[ElementType]) -> Result<Vec<ElementType>, Error> {
///         match input_types {
///             [ElementType::U32] => Ok(vec![ElementType::U8]),
///             _ => Err(Error::invalid("CountOnes", "it takes one input of u32")),
///         }
///     }
///
///     fn output_shape(&self, input_shapes: &[&[usize]]) -> Result<Vec<usize>, Error> {
///         Ok(input_shapes[0].to_vec())
///     }
///
///     fn stage(&self, _: &[ElementType], _: &[&[usize]]) -> Result<Arc<dyn Stage>, Error> {
///         Ok(Arc::new(CountOnesStage))
///     }
/// }
///
/// struct CountOnesStage;
///
/// impl Stage for CountOnesStage {
///     fn name(&self) -> &'static str {
///         "CountOnes"
///     }
///
///     // Each output needs only the input at the same position.
///     fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
///         outputs
///     }
///
///     fn load(&self, size: &[usize]) -> Load {
///         Load::new().operations(1.0).for_each(size)
///     }
///
///     fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
///         let words = call.input::<u32>(0)?;
///         let counts = call.output::<u8>()?;
///         for (count_run, word_run) in runs((counts, words))? {
///             for (count, word) in count_run.zip(word_run) {
///                 *count = word.count_ones() as u8;
///             }
///         }
///         Ok(())
///     }
/// }
///
/// let mut graph = Graph::new();
/// let words = graph.input(Port::new("words", ElementType::U32))?;
/// let counts = graph.apply(Op::Custom(Custom::new(CountOnes)), &[words])?;
/// graph.output("counts", counts)?;
///
/// let model = Model::new(graph, Options::new())?;
/// let outputs = model.run([("words", &Tensor::from([0u32, 7, 256]))])?;
/// assert_eq!(outputs.tensor::<u8>("counts")?.to_vec(), [0, 3, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait CustomOperator: Debug + Send + Sync {
    /// The name by which errors and profiles know the operator.
    fn name(&self) -> &'static str;

    /// The element type of each output, of which there are 1 to 65,536. It is first asked when the
    /// node is added to a graph, so the other methods see only inputs that it has accepted.
    ///
    /// # Errors
    /// If the number or the types of the inputs do not suit the operator.
    fn output_types(&self, input_types: &[ElementType]) -> Result<Vec<ElementType>, Error>;

    /// The shape of the outputs. It is asked whenever the model is compiled for new input shapes.
    ///
    /// # Errors
    /// If the shapes of the inputs do not suit the operator.
    fn output_shape(&self, input_shapes: &[&[usize]]) -> Result<Vec<usize>, Error>;

    /// The stage that computes the outputs from such inputs. It gets the node's inputs and outputs in
    /// their order. It is not run if the outputs have no elements.
    ///
    /// # Errors
    /// If the operator has no stage for these inputs.
    fn stage(
        &self,
        input_types: &[ElementType],
        input_shapes: &[&[usize]],
    ) -> Result<Arc<dyn Stage>, Error>;

    /// How the stage needs its inputs and outputs to lie in memory; row-major by default.
    fn operand_layout(&self) -> OperandLayout {
        OperandLayout::RowMajor
    }
}

/// How the inputs and outputs of a [`CustomOperator`] must lie in memory. The model copies any that
/// does not, so a weaker demand may save a copy.
///
/// This describes whole tensors. A stage sees only its region of each, with the same strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperandLayout {
    /// Each operand is dense and row-major.
    RowMajor,
    /// The elements along each operand's last axis are adjacent. Other axes may have any strides.
    LastAxisContiguous,
    /// Operands may have any strides.
    Any,
}

/// A shared [`CustomOperator`], as [`Op::Custom`](super::Op::Custom) holds it.
///
/// Two of these are equal if one is a clone of the other.
#[derive(Clone, Debug)]
pub struct Custom(Arc<dyn CustomOperator>);

impl Custom {
    /// Wraps an operator for use in graphs.
    pub fn new(operator: impl CustomOperator + 'static) -> Self {
        Self(Arc::new(operator))
    }

    /// The operator's [name](CustomOperator::name).
    pub fn name(&self) -> &'static str {
        self.0.name()
    }

    /// The operator.
    pub fn operator(&self) -> &dyn CustomOperator {
        &*self.0
    }

    /// The types of a node's outputs, if its inputs and the operator's answer are both acceptable.
    pub(crate) fn checked_output_types(
        &self,
        inputs: &[Option<ElementType>],
    ) -> Result<Vec<ElementType>, Fault> {
        ensure!(!inputs.is_empty(), "it has 0 inputs, but needs 1");
        let mut input_types = Vec::with_capacity(inputs.len());
        for (position, &input) in inputs.iter().enumerate() {
            let Some(element_type) = input else {
                fail!("input {position} is missing");
            };
            input_types.push(element_type);
        }

        let output_types = self.0.output_types(&input_types)?;
        let count = output_types.len();
        ensure!(
            (1..=MAX_OUTPUTS).contains(&count),
            "it has {count} outputs, not 1 to {MAX_OUTPUTS}"
        );
        Ok(output_types)
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

// An operator always gives the same answers, so it has no state that a panic could leave broken.
impl UnwindSafe for Custom {}
impl RefUnwindSafe for Custom {}

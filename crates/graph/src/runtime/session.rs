//! A handle over a shared model that carries state, such as a KV cache, from one run to the next.

use std::borrow::Borrow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use super::execution::Argument;
use super::model::Model;
use super::outputs::Outputs;
use super::packing;
use super::ports::{Side, check_input_shape};
use super::routine::Routine;
use super::run_options::RunOptions;
use super::values::InputValue;
use crate::error::{Error, Result};
use crate::ir::Port;
use crate::passes::prepare::{StatePorts, is_half};

/// An output of a model that a [`Session`] feeds to one of its inputs in the next run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Carry {
    output: String,
    input: String,
    initial: AnyTensor,
    length_axis: Option<usize>,
    ignores_empty: bool,
}

impl Carry {
    /// Carries `output` to `input`. The first run reads `initial`, which for a KV cache is a tensor
    /// of length 0, and for a streaming model usually zeros.
    pub fn new(
        output: impl Into<String>,
        input: impl Into<String>,
        initial: impl Into<AnyTensor>,
    ) -> Self {
        Self {
            output: output.into(),
            input: input.into(),
            initial: initial.into(),
            length_axis: None,
            ignores_empty: false,
        }
    }

    /// Names the axis that grows with the tokens, which is the one that [`Session::truncate`] cuts.
    pub fn along(self, axis: usize) -> Self {
        Self { length_axis: Some(axis), ..self }
    }

    /// Keeps the tensor as it is when the output has no elements. A merged decoder gives the keys
    /// and values of its cross-attention only in its first run. Such a tensor is never scattered into
    /// in place.
    pub fn unless_empty(self) -> Self {
        Self { ignores_empty: true, ..self }
    }
}

/// A model with the state of one sequence: a decoder's KV cache, or a streaming model's memory.
///
/// A session holds any owner or borrower of a [`Model`], such as `&Model` or `Arc<Model>`. Any number
/// of them can run on one model at once, and they share its weights and plans. Their results have the
/// same bits as those of [`Model::run`], given the same state as inputs.
///
/// An output that appends to its input is written in place, in spare capacity that grows by doubling.
/// So is one that scatters into its input. A clone shares the state, until either of the two runs.
/// State in half precision is held in `f32`, so that no run has to convert it.
///
/// ```
/// use bandwise_graph::{Carry, Graph, Model, Op, Options, Port, Session};
/// use bandwise_storage::ElementType;
/// use bandwise_tensor::Tensor;
///
/// let mut graph = Graph::new();
/// let past = graph.input(Port::new("past", ElementType::F32))?;
/// let token = graph.input(Port::new("token", ElementType::F32))?;
/// let present = graph.apply(Op::Concat { axis: 0 }, &[past, token])?;
/// graph.output("present", present)?;
/// let model = Model::new(graph, Options::new())?;
///
/// let cache = Carry::new("present", "past", Tensor::<f32>::zeros(&[0])?).along(0);
/// let mut session = Session::new(&model, [cache])?;
/// for token in [1.0f32, 2.0, 3.0] {
///     session.run([("token", &Tensor::from_vec(vec![token], &[1])?)])?;
/// }
/// let mut fork = session.clone();
/// fork.truncate(2)?;
/// assert_eq!(fork.state("past").unwrap().typed::<f32>()?.to_vec(), [1.0, 2.0]);
/// assert_eq!(session.state("past").unwrap().shape(), [3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Session<M: Borrow<Model>> {
    model: M,
    /// The model's routine for this state.
    routine: Arc<Routine>,
    /// The carried tensors, in the order of the model's inputs.
    slots: Vec<Slot>,
    /// The inputs that are not carried, which each run must be given.
    free_inputs: Vec<Port>,
}

/// One carried tensor.
#[derive(Clone)]
struct Slot {
    /// Its initial tensor is in the type that `tensor` has.
    carry: Carry,
    /// The position among the model's inputs.
    input: usize,
    /// The position among the model's outputs.
    output: usize,
    /// This is `None` once a run that was overwriting the tensor has failed.
    tensor: Option<AnyTensor>,
    /// The input's type, if that is a half-precision one. The tensor is then held in `f32`.
    half_type: Option<ElementType>,
    /// The tensor in `half_type`, from when a caller asks for it until the tensor changes.
    narrowed: OnceLock<AnyTensor>,
}

impl<M: Borrow<Model>> Session<M> {
    /// A session that starts from the initial tensors of its `carries`.
    ///
    /// # Errors
    /// If a carry names an input or an output that the model lacks or that another carry names, or if
    /// its output, its initial tensor or its axis does not suit its input.
    pub fn new(model: M, carries: impl IntoIterator<Item = Carry>) -> Result<Self> {
        let mut slots: Vec<Slot> = Vec::new();
        for carry in carries {
            let slot = Slot::new(model.borrow(), carry)?;
            if slots.iter().any(|other| other.input == slot.input) {
                return Err(Side::Input.error(&slot.carry.input, "is carried twice"));
            }
            if slots.iter().any(|other| other.output == slot.output) {
                return Err(Side::Output.error(&slot.carry.output, "is carried twice"));
            }
            slots.push(slot);
        }
        slots.sort_by_key(|slot| slot.input);

        let mut free_inputs = model.borrow().inputs().to_vec();
        for slot in slots.iter().rev() {
            free_inputs.remove(slot.input);
        }
        let half_slots = slots.iter().filter(|slot| slot.half_type.is_some());
        let half_state =
            half_slots.map(|slot| StatePorts { input: slot.input, output: slot.output });
        let routine = model.borrow().routine_with_wide_state(half_state.collect());
        Ok(Self { model, routine, slots, free_inputs })
    }

    /// The model that the session runs.
    pub fn model(&self) -> &Model {
        self.model.borrow()
    }

    /// Runs the model on the state and on the inputs that are not carried, and moves the state on.
    /// Returns the outputs that are not carried.
    ///
    /// # Errors
    /// As [`Model::run`]. A run that fails leaves the state as it was, unless it had begun to scatter
    /// into it. Such a session gives errors until it is [reset](Self::reset). GroupQueryAttention
    /// never loses its cache: it writes only after the tokens that the run says each sequence has.
    pub fn run<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &RunOptions::new())
    }

    /// Runs the model as [`run`](Self::run) does, with the options of [`Model::run_with`].
    ///
    /// # Errors
    /// As [`run`](Self::run), and if the run is cancelled.
    pub fn run_with<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<InputValue<'a>>)>,
        options: &RunOptions<'_>,
    ) -> Result<Outputs> {
        let model = self.model.borrow();
        let mut arguments = packing::arguments(&self.free_inputs, inputs)?;
        for slot in &mut self.slots {
            slot.current()?;
            slot.narrowed.take();
            let may_outlast_run = slot.carry.ignores_empty;
            arguments.insert(
                slot.input,
                Argument::Carried { tensor: &mut slot.tensor, may_outlast_run },
            );
        }

        let mut run = model.run_arguments(&self.routine, arguments, options)?;
        let carried: Vec<AnyTensor> =
            self.slots.iter().map(|slot| run.take_output(slot.output)).collect();
        let outputs = run.into_outputs(model.outputs())?;
        for (slot, tensor) in self.slots.iter_mut().zip(carried) {
            if !(slot.carry.ignores_empty && tensor.is_empty()) {
                slot.set(tensor);
            }
        }
        Ok(outputs)
    }

    /// The tensor that the next run will read for a carried input. It may have any strides. State in
    /// half precision is converted to the input's type, which copies it.
    ///
    /// Gives `None` if no such input is carried, if a failed run has lost its tensor, or if there is
    /// no memory for that copy.
    pub fn state(&self, input: &str) -> Option<&AnyTensor> {
        self.slot(input)?.in_declared_type()
    }

    /// The shape of an input's [`state`](Self::state). Asking for it converts nothing.
    pub fn state_shape(&self, input: &str) -> Option<&[usize]> {
        Some(self.slot(input)?.tensor.as_ref()?.shape())
    }

    fn slot(&self, input: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.carry.input == input)
    }

    /// Cuts each tensor that is carried [along](Carry::along) an axis back to its first `len`
    /// positions, and leaves the other tensors as they are. It copies nothing.
    ///
    /// # Errors
    /// If one of those tensors is shorter than `len`, or was lost. None of them is then cut.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        let truncated: Vec<AnyTensor> =
            self.slots.iter().map(|slot| slot.truncated(len)).collect::<Result<_>>()?;
        for (slot, tensor) in self.slots.iter_mut().zip(truncated) {
            slot.set(tensor);
        }
        Ok(())
    }

    /// Goes back to the initial tensors, for a new sequence.
    pub fn reset(&mut self) {
        for slot in &mut self.slots {
            slot.set(slot.carry.initial.clone());
        }
    }
}

impl Slot {
    fn new(model: &Model, mut carry: Carry) -> Result<Self> {
        let input = Side::Input.position(model.inputs(), &carry.input)?;
        let output = Side::Output.position(model.outputs(), &carry.output)?;

        let port = &model.inputs()[input];
        Side::Input.require_tensor(port, "a carry")?;
        Side::Output.require_tensor(&model.outputs()[output], "a carry")?;
        Side::Input.check_type(port, model.outputs()[output].element_type())?;
        Side::Input.check_type(port, carry.initial.element_type())?;
        let shape = carry.initial.shape();
        check_input_shape(port, shape)?;
        if let Some(axis) = carry.length_axis
            && axis >= shape.len()
        {
            let problem = format!("has shape {shape:?}, and so no axis {axis} to grow along");
            return Err(Side::Input.error(&carry.input, &problem));
        }

        let half_type = Some(port.element_type()).filter(|&declared| is_half(declared));
        if half_type.is_some() {
            let out_of_memory = |error| Error::Memory(format!("input {:?}: {error}", port.name()));
            carry.initial = carry.initial.cast(ElementType::F32).map_err(out_of_memory)?;
        }
        let tensor = Some(carry.initial.clone());
        Ok(Self { carry, input, output, tensor, half_type, narrowed: OnceLock::new() })
    }

    fn set(&mut self, tensor: AnyTensor) {
        self.tensor = Some(tensor);
        self.narrowed.take();
    }

    /// The tensor in the type of its input, unless it was lost or memory runs out.
    fn in_declared_type(&self) -> Option<&AnyTensor> {
        let tensor = self.tensor.as_ref()?;
        let Some(half_type) = self.half_type else { return Some(tensor) };
        if let Some(narrowed) = self.narrowed.get() {
            return Some(narrowed);
        }
        let narrowed = tensor.cast(half_type).ok()?;
        Some(self.narrowed.get_or_init(|| narrowed))
    }

    fn current(&self) -> Result<&AnyTensor> {
        let problem = "was being changed in place by a run that failed; reset the session";
        self.tensor.as_ref().ok_or_else(|| Side::Input.error(&self.carry.input, problem))
    }

    /// The tensor's first `len` positions, or all of it if it has no axis that grows.
    fn truncated(&self, len: usize) -> Result<AnyTensor> {
        let tensor = self.current()?;
        let Some(axis) = self.carry.length_axis else {
            return Ok(tensor.clone());
        };
        let Ok(layout) = tensor.layout().clone().narrow(axis, 0..len) else {
            return Err(Error::Input(format!(
                "input {:?} has shape {:?}, which cannot be cut back to {len} along axis {axis}",
                self.carry.input,
                tensor.shape()
            )));
        };
        Ok(tensor.with_layout(layout).expect("a part of a tensor lies in its storage"))
    }
}

impl<M: Borrow<Model>> fmt::Debug for Session<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let carried: Vec<&str> = self.slots.iter().map(|slot| &*slot.carry.input).collect();
        formatter.debug_struct("Session").field("carried", &carried).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use bandwise_storage::ElementType::F16;
    use bandwise_tensor::AnyTensor;

    use super::{Carry, Model, Port, Session};
    use crate::ir::{Graph, Op};
    use crate::options::Options;

    #[test]
    fn a_half_precision_cache_moves_only_when_its_capacity_doubles() {
        let mut graph = Graph::new();
        let past = graph.input(Port::new("past", F16)).unwrap();
        let x = graph.input(Port::new("x", F16)).unwrap();
        let new = graph.apply(Op::Exp, &[x]).unwrap();
        let present = graph.apply(Op::Concat { axis: 0 }, &[past, new]).unwrap();
        let y = graph.apply(Op::Softmax { axis: 0 }, &[present]).unwrap();
        graph.output("present", present).unwrap();
        graph.output("y", y).unwrap();
        let model = Model::new(graph, Options::new()).unwrap();

        let cache = Carry::new("present", "past", AnyTensor::zeros(F16, &[3]).unwrap());
        let mut session = Session::new(&model, [cache]).unwrap();
        let address = |session: &Session<&Model>| {
            let held = session.slots[0].current().unwrap().typed::<f32>().unwrap();
            std::ptr::from_ref(held.get(&[0]).unwrap())
        };
        let token = AnyTensor::zeros(F16, &[1]).unwrap();
        let mut moves = Vec::new();
        for len in 4..=12 {
            let before = address(&session);
            session.run([("x", &token)]).unwrap();
            if address(&session) != before {
                moves.push(len);
            }
        }
        assert_eq!(moves, [4, 5, 9]);
    }
}

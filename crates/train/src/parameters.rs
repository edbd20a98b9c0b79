//! Tensors that lie one after another in one buffer, so that an update is one pass.

use bandwise_graph::Value;
use bandwise_simd::LANES;
use bandwise_storage::Buffer;
use bandwise_tensor::{AnyTensor, Executor};
use bandwise_view::{Layout, View, ViewMut};

use crate::error::Result;

/// A tensor that a training changes: a trained weight, or a running average.
#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    /// The weight in the user's graph.
    pub(crate) value: Value,
    /// The name of the input by which a step's graph takes the parameter. The output with its
    /// gradient, or with its next value, has the same name.
    pub(crate) port_name: String,
    layout: Layout,
}

impl Parameter {
    pub(crate) fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The number of elements that the parameter takes in a buffer, which is whole vectors.
    fn slot_len(&self) -> usize {
        self.layout.len().next_multiple_of(LANES)
    }
}

/// A list of parameters, with the slot that each has in a buffer.
///
/// Several buffers share one list: the weights, their gradients and the optimiser's moments. Each
/// must come from [`zeros`](Self::zeros) or [`gather`](Self::gather).
#[derive(Debug, Default)]
pub(crate) struct Parameters {
    parameters: Vec<Parameter>,
    buffer_len: usize,
}

impl Parameters {
    pub(crate) fn push(&mut self, name: &str, value: Value, shape: &[usize]) -> Result<()> {
        let rank = shape.len();
        let axis_order: Vec<usize> = if rank > 2 {
            // A filter is stored with its taps outermost. Its gradient is computed in that order,
            // and the filter can then be packed without a gather.
            let output_channel_axis = 0;
            let input_channel_axis = 1;
            let tap_axes = 2..rank;
            tap_axes.chain([input_channel_axis, output_channel_axis]).collect()
        } else {
            (0..rank).collect()
        };
        let parameter = Parameter {
            name: name.to_owned(),
            value,
            port_name: format!("parameter {name}"),
            layout: Layout::dense(shape, &axis_order)?,
        };
        self.buffer_len += parameter.slot_len();
        self.parameters.push(parameter);
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Parameter> {
        self.parameters.iter()
    }

    /// A buffer with a slot of zeros for each parameter.
    pub(crate) fn zeros(&self) -> Result<Buffer<f32>> {
        Ok(Buffer::zeroed(self.buffer_len)?)
    }

    /// A buffer that holds the tensor which `tensor_of` gives for each parameter. Only one of those
    /// tensors is held at a time.
    pub(crate) fn gather(
        &self,
        mut tensor_of: impl FnMut(&Parameter) -> Result<AnyTensor>,
    ) -> Result<Buffer<f32>> {
        let mut buffer = self.zeros()?;
        for (parameter, slot) in self.views_mut(&mut buffer) {
            Executor::new().cast(&tensor_of(parameter)?, slot)?;
        }
        Ok(buffer)
    }

    /// Each parameter, with its elements in `buffer`.
    pub(crate) fn views<'a>(
        &'a self,
        mut buffer: &'a [f32],
    ) -> impl Iterator<Item = (&'a Parameter, View<'a, f32>)> {
        self.iter().map(move |parameter| {
            let slot = buffer.split_off(..parameter.slot_len()).expect("the buffer has all slots");
            let view = View::from_layout(slot, parameter.layout.clone());
            (parameter, view.expect("a dense layout fits its slot"))
        })
    }

    /// Each parameter, with its elements in `buffer` for writing.
    pub(crate) fn views_mut<'a>(
        &'a self,
        mut buffer: &'a mut [f32],
    ) -> impl Iterator<Item = (&'a Parameter, ViewMut<'a, f32>)> {
        self.iter().map(move |parameter| {
            let slot =
                buffer.split_off_mut(..parameter.slot_len()).expect("the buffer has all slots");
            let view = ViewMut::from_layout(slot, parameter.layout.clone());
            (parameter, view.expect("a dense layout fits its slot"))
        })
    }
}

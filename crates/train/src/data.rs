//! Samples in memory, and batches of them.

use std::sync::atomic::{AtomicU64, Ordering};

use bandwise_tensor::{AnyTensor, AnyView, Executor};
use bandwise_view::{DynView, DynViewMut, Layout};

use crate::error::{Error, Result, require};

/// Named tensors whose first axis counts samples: a model's inputs, and the target.
///
/// Each is converted to the type that the model takes, a batch at a time, so images may stay bytes.
/// Those that neither the model nor the loss reads are ignored.
#[derive(Clone, Debug)]
pub struct Dataset {
    tensors: Vec<(String, AnyTensor)>,
    /// Lets a trainer check the labels only once.
    pub(crate) identity: u64,
}

impl Dataset {
    /// The samples of these tensors.
    ///
    /// # Errors
    /// If there is no sample, or two tensors have different numbers of them.
    pub fn new(
        tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<AnyTensor>)>,
    ) -> Result<Self, Error> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let tensors =
            tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.into())).collect();
        let data = Self { tensors, identity: NEXT.fetch_add(1, Ordering::Relaxed) };
        for (name, tensor) in &data.tensors {
            let (first, shape) = (&data.tensors[0], tensor.shape());
            require!(
                shape.first() == Some(&data.len()),
                Data,
                "{name:?} is {shape:?}, but must have {} samples on its first axis, as {:?} has",
                data.len(),
                first.0
            );
        }
        require!(data.len() > 0, Data, "the data has no samples");
        Ok(data)
    }

    /// The number of samples, which is never zero.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.tensors.first().and_then(|(_, tensor)| tensor.shape().first().copied()).unwrap_or(0)
    }

    pub(crate) fn views(&self) -> Vec<(&str, AnyView<'_>)> {
        self.tensors.iter().map(|(name, tensor)| (&name[..], tensor.view())).collect()
    }
}

/// Room for a batch of each tensor, which is kept from step to step.
#[derive(Debug, Default)]
pub(crate) struct Batch(pub(crate) Vec<AnyTensor>);

impl Batch {
    /// Copies some samples of each of `tensors`. Images get their channels last, as layers read them.
    pub(crate) fn gather(
        &mut self,
        tensors: &[AnyView<'_>],
        samples: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> Result<()> {
        let executor = Executor::new();
        for (at, tensor) in tensors.iter().enumerate() {
            let (of, shape) =
                (tensor.element_type(), [&[samples.len()], &tensor.shape()[1..]].concat());
            if self.0.get(at).is_none_or(|room| room.element_type() != of || room.shape() != shape)
            {
                self.0.truncate(at);
                let layout = if shape.len() == 4 {
                    Layout::channels_last(&shape)
                } else {
                    Layout::row_major(&shape)
                };
                self.0.push(AnyTensor::allocated(of, layout?, true)?);
            }
            let one =
                |index: usize| move |axis, len| if axis == 0 { index..index + 1 } else { 0..len };
            for (slot, sample) in samples.clone().enumerate() {
                let (from, to) = (
                    DynView::from(tensor.clone()).crop(one(sample)),
                    DynViewMut::from(self.0[at].view_mut()).crop(one(slot)),
                );
                executor.run(
                    &bandwise_tensor::stages::Function::Cast,
                    &mut [Some(from)],
                    &mut [to],
                )?;
            }
        }
        Ok(())
    }
}

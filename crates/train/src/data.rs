//! Samples in memory, and batches of them.

use std::sync::atomic::{AtomicU64, Ordering};

use bandwise_tensor::stages::Function;
use bandwise_tensor::{AnyTensor, AnyView, Executor};
use bandwise_view::{DynView, DynViewMut, Layout};

use crate::error::{Error, Result, require};

/// Named tensors whose first axis counts samples: a model's inputs, and the target.
///
/// Each tensor is converted to the type that the model takes, a batch at a time, so images may stay
/// bytes. A tensor that neither the model nor the loss reads is ignored.
#[derive(Clone, Debug)]
pub struct Dataset {
    tensors: Vec<(String, AnyTensor)>,
    len: usize,
    /// A number that only this dataset and its clones have. It lets a trainer check their labels
    /// just once.
    pub(crate) identity: u64,
}

impl Dataset {
    /// Makes a dataset of named tensors.
    ///
    /// # Errors
    /// If there is no sample, or two tensors have different numbers of them.
    pub fn new(
        tensors: impl IntoIterator<Item = (impl Into<String>, impl Into<AnyTensor>)>,
    ) -> Result<Self, Error> {
        static NEXT_IDENTITY: AtomicU64 = AtomicU64::new(0);

        let tensors: Vec<(String, AnyTensor)> =
            tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.into())).collect();
        let len = count_samples(&tensors)?;
        require!(len > 0, Data, "the data has no samples");
        Ok(Self { tensors, len, identity: NEXT_IDENTITY.fetch_add(1, Ordering::Relaxed) })
    }

    /// The number of samples, which is never zero.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn views(&self) -> Vec<(&str, AnyView<'_>)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
    }
}

/// The length of the first axis, on which all tensors must agree.
fn count_samples(tensors: &[(String, AnyTensor)]) -> Result<usize> {
    let Some((first_name, first_tensor)) = tensors.first() else {
        return Ok(0);
    };
    let len = first_tensor.shape().first().copied().unwrap_or(0);
    for (name, tensor) in tensors {
        let shape = tensor.shape();
        require!(
            shape.first() == Some(&len),
            Data,
            "{name:?} is {shape:?}, but must have {len} samples on its first axis, as \
             {first_name:?} has"
        );
    }
    Ok(len)
}

/// A copy of some samples of each tensor of a dataset. Its memory is reused from step to step.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    tensors: Vec<AnyTensor>,
}

impl Batch {
    /// Copies the given samples of each tensor of `data` into the batch.
    pub(crate) fn gather(
        &mut self,
        data: &[AnyView<'_>],
        samples: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> Result<()> {
        let executor = Executor::new();
        for (index, source) in data.iter().enumerate() {
            let destination = self.tensor_for(index, source, samples.len())?;
            for (position, sample) in samples.clone().enumerate() {
                let from = DynView::from(source.clone()).narrow(0, sample..sample + 1)?;
                let to =
                    DynViewMut::from(destination.view_mut()).narrow(0, position..position + 1)?;
                executor.run(&Function::Cast, &mut [Some(from)], &mut [to])?;
            }
        }
        Ok(())
    }

    /// The batch's tensor at `index`, which is made anew unless it can hold exactly `batch_size`
    /// samples of `source`.
    fn tensor_for(
        &mut self,
        index: usize,
        source: &AnyView<'_>,
        batch_size: usize,
    ) -> Result<&mut AnyTensor> {
        let element_type = source.element_type();
        let mut shape = source.shape().to_vec();
        shape[0] = batch_size;

        let can_be_reused = self
            .tensors
            .get(index)
            .is_some_and(|tensor| tensor.element_type() == element_type && tensor.shape() == shape);
        if !can_be_reused {
            self.tensors.truncate(index);
            // Images get their channels last, as layers read them.
            let is_images = shape.len() == 4;
            let layout =
                if is_images { Layout::channels_last(&shape)? } else { Layout::row_major(&shape)? };
            self.tensors.push(AnyTensor::zeros_with_layout(element_type, layout)?);
        }
        Ok(&mut self.tensors[index])
    }

    pub(crate) fn views(&self) -> Vec<AnyView<'_>> {
        self.tensors.iter().map(AnyTensor::view).collect()
    }
}

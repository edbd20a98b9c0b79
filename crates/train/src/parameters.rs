//! Tensors that lie one after another in one buffer, so that an update is one pass.

use bandwise_graph::Value;
use bandwise_simd::LANES;
use bandwise_storage::Buffer;
use bandwise_tensor::{AnyTensor, Executor};
use bandwise_view::{Layout, View, ViewMut};

use crate::error::Result;

#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    /// The weight in the user's graph.
    pub(crate) value: Value,
    /// What a step's graph calls it, and its gradient or its next value.
    pub(crate) port: String,
    pub(crate) layout: Layout,
}

/// The places of some parameters in any buffer from [`zeros`](Self::zeros).
#[derive(Debug, Default)]
pub(crate) struct Parameters {
    pub(crate) all: Vec<Parameter>,
    len: usize,
}

fn room(layout: &Layout) -> usize {
    layout.len().next_multiple_of(LANES)
}

impl Parameters {
    pub(crate) fn push(&mut self, name: &str, value: Value, shape: &[usize]) -> Result<()> {
        // A filter has its taps outermost: its gradient comes so, and it packs without a gather.
        let order = if shape.len() > 2 {
            (2..shape.len()).chain([1, 0]).collect()
        } else {
            Vec::from_iter(0..shape.len())
        };
        let layout = Layout::dense(shape, &order)?;
        self.len += room(&layout);
        self.all.push(Parameter {
            name: name.to_owned(),
            value,
            port: format!("parameter {name}"),
            layout,
        });
        Ok(())
    }

    pub(crate) fn zeros(&self) -> Result<Buffer<f32>> {
        Ok(Buffer::zeroed(self.len)?)
    }

    pub(crate) fn views<'a>(
        &'a self,
        mut buffer: &'a [f32],
    ) -> impl Iterator<Item = (&'a Parameter, View<'a, f32>)> {
        self.all.iter().filter_map(move |it| {
            Some((
                it,
                View::from_layout(buffer.split_off(..room(&it.layout))?, it.layout.clone()).ok()?,
            ))
        })
    }

    pub(crate) fn views_mut<'a>(
        &'a self,
        mut buffer: &'a mut [f32],
    ) -> impl Iterator<Item = (&'a Parameter, ViewMut<'a, f32>)> {
        self.all.iter().filter_map(move |it| {
            Some((
                it,
                ViewMut::from_layout(buffer.split_off_mut(..room(&it.layout))?, it.layout.clone())
                    .ok()?,
            ))
        })
    }

    /// A buffer of the tensors that `take` gives, one at a time.
    pub(crate) fn gathered(
        &self,
        mut take: impl FnMut(&Parameter) -> Result<AnyTensor>,
    ) -> Result<Buffer<f32>> {
        let mut buffer = self.zeros()?;
        for (parameter, view) in self.views_mut(&mut buffer) {
            Executor::new().cast(&take(parameter)?, view)?;
        }
        Ok(buffer)
    }
}

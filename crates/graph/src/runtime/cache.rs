//! The segments that a model has compiled most recently.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bandwise_tensor::AnyTensor;
use bandwise_view::{DynView, Layout};

use crate::error::Result;
use crate::passes::place::same_steps;
use crate::passes::segment::{Fixed, Known, Request, Rest, Segment};

struct Entry {
    rest: Arc<Rest>,
    workers: usize,
    /// Whether it writes into the caller's own tensors.
    is_into: bool,
    segment: Arc<Segment>,
}

impl Entry {
    fn serves(&self, request: &Request<'_>) -> bool {
        let Segment { executable, inputs, fixed, delivered, .. } = &*self.segment;
        let lies_as = |(&value, (_, wanted)): (&usize, &(_, Layout))| match (request.known)(value) {
            Some(Known::Layout(layout)) => same_steps(layout, wanted),
            Some(Known::Data(view)) => same_steps(view.layout(), wanted),
            Some(Known::Constant(_)) | None => false,
        };
        let is_same = |fixed: &Fixed| match ((request.known)(fixed.value), &fixed.tensor) {
            (Some(Known::Constant(now)), was) if fixed.was_constant => same_bits(now, was),
            (Some(Known::Data(now)), was) if !fixed.was_constant && now.shape() == was.shape() => {
                AnyTensor::from_view(now).is_ok_and(|now| same_bits(&now, was))
            }
            _ => false,
        };
        let mut outputs = delivered.iter().zip(&executable.outputs);
        (self.workers, self.is_into) == (request.workers, !request.layouts.is_empty())
            && self.rest.nodes.len() == request.rest.nodes.len()
            && inputs.iter().zip(&executable.inputs).all(lies_as)
            && (!self.is_into
                || outputs.all(|(&at, (_, wanted))| same_steps(&request.layouts[at], wanted)))
            && (Arc::ptr_eq(&self.rest, request.rest) || self.rest == *request.rest)
            && fixed.iter().all(is_same)
    }
}

fn same_bits(one: &AnyTensor, other: &AnyTensor) -> bool {
    let first = |tensor: &AnyTensor| DynView::from(tensor.view()).first();
    let dense = || one.to_row_major().ok().zip(other.to_row_major().ok());
    one.shape() == other.shape()
        && (first(one) == first(other) && one.layout() == other.layout()
            || dense().is_some_and(|(one, other)| one.as_bytes() == other.as_bytes()))
}

/// The most recently used segment is the last.
pub(super) struct Cache {
    entries: Mutex<Vec<Entry>>,
    capacity: usize,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: Mutex::default(), capacity }
    }

    /// The lock is not held while compiling, which other runs need not wait for.
    pub(super) fn get_or_compile(
        &self,
        request: &Request<'_>,
        compile: impl FnOnce() -> Result<Segment>,
    ) -> Result<Arc<Segment>> {
        if let Some(segment) = find(&mut self.lock(), request) {
            return Ok(segment);
        }
        let segment = Arc::new(compile()?);
        let mut entries = self.lock();
        if find(&mut entries, request).is_none() {
            if entries.len() == self.capacity {
                entries.remove(0);
            }
            let (rest, workers) = (request.rest.clone(), request.workers);
            let is_into = !request.layouts.is_empty();
            entries.push(Entry { rest, workers, is_into, segment: segment.clone() });
        }
        Ok(segment)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find(entries: &mut [Entry], request: &Request<'_>) -> Option<Arc<Segment>> {
    let position = entries.iter().rposition(|entry| entry.serves(request))?;
    entries[position..].rotate_left(1);
    entries.last().map(|entry| entry.segment.clone())
}

//! A cache of the segments that a model has used most recently.

use std::iter::zip;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bandwise_tensor::AnyTensor;
use bandwise_view::DynView;

use crate::error::Result;
use crate::passes::place::same_strides;
use crate::passes::segment::{Fixed, Known, Request, Rest, Segment};

/// Compiled segments. When the cache is full, the least recently used one is dropped.
pub(super) struct Cache {
    /// The entries, from the least to the most recently used.
    entries: Mutex<Vec<Entry>>,
    capacity: usize,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { entries: Mutex::default(), capacity }
    }

    /// A segment that serves the request: one from the cache, or else a new one from `compile`.
    pub(super) fn get_or_compile(
        &self,
        request: &Request<'_>,
        compile: impl FnOnce() -> Result<Segment>,
    ) -> Result<Arc<Segment>> {
        if let Some(segment) = find_and_promote(&mut self.lock(), request) {
            return Ok(segment);
        }

        // The lock is not held while compiling, so that other runs need not wait. One of them may
        // add the same segment meanwhile.
        let segment = Arc::new(compile()?);
        let mut entries = self.lock();
        if find_and_promote(&mut entries, request).is_none() {
            if entries.len() == self.capacity {
                entries.remove(0);
            }
            entries.push(Entry::new(request, segment.clone()));
        }
        Ok(segment)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Finds a segment that serves the request, and makes its entry the most recently used.
fn find_and_promote(entries: &mut [Entry], request: &Request<'_>) -> Option<Arc<Segment>> {
    let position = entries.iter().rposition(|entry| entry.serves(request))?;
    let segment = entries[position].segment.clone();
    entries[position..].rotate_left(1);
    Some(segment)
}

/// A segment, with the parts of its request that the segment does not record itself.
struct Entry {
    rest: Arc<Rest>,
    workers: usize,
    /// Whether the segment writes into the caller's own tensors.
    has_destinations: bool,
    segment: Arc<Segment>,
}

impl Entry {
    fn new(request: &Request<'_>, segment: Arc<Segment>) -> Self {
        Self {
            rest: request.rest.clone(),
            workers: request.workers,
            has_destinations: request.output_layouts.is_some(),
            segment,
        }
    }

    /// Whether the segment is valid for a request. The cheap tests come first.
    fn serves(&self, request: &Request<'_>) -> bool {
        self.workers == request.workers
            && self.has_destinations == request.output_layouts.is_some()
            && self.rest.nodes.len() == request.rest.nodes.len()
            && self.has_input_layouts_of(request)
            && self.has_output_layouts_of(request)
            && (Arc::ptr_eq(&self.rest, request.rest) || self.rest == *request.rest)
            && self.segment.fixed.iter().all(|fixed| is_unchanged(fixed, request))
    }

    fn has_input_layouts_of(&self, request: &Request<'_>) -> bool {
        let mut inputs = zip(&self.segment.inputs, &self.segment.executable.inputs);
        inputs.all(|(&value, compiled)| match (request.known)(value) {
            Some(Known::Layout(layout)) => same_strides(layout, &compiled.layout),
            Some(Known::Data(view)) => same_strides(view.layout(), &compiled.layout),
            Some(Known::Constant(_)) | None => false,
        })
    }

    fn has_output_layouts_of(&self, request: &Request<'_>) -> bool {
        let Some(layouts) = request.output_layouts else {
            return true;
        };
        let mut outputs = zip(&self.segment.delivered, &self.segment.executable.outputs);
        outputs.all(|(&position, compiled)| same_strides(&layouts[position], &compiled.layout))
    }
}

/// Whether a value whose elements were compiled into a segment has the same elements in a request.
fn is_unchanged(fixed: &Fixed, request: &Request<'_>) -> bool {
    match (request.known)(fixed.value) {
        Some(Known::Constant(tensor)) => fixed.was_constant && same_bits(tensor, &fixed.tensor),
        Some(Known::Data(view)) => {
            !fixed.was_constant
                && view.shape() == fixed.tensor.shape()
                && AnyTensor::from_view(view).is_ok_and(|tensor| same_bits(&tensor, &fixed.tensor))
        }
        Some(Known::Layout(_)) | None => false,
    }
}

/// Whether two tensors have the same shape, and elements with the same bits.
fn same_bits(left: &AnyTensor, right: &AnyTensor) -> bool {
    if left.shape() != right.shape() {
        return false;
    }
    let address = |tensor: &AnyTensor| DynView::from(tensor.view()).first();
    let is_same_memory = address(left) == address(right) && left.layout() == right.layout();
    if is_same_memory {
        return true;
    }
    match (left.to_row_major(), right.to_row_major()) {
        (Ok(left), Ok(right)) => left.as_bytes() == right.as_bytes(),
        _ => false,
    }
}

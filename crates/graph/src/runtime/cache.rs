//! The cache of a model's compiled segments, which is bounded in bytes.

use std::collections::HashMap;
use std::iter::zip;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bandwise_ops::random::mix;

use crate::ir::Graph;
use crate::passes::hashes::{hash_list, hash_small};
use crate::passes::place::{Permission, same_strides};
use crate::passes::segment::{Fixed, Known, Request, Rest, Segment, same_bits};

/// The most bytes of plans that a model keeps.
const MAX_BYTES: usize = 64 << 20;
/// The bytes of plans that a model may keep even if its workspace takes the whole memory limit.
const MIN_BYTES: usize = 1 << 20;
/// The most segments that are kept for one part of a graph. This bounds the time of a search.
const MAX_SEGMENTS_PER_PART: usize = 256;
/// The most segments that are kept for a piece of a split graph. A piece is quick to compile, and
/// the length that it varies with seldom comes again.
const MAX_SEGMENTS_PER_PIECE: usize = 16;
/// A search compares this many of the latest segments in full, before it turns to their digests.
const LATEST_SEGMENTS: usize = 2;

/// The compiled segments of a model's graph and of its loops' bodies.
///
/// When they take too many bytes, the least recently used are dropped. Each part of a graph keeps its
/// latest segment whatever that takes, so that runs on the same shapes never compile again.
pub(super) struct PlanCache {
    contents: Mutex<Contents>,
    memory_limit: Option<usize>,
}

#[derive(Default)]
struct Contents {
    /// The entries for each part, from the least to the most recently used.
    parts: HashMap<PartKey, Vec<Entry>>,
    /// The bytes of all entries.
    bytes: usize,
    /// The largest workspace of any segment so far, which the model keeps between runs.
    workspace_bytes: usize,
    /// The number of times that an entry has been used.
    clock: u64,
}

/// Tells most parts of a model's graphs apart, without reading their lists of nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PartKey {
    graph_address: usize,
    first_node: Option<usize>,
    /// Many pieces may start with the same view, but each ends with a node of its own.
    last_node: Option<usize>,
    node_count: usize,
}

impl PartKey {
    fn new(graph: &Arc<Graph>, rest: &Rest) -> Self {
        Self {
            graph_address: Arc::as_ptr(graph).addr(),
            first_node: rest.nodes.first().copied(),
            last_node: rest.nodes.last().copied(),
            node_count: rest.nodes.len(),
        }
    }
}

impl PlanCache {
    pub(super) fn new(memory_limit: Option<usize>) -> Self {
        Self { contents: Mutex::default(), memory_limit }
    }

    /// A segment of `graph` that serves the request, if one was kept.
    pub(super) fn find(&self, graph: &Arc<Graph>, request: &Request<'_>) -> Option<Arc<Segment>> {
        self.lock().find_and_promote(PartKey::new(graph, request.rest), request)
    }

    /// Keeps a segment that was compiled for a request, and returns it.
    pub(super) fn keep(
        &self,
        graph: &Arc<Graph>,
        request: &Request<'_>,
        segment: Segment,
    ) -> Arc<Segment> {
        let key = PartKey::new(graph, request.rest);
        let segment = Arc::new(segment);
        let mut contents = self.lock();
        contents.insert(key, request, segment.clone());

        let allowance = match self.memory_limit {
            Some(limit) => {
                limit.saturating_sub(contents.workspace_bytes).clamp(MIN_BYTES, MAX_BYTES)
            }
            None => MAX_BYTES,
        };
        while contents.bytes > allowance
            && let Some(key) = contents.part_to_trim()
        {
            contents.drop_oldest_of(key);
        }
        segment
    }

    /// About how many bytes the kept segments take.
    pub(super) fn bytes(&self) -> usize {
        self.lock().bytes
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    /// Finds a segment that serves the request, and makes its entry the most recently used.
    fn find_and_promote(&mut self, key: PartKey, request: &Request<'_>) -> Option<Arc<Segment>> {
        let entries = self.parts.get_mut(&key)?;
        let position = position_serving(entries, request)?;
        self.clock += 1;
        entries[position].last_used = self.clock;
        let segment = entries[position].segment.clone();
        entries[position..].rotate_left(1);
        Some(segment)
    }

    /// Adds an entry. Runs that compile the same segment at once each add one, and all but the last
    /// of those are never found again, and so age.
    fn insert(&mut self, key: PartKey, request: &Request<'_>, segment: Arc<Segment>) {
        self.clock += 1;
        self.workspace_bytes = self.workspace_bytes.max(segment.executable.workspace_bytes);
        let entry = Entry {
            rest: request.rest.clone(),
            workers: request.workers,
            is_first: request.is_first,
            has_destinations: request.output_layouts.is_some(),
            digest: Digest::new(&segment, request),
            bytes: segment.bytes(),
            last_used: self.clock,
            segment,
        };
        self.bytes += entry.bytes;

        let entries = self.parts.entry(key).or_default();
        entries.push(entry);
        let max_entries =
            if request.rest.is_piece() { MAX_SEGMENTS_PER_PIECE } else { MAX_SEGMENTS_PER_PART };
        if entries.len() > max_entries {
            self.drop_oldest_of(key);
        }
    }

    /// The part with the least recently used entry, among the parts that have several.
    fn part_to_trim(&self) -> Option<PartKey> {
        let candidates = self.parts.iter().filter(|(_, entries)| entries.len() > 1);
        let (&key, _) = candidates.min_by_key(|(_, entries)| entries[0].last_used)?;
        Some(key)
    }

    fn drop_oldest_of(&mut self, key: PartKey) {
        let entries = self.parts.get_mut(&key).expect("only a part with entries is trimmed");
        self.bytes -= entries.remove(0).bytes;
    }
}

/// The position of the most recently used entry that serves a request.
fn position_serving(entries: &[Entry], request: &Request<'_>) -> Option<usize> {
    let (older, latest) = entries.split_at(entries.len().saturating_sub(LATEST_SEGMENTS));
    if let Some(position) = latest.iter().rposition(|entry| entry.serves(request)) {
        return Some(older.len() + position);
    }

    // The segments of one part nearly always read the same values, so one digest of the request
    // is compared with them all.
    let mut wanted = Digest::new(&older.last()?.segment, request);
    for (position, entry) in older.iter().enumerate().rev() {
        if entry.digest.values != wanted.values {
            wanted = Digest::new(&entry.segment, request);
        }
        if entry.digest == wanted && entry.serves(request) {
            return Some(position);
        }
    }
    None
}

/// A summary of a request, as one segment sees it. All the requests that the segment serves have the
/// same digest, so a search can pass over most segments without reading them.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Digest {
    /// A hash of which values the segment has compiled in, and of which it reads.
    values: u64,
    /// A hash of the shapes of those values, and of the elements of small ones that are compiled in.
    contents: u64,
}

impl Digest {
    fn new(segment: &Segment, request: &Request<'_>) -> Self {
        let fixed_values = segment.fixed.iter().map(|fixed| fixed.value);
        let input_values = segment.inputs.iter().copied();
        let values = mix(hash_list(fixed_values.clone()), hash_list(input_values.clone()));

        let mut contents = 0;
        for known in fixed_values.filter_map(request.known) {
            contents = mix(contents, hash_list(known.shape().iter().copied()));
            if let Some(elements) = known.view().and_then(|view| hash_small(&view)) {
                contents = mix(contents, elements);
            }
        }
        for known in input_values.filter_map(request.known) {
            contents = mix(contents, hash_list(known.shape().iter().copied()));
        }
        Self { values, contents }
    }
}

/// A segment, with the parts of its request that the segment does not record itself.
struct Entry {
    rest: Arc<Rest>,
    workers: usize,
    is_first: bool,
    /// Whether the segment writes into the caller's own tensors.
    has_destinations: bool,
    segment: Arc<Segment>,
    /// The digest of the request that the segment was compiled for.
    digest: Digest,
    /// About how many bytes the segment takes.
    bytes: usize,
    /// The cache's clock when the entry was last used.
    last_used: u64,
}

impl Entry {
    /// Whether the segment is valid for a request. The tests that fail soonest come first.
    fn serves(&self, request: &Request<'_>) -> bool {
        self.workers == request.workers
            && self.is_first == request.is_first
            && self.has_destinations == request.output_layouts.is_some()
            && self.segment.fixed.iter().all(|fixed| is_unchanged(fixed, request))
            && self.has_input_layouts_of(request)
            && self.has_permissions_of(request)
            && self.rest == *request.rest
            && self.has_output_layouts_of(request)
    }

    fn has_input_layouts_of(&self, request: &Request<'_>) -> bool {
        let mut inputs = zip(&self.segment.inputs, &self.segment.executable.inputs);
        inputs.all(|(&value, compiled)| match (request.known)(value) {
            Some(Known::Layout(layout)) => same_strides(layout, &compiled.layout),
            Some(Known::Data(view)) => same_strides(view.layout(), &compiled.layout),
            Some(Known::Constant(_)) | None => false,
        })
    }

    fn has_permissions_of(&self, request: &Request<'_>) -> bool {
        let mut inputs = zip(&self.segment.inputs, &self.segment.permissions);
        inputs.all(|(&value, &permission)| {
            (request.is_carried)(value) == (permission > Permission::Read)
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
        Some(Known::Constant(tensor)) => {
            fixed.was_constant && same_bits(tensor.view(), fixed.tensor.view())
        }
        Some(Known::Data(view)) => !fixed.was_constant && same_bits(view, fixed.tensor.view()),
        Some(Known::Layout(_)) | None => false,
    }
}

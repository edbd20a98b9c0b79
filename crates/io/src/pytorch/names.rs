//! Finds the tensors in a pickle, and gives each the dotted path that leads to it.

use std::collections::HashSet;

use super::key::spell_key;
use super::pickle::{Id, Object, Pair, Pickle, Value};
use super::record::Records;
use crate::error::{Result, refuse};

const MAX_DEPTH: usize = 128;
const MAX_NAME_BYTES: usize = 1024;
pub(super) const MAX_TENSORS: usize = 1 << 18;

/// The limit on the work of a walk. A shared container is walked once for each path that leads to
/// it, and there can be exponentially many. Visiting a value is one step, and the next three
/// constants turn other work into steps.
const MAX_STEPS: usize = 1 << 25;
/// Looking through this many ancestors for a cycle is one step.
const ANCESTORS_PER_STEP: usize = 8;
/// Copying this many bytes of a name is one step.
const NAME_BYTES_PER_STEP: usize = 16;
/// Hashing the name of a module's buffer is this many steps.
const STEPS_PER_HASH: usize = 8;

/// A tensor's record in a pickle, with the dotted path that leads to it.
pub(super) struct FoundTensor {
    /// The path, which is empty for a tensor that is the whole pickle.
    pub(super) name: String,
    pub(super) id: Id,
}

/// Finds every tensor, in the order in which they were saved.
pub(super) fn find_tensors(records: &Records) -> Result<Vec<FoundTensor>> {
    let mut walk = Walk {
        records,
        leads_to_tensor: values_leading_to_tensors(records),
        ancestors: Vec::new(),
        name: String::new(),
        steps: 0,
        found: Vec::new(),
    };
    walk.visit(records.pickle.root)?;
    Ok(walk.found)
}

/// For each value, whether any tensor can be reached from it. Checkpoints carry tangles of
/// trainers and loggers that hold none, and this keeps the walk out of them.
///
/// It starts from the tensors, and marks their parents, then the parents of those, and so on.
fn values_leading_to_tensors(records: &Records) -> Vec<bool> {
    let value_count = records.pickle.values.len();
    let edges = edges_by_child(records.pickle);

    let mut leads_to_tensor = vec![false; value_count];
    let mut pending: Vec<Id> = (0..value_count).filter(|&id| records.is_tensor(id)).collect();
    while let Some(id) = pending.pop() {
        if leads_to_tensor[id] {
            continue;
        }
        leads_to_tensor[id] = true;
        let first = edges.partition_point(|edge| edge.child < id);
        let to_parents = edges[first..].iter().take_while(|edge| edge.child == id);
        pending.extend(to_parents.map(|edge| edge.parent));
    }
    leads_to_tensor
}

/// A link from a container in a pickle to a value that it holds.
struct Edge {
    parent: Id,
    child: Id,
}

/// Every edge that a walk can follow, sorted by child.
fn edges_by_child(pickle: &Pickle) -> Vec<Edge> {
    let mut edges = Vec::new();
    for parent in 0..pickle.values.len() {
        let mut children = pickle.items(parent).to_vec();
        children.extend(pickle.pairs(parent).iter().map(|pair| pair.value));
        if let Some(object) = pickle.object(parent) {
            children.push(object.arguments);
            children.extend(&object.items);
            if let Some(state) = object.state {
                children.push(state);
            }
        }
        edges.extend(children.into_iter().map(|child| Edge { parent, child }));
    }
    edges.sort_unstable_by_key(|edge| edge.child);
    edges
}

/// A depth-first walk from the root of a pickle.
struct Walk<'a> {
    records: &'a Records<'a>,
    /// For each value, whether any tensor can be reached from it.
    leads_to_tensor: Vec<bool>,
    /// The containers on the way from the root to the current value.
    ancestors: Vec<Id>,
    /// The dotted path of the current value.
    name: String,
    /// The work done so far, which counts against [`MAX_STEPS`].
    steps: usize,
    found: Vec<FoundTensor>,
}

impl Walk<'_> {
    /// Visits a value under the current name.
    fn visit(&mut self, id: Id) -> Result<()> {
        self.spend(1 + self.ancestors.len() / ANCESTORS_PER_STEP)?;
        if !self.leads_to_tensor[id] || self.ancestors.contains(&id) {
            return Ok(());
        }

        if self.records.is_tensor(id) {
            if self.found.len() == MAX_TENSORS {
                refuse!("the checkpoint is past the limit of {MAX_TENSORS} tensors");
            }
            self.found.push(FoundTensor { name: self.name.clone(), id });
            return Ok(());
        }

        if self.ancestors.len() == MAX_DEPTH {
            refuse!("the checkpoint is nested past the limit of {MAX_DEPTH} levels");
        }
        self.ancestors.push(id);
        match &self.records.pickle.values[id] {
            Value::Sequence(items) => self.visit_items(items)?,
            Value::Dict(pairs) => self.visit_pairs(pairs)?,
            Value::Object(object) => self.visit_object(object)?,
            _ => {}
        }
        self.ancestors.pop();
        Ok(())
    }

    /// Counts some work, and refuses to go on past the limit.
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            refuse!("the checkpoint's containers are shared past the limit of {MAX_STEPS} paths");
        }
        Ok(())
    }

    /// Visits the value at `position` in a container. Its name ends in its key if it has one, and
    /// otherwise in its position.
    fn visit_child(&mut self, key: Option<Id>, position: usize, id: Id) -> Result<()> {
        if !self.leads_to_tensor[id] {
            return self.spend(1);
        }

        let pickle = self.records.pickle;
        let last_part = match key {
            // A bare position would be mistaken for a key that is that number.
            Some(key) => spell_key(pickle, key).unwrap_or_else(|| format!("<key {position}>")),
            None => position.to_string(),
        };
        self.spend(last_part.len() / NAME_BYTES_PER_STEP)?;

        let parent_name_len = self.name.len();
        if !self.name.is_empty() {
            self.name.push('.');
        }
        self.name.push_str(&last_part);
        if self.name.len() > MAX_NAME_BYTES {
            refuse!("the name \"{:.60}…\" is past the limit of {MAX_NAME_BYTES} bytes", self.name);
        }
        self.visit(id)?;
        self.name.truncate(parent_name_len);
        Ok(())
    }

    fn visit_items(&mut self, items: &[Id]) -> Result<()> {
        for (position, &item) in items.iter().enumerate() {
            self.visit_child(None, position, item)?;
        }
        Ok(())
    }

    fn visit_pairs(&mut self, pairs: &[Pair]) -> Result<()> {
        for (position, pair) in pairs.iter().enumerate() {
            self.visit_child(Some(pair.key), position, pair.value)?;
        }
        Ok(())
    }

    fn visit_object(&mut self, object: &Object) -> Result<()> {
        let pickle = self.records.pickle;
        if let Some(state) = object.state {
            self.spend(pickle.pairs(state).len())?;
            let is_module = pickle.lookup(state, "_parameters").is_some()
                && pickle.lookup(state, "_modules").is_some();
            if is_module {
                return self.visit_module(state);
            }
        }

        self.visit_items(pickle.items(object.arguments))?;
        self.visit_items(&object.items)?;
        self.visit_pairs(&object.pairs)?;

        // Some dictionaries mirror their keys as attributes, which would name each tensor twice.
        let has_tensors_under_keys =
            object.pairs.iter().any(|pair| self.leads_to_tensor[pair.value]);
        if !has_tensors_under_keys && let Some(state) = object.state {
            self.visit(state)?;
        }
        Ok(())
    }

    /// Visits what a `torch.nn.Module` with this state would put in its `state_dict()`.
    fn visit_module(&mut self, state: Id) -> Result<()> {
        let pickle = self.records.pickle;
        let buffers = self.persistent_buffers(state)?;
        self.visit_pairs(attribute_pairs(pickle, state, "_parameters"))?;
        self.visit_pairs(&buffers)?;
        self.visit_pairs(attribute_pairs(pickle, state, "_modules"))
    }

    /// A module's buffers, without those that it has marked as not to be saved.
    fn persistent_buffers(&mut self, state: Id) -> Result<Vec<Pair>> {
        let pickle = self.records.pickle;
        let buffers = attribute_pairs(pickle, state, "_buffers");
        let excluded = match pickle.lookup(state, "_non_persistent_buffers_set") {
            Some(set) => set_items(pickle, set),
            None => &[],
        };
        self.spend(STEPS_PER_HASH * (excluded.len() + buffers.len()))?;

        // A text that is too long to be a name is not hashed, which bounds the work.
        let name_of = |id: Id| pickle.text(id).filter(|name| name.len() <= MAX_NAME_BYTES);
        let excluded: HashSet<&str> = excluded.iter().filter_map(|&id| name_of(id)).collect();
        let is_excluded = |key: Id| name_of(key).is_some_and(|name| excluded.contains(name));
        Ok(buffers.iter().copied().filter(|buffer| !is_excluded(buffer.key)).collect())
    }
}

/// The pairs of the dictionary that an object with this state has as the attribute `name`.
fn attribute_pairs<'a>(pickle: &'a Pickle, state: Id, name: &str) -> &'a [Pair] {
    match pickle.lookup(state, name) {
        Some(dictionary) => pickle.pairs(dictionary),
        None => &[],
    }
}

/// The items of a set. Protocols before 4 pickle one as the call `set([items])`.
fn set_items(pickle: &Pickle, set: Id) -> &[Id] {
    let Some(call) = pickle.object(set) else {
        return pickle.items(set);
    };
    match pickle.items(call.arguments).first() {
        Some(&list) => pickle.items(list),
        None => &[],
    }
}

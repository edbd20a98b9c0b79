//! Finds the tensors in a pickle, and gives each the dotted path that leads to it.

use std::collections::HashSet;

use super::key::spell;
use super::pickle::{Id, Object, Value};
use super::record::Records;
use crate::error::{Result, refuse};

const MAX_DEPTH: usize = 128;
const MAX_NAME_BYTES: usize = 1024;
pub(super) const MAX_TENSORS: usize = 1 << 18;
/// Shared containers are walked once for each path to them, which can be exponentially many.
const MAX_STEPS: usize = 1 << 25;

/// Every tensor with its name, in the order saved. A tensor that is the whole pickle has no name.
pub(super) fn find_tensors(records: &Records) -> Result<Vec<(String, Id)>> {
    let (leads_to_tensor, name) = (leads_to_tensor(records), String::new());
    let (ancestors, found) = (Vec::new(), Vec::new());
    let mut walk = Walk { records, leads_to_tensor, ancestors, name, steps: 0, found };
    walk.visit(records.pickle.root)?;
    Ok(walk.found)
}

/// For each value, whether any tensor can be reached from it. Checkpoints carry tangles of
/// trainers and loggers that hold none, and this keeps the walk out of them.
fn leads_to_tensor(records: &Records) -> Vec<bool> {
    let pickle = records.pickle;
    let ids = 0..pickle.values.len();
    let mut child_and_parent = Vec::new();
    for id in ids.clone() {
        let objects = pickle.object(id).into_iter();
        let parts = objects.flat_map(|it| it.items.iter().chain(&it.state).chain([&it.arguments]));
        let values = pickle.pairs(id).iter().map(|(_, value)| value);
        let children = pickle.items(id).iter().chain(values).chain(parts);
        child_and_parent.extend(children.map(|&child| (child, id)));
    }
    child_and_parent.sort_unstable();

    let mut leads = vec![false; ids.len()];
    let mut pending: Vec<Id> = ids.filter(|&id| records.is_tensor(id)).collect();
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut leads[id], true) {
            let first = child_and_parent.partition_point(|edge| edge.0 < id);
            let edges = child_and_parent[first..].iter().take_while(|edge| edge.0 == id);
            pending.extend(edges.map(|edge| edge.1));
        }
    }
    leads
}

struct Walk<'a> {
    records: &'a Records<'a>,
    leads_to_tensor: Vec<bool>,
    ancestors: Vec<Id>,
    name: String,
    steps: usize,
    found: Vec<(String, Id)>,
}

impl Walk<'_> {
    fn visit(&mut self, id: Id) -> Result<()> {
        self.spend(1 + self.ancestors.len() / 8)?;
        if !self.leads_to_tensor[id] || self.ancestors.contains(&id) {
            return Ok(());
        }
        if self.records.is_tensor(id) {
            if self.found.len() == MAX_TENSORS {
                refuse!("the checkpoint is past the limit of {MAX_TENSORS} tensors");
            }
            self.found.push((self.name.clone(), id));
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

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            refuse!("the checkpoint's containers are shared past the limit of {MAX_STEPS} paths");
        }
        Ok(())
    }

    /// Visits a value under its key, or under its position in a sequence.
    fn visit_child(&mut self, key: Option<Id>, position: usize, id: Id) -> Result<()> {
        if !self.leads_to_tensor[id] {
            return self.spend(1);
        }
        let parent_length = self.name.len();
        if parent_length > 0 {
            self.name.push('.');
        }
        let pickle = self.records.pickle;
        let part = match key {
            // A bare position would pass for the key that is that number.
            Some(key) => spell(pickle, key).unwrap_or_else(|| format!("<key {position}>")),
            None => position.to_string(),
        };
        self.spend(part.len() / 16)?;
        self.name += &part;
        if self.name.len() > MAX_NAME_BYTES {
            refuse!("the name \"{:.60}…\" is past the limit of {MAX_NAME_BYTES} bytes", self.name);
        }
        self.visit(id)?;
        self.name.truncate(parent_length);
        Ok(())
    }

    fn visit_items(&mut self, items: &[Id]) -> Result<()> {
        items.iter().enumerate().try_for_each(|(at, &item)| self.visit_child(None, at, item))
    }

    fn visit_pairs(&mut self, pairs: &[(Id, Id)]) -> Result<()> {
        let mut pairs = pairs.iter().enumerate();
        pairs.try_for_each(|(at, &(key, value))| self.visit_child(Some(key), at, value))
    }

    fn visit_object(&mut self, object: &Object) -> Result<()> {
        let pickle = self.records.pickle;
        let state = object.state.map_or(&[][..], |state| pickle.pairs(state));
        self.spend(state.len())?;
        if let Some(state) = object.state
            && pickle.lookup(state, "_parameters").is_some()
            && pickle.lookup(state, "_modules").is_some()
        {
            return self.visit_module(state);
        }

        self.visit_items(pickle.items(object.arguments))?;
        self.visit_items(&object.items)?;
        self.visit_pairs(&object.pairs)?;
        match object.state {
            // A dictionary that mirrors its keys as attributes would name each tensor twice.
            Some(state) if object.pairs.iter().all(|pair| !self.leads_to_tensor[pair.1]) => {
                self.visit(state)
            }
            _ => Ok(()),
        }
    }

    /// Visits what a `torch.nn.Module` puts in its `state_dict()`.
    fn visit_module(&mut self, state: Id) -> Result<()> {
        let pickle = self.records.pickle;
        let pairs = |key| pickle.lookup(state, key).map_or(&[][..], |table| pickle.pairs(table));
        // Protocols before 4 spell a set as a call with a list.
        let transient = pickle.lookup(state, "_non_persistent_buffers_set").and_then(|set| {
            let Some(call) = pickle.object(set) else { return Some(set) };
            pickle.items(call.arguments).first().copied()
        });
        let transient = transient.map_or(&[][..], |set| pickle.items(set));
        let name = |&id: &Id| pickle.text(id).filter(|name| name.len() <= MAX_NAME_BYTES);
        self.spend(8 * (transient.len() + pairs("_buffers").len()))?;
        let transient: HashSet<&str> = transient.iter().filter_map(name).collect();
        let is_kept = |pair: &(Id, Id)| name(&pair.0).is_none_or(|name| !transient.contains(name));
        let buffers: Vec<_> = pairs("_buffers").iter().copied().filter(is_kept).collect();

        self.visit_pairs(pairs("_parameters"))?;
        self.visit_pairs(&buffers)?;
        self.visit_pairs(pairs("_modules"))
    }
}

//! Numbers a net's values anew, without the gaps that folding and rewriting have left.

use std::mem::take;

use super::{Id, Net};

impl Net {
    /// Drops the values that no node or port refers to, and gives the others new ids in the same
    /// order. That is often most of them, and planning keeps several tables with an entry for each.
    pub(crate) fn compact(&mut self) {
        let mut is_used = vec![false; self.values.len()];
        self.for_each_reference(|id| is_used[*id] = true);

        // A value's new id is the number of used values before it.
        let mut new_ids = Vec::with_capacity(is_used.len());
        let mut used_count = 0;
        for (id, &is_used) in is_used.iter().enumerate() {
            new_ids.push(used_count);
            if is_used {
                self.values.swap(used_count, id);
                used_count += 1;
            }
        }
        self.values.truncate(used_count);
        self.for_each_reference(|id| *id = new_ids[*id]);

        for (id, bytes) in take(&mut self.held) {
            if is_used[id] {
                self.held.insert(new_ids[id], bytes);
            }
        }
        // Only lowering reads the image forms.
        self.image_forms.clear();
    }

    /// Visits each operand of each node, and each of the net's inputs and outputs.
    fn for_each_reference(&mut self, mut visit: impl FnMut(&mut Id)) {
        for node in &mut self.nodes {
            for id in node.inputs.iter_mut().chain(&mut node.outputs) {
                visit(id);
            }
        }
        for id in self.inputs.iter_mut().chain(&mut self.outputs) {
            visit(id);
        }
    }
}

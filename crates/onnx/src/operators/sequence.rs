//! Sequences of tensors, each of which is two values in the graph.

use super::*;

impl Site<'_> {
    /// Tensors as they are, and each sequence as its two values.
    pub(super) fn unpacked(&self, values: &[Value]) -> Vec<Value> {
        values
            .iter()
            .flat_map(|value| [value].into_iter().chain(self.sequences.get(value)))
            .copied()
            .collect()
    }

    pub(super) fn is_sequence(&self, value: Value) -> bool {
        self.sequences.contains_key(&value)
    }

    /// The inverse of [`unpacked`](Self::unpacked), given which values are sequences.
    pub(super) fn packed(&mut self, parts: Vec<Value>, kinds: &[bool]) -> Vec<Value> {
        let mut parts = parts.into_iter();
        let values = kinds.iter().map_while(|&is_sequence| {
            let value = parts.next()?;
            if is_sequence {
                self.sequences.insert(value, parts.next()?);
            }
            Some(value)
        });
        values.collect()
    }

    pub(super) fn empty_sequence(&mut self, of: ElementType) -> Result<Value> {
        let parts = vec![self.graph.constant(AnyTensor::zeros(of, &[0])?), self.list::<i64>(&[])?];
        Ok(self.packed(parts, &[true])[0])
    }

    pub(super) fn on_sequence(&mut self, action: Sequence, inputs: &[Value]) -> Result<Value> {
        let takes = usize::from(!matches!(action, Sequence::Of | Sequence::Split { .. }));
        if let Some(at) = (0..inputs.len()).find(|&at| self.is_sequence(inputs[at]) != (at < takes))
        {
            invalid!("input {at} must be a {}", if at < takes { "sequence" } else { "tensor" });
        }
        let inputs: Vec<_> = self.unpacked(inputs).into_iter().map(Some).collect();
        let results = self.apply_optional(Op::Sequence(action), &inputs)?;
        let gives_sequence = results.len() == 2;
        Ok(self.packed(results, &[gives_sequence])[0])
    }
}

pub(super) fn act(action: Sequence) -> Result<Recipe> {
    recipe(move |site| Ok(vec![site.on_sequence(action, &site.inputs_from(0)?)?]))
}

pub(super) fn empty(node: &mut Node) -> Result<Recipe> {
    let of = node.optional_type("dtype")?.unwrap_or(ElementType::F32);
    with_inputs(move |site, []| site.empty_sequence(of))
}

pub(super) fn split(node: &mut Node) -> Result<Recipe> {
    act(Sequence::Split { axis: node.axis("axis", 0)?, keep_axis: node.flag("keepdims", true)? })
}

pub(super) fn concat(node: &mut Node) -> Result<Recipe> {
    let axis = saturate(node.required("axis", Node::optional_int)?);
    act(Sequence::Concat { axis, new_axis: node.flag("new_axis", false)? })
}

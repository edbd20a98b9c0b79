//! Replaces each call of a function that the model defines by the function's body.

use std::collections::HashMap;

use crate::error::{Result, invalid};
use crate::proto::{Attribute, AttributeValue, FunctionProto, NodeProto, Opset};
use crate::wire::MAX_DESCRIPTION_BYTES;

const MAX_DEPTH: usize = 64;

/// The version of the standard operators among these imports.
pub(crate) fn standard_opset(opsets: &[Opset]) -> Option<i64> {
    opsets.iter().filter(|opset| opset.domain.is_empty()).map(|opset| opset.version).max()
}

pub(crate) fn inline(nodes: Vec<NodeProto>, functions: &[FunctionProto]) -> Result<Vec<NodeProto>> {
    if functions.is_empty() {
        return Ok(nodes);
    }
    let by_name =
        functions.iter().map(|f| ([&f.domain, &f.name, &f.overload].map(String::clone), f));
    let mut inliner = Inliner { functions: by_name.collect(), nodes: Vec::new(), spent: 0 };
    nodes.into_iter().try_for_each(|node| inliner.add(node, 0))?;
    Ok(inliner.nodes)
}

struct Inliner<'a> {
    functions: HashMap<[String; 3], &'a FunctionProto>,
    nodes: Vec<NodeProto>,
    /// Roughly the bytes copied so far: nested calls can grow a model exponentially.
    spent: usize,
}

impl Inliner<'_> {
    fn add(&mut self, call: NodeProto, depth: usize) -> Result<()> {
        let key = [&call.domain, &call.op_type, &call.overload].map(String::clone);
        let Some(&function) = self.functions.get(&key) else {
            self.nodes.push(call);
            return Ok(());
        };
        let name = &function.name;
        if depth == MAX_DEPTH {
            invalid!("function {name:?} is in a cycle, or nested past {MAX_DEPTH} levels");
        }
        if call.inputs.len() > function.inputs.len() || call.outputs.len() > function.outputs.len()
        {
            invalid!("node {:?} has more inputs or outputs than {name:?}", call.name);
        }
        self.spend(function.inputs.iter().chain(&function.outputs).map(text_size).sum())?;
        self.spend(size_of::<NodeProto>() + size_of_val(&function.opsets[..]))?;

        // No two calls have spent the same, which makes this unique.
        let scope = format!("{name:.64}@{}", self.spent);
        let mut names: HashMap<&str, &str> = HashMap::from([("", "")]);
        let arguments = call.inputs.iter().map(String::as_str).chain(std::iter::repeat(""));
        names.extend(function.inputs.iter().map(String::as_str).zip(arguments));
        let results = function.outputs.iter().zip(&call.outputs).filter(|(_, to)| !to.is_empty());
        for (formal, actual) in results {
            match names.get(formal.as_str()) {
                Some(&known) => self.nodes.push(identity(known, actual, call.opset)),
                None => _ = names.insert(formal, actual),
            }
        }

        let opset = standard_opset(&function.opsets).or(call.opset);
        for template in &function.nodes {
            let mut node = NodeProto { opset, attributes: Vec::new(), ..template.clone() };
            node.name = format!("{:.200}/{}", call.name, template.name);
            let labels = [&node.name, &node.op_type, &node.domain, &node.overload];
            self.spend(size_of::<NodeProto>() + labels.map(text_size).iter().sum::<usize>())?;
            for name in node.inputs.iter_mut().chain(&mut node.outputs) {
                self.spend(text_size(name))?;
                *name = names.get(name.as_str()).map_or(format!("{scope}/{name}"), |&n| n.into());
                self.spend(text_size(name))?;
            }
            for Attribute { name, value } in &template.attributes {
                self.spend(text_size(name) + value_size(value))?;
                let mut value = Some(value);
                if let Some(AttributeValue::Reference(outer)) = value {
                    self.spend(call.attributes.len() + function.defaults.len())?;
                    let mut given = call.attributes.iter().chain(&function.defaults);
                    value = given.find(|given| given.name == *outer).map(|given| &given.value);
                    self.spend(value.map_or(0, value_size))?;
                }
                let attribute = value.map(|v| Attribute { name: name.clone(), value: v.clone() });
                node.attributes.extend(attribute);
            }
            self.add(node, depth + 1)?;
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        if self.spent > MAX_DESCRIPTION_BYTES {
            let limit = MAX_DESCRIPTION_BYTES >> 20;
            invalid!("the model's functions expand past the limit of {limit} MiB of nodes");
        }
        Ok(())
    }
}

fn identity(input: &str, output: &str, opset: Option<i64>) -> NodeProto {
    let (name, op_type) = (output.into(), "Identity".into());
    let (inputs, outputs) = (vec![input.into()], vec![output.into()]);
    NodeProto { name, op_type, inputs, outputs, opset, ..NodeProto::default() }
}

fn text_size(text: &String) -> usize {
    size_of_val(text) + text.len()
}

fn value_size(value: &AttributeValue) -> usize {
    let content = match value {
        AttributeValue::Text(text) | AttributeValue::Reference(text) => text.len(),
        AttributeValue::Floats(floats) => size_of_val(&floats[..]),
        AttributeValue::Ints(ints) => size_of_val(&ints[..]),
        // Each copy of a constant is read again.
        AttributeValue::Tensor(tensor) => {
            let elements = tensor.shape.iter().fold(1, |n: usize, &size| n.saturating_mul(size));
            1024 + tensor.name.len() + elements.min(MAX_DESCRIPTION_BYTES)
        }
        _ => 0,
    };
    size_of_val(value) + content
}

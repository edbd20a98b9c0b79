//! Translates the nodes of a graph into recipes.
//!
//! `table` lists the standard operators, and `microsoft` lists those of ONNX Runtime. The other
//! modules hold the translations, by family. The comment on each translation names its operator,
//! and the oldest opset that it serves.

mod activation;
mod attention;
mod audio;
mod constant;
mod control;
mod conv;
mod elementwise;
mod experimental;
mod image;
mod index;
mod linear;
mod loss;
mod microsoft;
mod norm;
mod optional;
mod pool;
mod qlinear;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod sequence;
mod shape;
mod softmax;
mod table;
mod window;

use std::collections::HashSet;

pub(crate) use self::optional::with_optionality;
use crate::body::{Body, Initializer, TranslatedNode};
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::order::{self, GraphKind};
use crate::proto::{AttributeValue, GraphProto, NodeProto};
use crate::recipe::Recipe;
use crate::translation::Translation;

/// The newest version of the standard operators whose rules are known here.
const NEWEST_OPSET: i64 = 29;

const STANDARD_DOMAIN: &str = "";
const MICROSOFT_DOMAIN: &str = "com.microsoft";

/// The operators that may read a constant of under 8 bits. Any other operator could pass the
/// constant on as a plain 8-bit tensor, and a QuantizeLinear that took that as its zero point would
/// saturate to the wrong range.
const SUB_BYTE_READERS: [&str; 5] =
    ["QuantizeLinear", "DequantizeLinear", "Cast", "Gather", "GatherBlockQuantized"];

/// A supported ONNX operator.
struct Operator {
    name: &'static str,
    oldest_opset: i64,
    translate: Translate,
}

/// A function that reads a node's attributes, and returns the recipe that adds the node to the
/// graph.
type Translate = fn(&mut Node) -> Result<Recipe>;

/// A row of a table of operators.
const fn row(name: &'static str, oldest_opset: i64, translate: Translate) -> Operator {
    Operator { name, oldest_opset, translate }
}

fn find_operator(domain: &str, name: &str) -> Option<&'static Operator> {
    let table = match domain {
        STANDARD_DOMAIN => table::STANDARD,
        MICROSOFT_DOMAIN => microsoft::TABLE,
        _ => return None,
    };
    let position = table.binary_search_by_key(&name, |operator| operator.name).ok()?;
    Some(&table[position])
}

/// Translates a pruned graph. Errors and unsupported features go to `translation`, and the body is
/// of use only if there are none.
pub(crate) fn translate_graph(
    mut graph: GraphProto,
    kind: GraphKind,
    opset: Option<i64>,
    translation: &mut Translation,
) -> Body {
    let order = order::topological_order(&graph, kind);
    let initializers = request_initializers(&mut graph, translation);
    record_types_of_constant_nodes(&graph.nodes, translation);

    let mut translated = Vec::with_capacity(graph.nodes.len());
    for mut proto in graph.nodes {
        match translate_node(&mut proto, opset, translation) {
            Ok(Some(recipe)) => translated.push(Some(TranslatedNode { proto, recipe })),
            Ok(None) => translated.push(None),
            Err(cause) => {
                translation.record_error(cause.within(proto.label()));
                translated.push(None);
            }
        }
    }

    let nodes = match order {
        Ok(order) => order.into_iter().filter_map(|position| translated[position].take()).collect(),
        Err(cause) => {
            translation.record_error(cause);
            Vec::new()
        }
    };
    Body {
        inputs: graph.inputs,
        outputs: graph.outputs,
        initializers,
        nodes,
        is_in_function: graph.is_in_function,
    }
}

/// Takes the initializers out of a graph, and asks for those that it uses to be read.
fn request_initializers(graph: &mut GraphProto, translation: &mut Translation) -> Vec<Initializer> {
    let tensors = std::mem::take(&mut graph.initializers);

    // Of two initializers with one name the last counts, so the search runs backwards.
    let mut wanted_names: HashSet<_> = graph.names_read().collect();
    let mut used = Vec::new();
    for tensor in tensors.into_iter().rev() {
        if wanted_names.remove(&tensor.name) {
            used.push(tensor);
        }
    }
    used.reverse();

    let mut initializers = Vec::new();
    for tensor in used {
        let name = tensor.name.clone();
        translation.record_constant_type(&name, tensor.data_type);
        let position = translation.request_tensor(tensor);
        initializers.push(Initializer { name, position });
    }
    initializers
}

/// Records the type of each node's result that is given by a tensor attribute, as a Constant's is.
fn record_types_of_constant_nodes(nodes: &[NodeProto], translation: &mut Translation) {
    for node in nodes {
        if let Some(attribute) = node.attributes.first()
            && let AttributeValue::Tensor(tensor) = &attribute.value
            && let Some(name) = node.outputs.first()
        {
            translation.record_constant_type(name, tensor.data_type);
        }
    }
}

/// Translates one node. If its operator is not supported, this reports that and returns `None`.
fn translate_node(
    proto: &mut NodeProto,
    graph_opset: Option<i64>,
    translation: &mut Translation,
) -> Result<Option<Recipe>> {
    let opset = proto.opset.or(graph_opset);
    let operator = match supported_operator(proto, opset) {
        Ok(operator) => operator,
        Err(feature) => {
            translation.unsupported.add(feature, "node", &proto.name);
            return Ok(None);
        }
    };
    if opset.is_none() && proto.domain == STANDARD_DOMAIN {
        invalid!("the model names no opset, so it may be truncated");
    }
    let reads_sub_bytes = proto.inputs.iter().any(|name| translation.sub_byte_bits(name).is_some());

    let mut node = Node { opset: opset.unwrap_or(NEWEST_OPSET), proto, translation };
    if reads_sub_bytes && !SUB_BYTE_READERS.contains(&operator.name) {
        node.report_unsupported("integers of under 8 bits");
    }
    let recipe = (operator.translate)(&mut node)?;
    node.report_unread_attributes();
    Ok(Some(recipe))
}

/// Finds a node's operator. The error is a phrase for the list of unsupported features.
fn supported_operator(node: &NodeProto, opset: Option<i64>) -> Result<&'static Operator, String> {
    if node.domain == "com.microsoft.nchwc" {
        let feature = "the nchwc operators that ONNX Runtime makes for one machine; have it save the \
                       model at the extended level of optimisation";
        return Err(feature.to_owned());
    }

    let name = node.op_type.escape_debug();
    let Some(operator) = find_operator(&node.domain, &node.op_type) else {
        if node.domain == STANDARD_DOMAIN {
            return Err(format!("operator {name}"));
        }
        return Err(format!("operator {}.{name}", node.domain.escape_debug()));
    };

    let oldest = operator.oldest_opset;
    match opset {
        Some(opset) if opset > NEWEST_OPSET => {
            Err(format!("opset {opset}, which is newer than {NEWEST_OPSET}"))
        }
        Some(opset) if opset < oldest => {
            Err(format!("operator {name} at opset {opset}, which is older than {oldest}"))
        }
        _ => Ok(operator),
    }
}

#[cfg(test)]
mod tests {
    use super::{Operator, microsoft, table};

    fn names(table: &[Operator]) -> Vec<&str> {
        table.iter().map(|operator| operator.name).collect()
    }

    /// The sorted names in the second column of the first Markdown table under a heading.
    fn names_under<'a>(manual: &'a str, heading: &str) -> Vec<&'a str> {
        let section = manual.lines().skip_while(|line| *line != heading);
        let table_lines = section
            .skip_while(|line| !line.starts_with('|'))
            .take_while(|line| line.starts_with('|'));

        let mut names = Vec::new();
        // The first two lines are the table's header and its rule.
        for line in table_lines.skip(2) {
            let cell = line.split('|').nth(2).unwrap();
            names.extend(cell.trim().split(", "));
        }
        names.sort_unstable();
        names
    }

    #[test]
    fn the_tables_can_be_searched() {
        for table in [table::STANDARD, microsoft::TABLE] {
            assert!(names(table).is_sorted_by(|earlier, later| earlier < later));
        }
    }

    #[test]
    fn the_manual_lists_every_operator_once() {
        let manual = include_str!("../../../docs/operators.md");
        assert_eq!(names_under(manual, "## Operators"), names(table::STANDARD));
        assert_eq!(
            names_under(manual, "## Files from ONNX Runtime's optimiser"),
            names(microsoft::TABLE)
        );
        assert!(manual.contains(&format!("There are {}.", table::STANDARD.len())));
    }
}

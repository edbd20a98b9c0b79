//! Puts the nodes of a model that was exported for training into evaluation mode.

use std::collections::HashSet;

use crate::proto::{AttributeValue, NodeProto};

/// Batch norms get to use their running averages, and dropouts to drop nothing, also in subgraphs.
/// `outputs` are the names that are read from outside these nodes.
pub(crate) fn switch<'a>(
    nodes: &mut Vec<NodeProto>,
    outputs: impl IntoIterator<Item = &'a String>,
) {
    let mut read: HashSet<String> = outputs.into_iter().cloned().collect();
    collect_reads(nodes, &mut read);
    switch_nodes(nodes, &read);
}

fn collect_reads(nodes: &[NodeProto], read: &mut HashSet<String>) {
    for node in nodes {
        read.extend(node.inputs.iter().cloned());
        for attribute in &node.attributes {
            if let AttributeValue::Graph(graph) = &attribute.value {
                read.extend(graph.outputs.iter().map(|output| output.name.clone()));
                collect_reads(&graph.nodes, read);
            }
        }
    }
}

fn switch_nodes(nodes: &mut Vec<NodeProto>, read: &HashSet<String>) {
    for mut node in std::mem::take(nodes) {
        for graph in node.subgraphs() {
            switch_nodes(&mut graph.nodes, read);
        }
        if node.is("Dropout") {
            // The third input is `training_mode`, which is false if it is left out.
            node.inputs.truncate(2);
        } else if node.is("BatchNormalization") && node.inputs.len() == 5 {
            node.attributes.retain(|attribute| attribute.name != "training_mode");
            nodes.extend(take_statistics(&mut node, read));
        }
        nodes.push(node);
    }
}

/// In evaluation mode a batch norm has one output. Its further ones are means and variances in
/// turn, and whatever reads them gets the running averages.
fn take_statistics(norm: &mut NodeProto, read: &HashSet<String>) -> Vec<NodeProto> {
    let statistics = norm.outputs.split_off(norm.outputs.len().min(1));
    let averages = norm.inputs[3..].iter().cycle();
    let mut identities = Vec::new();
    for (statistic, average) in statistics.into_iter().zip(averages) {
        if !statistic.is_empty() && read.contains(&statistic) {
            identities.push(NodeProto {
                name: statistic.clone(),
                op_type: "Identity".into(),
                inputs: vec![average.clone()],
                outputs: vec![statistic],
                opset: norm.opset,
                ..NodeProto::default()
            });
        }
    }
    identities
}

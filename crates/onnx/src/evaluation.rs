//! Puts the nodes of a model that was exported for training into evaluation mode.

use std::collections::HashSet;

use crate::proto::NodeProto;

/// The number of inputs of a batch norm: the values, the scale, the bias, and the running mean and
/// variance.
const BATCH_NORM_INPUTS: usize = 5;

/// The position of a batch norm's running mean among its inputs. The running variance follows it.
const RUNNING_MEAN: usize = 3;

/// Makes batch norms use their running averages, and dropouts drop nothing, also in subgraphs.
/// `outputs` are the names that are read from outside these nodes.
pub(crate) fn switch_to_evaluation<'a>(
    nodes: &mut Vec<NodeProto>,
    outputs: impl IntoIterator<Item = &'a String>,
) {
    let mut names_read: HashSet<String> = outputs.into_iter().cloned().collect();
    collect_names_read(nodes, &mut names_read);
    switch_nodes(nodes, &names_read);
}

fn collect_names_read(nodes: &[NodeProto], names_read: &mut HashSet<String>) {
    for node in nodes {
        names_read.extend(node.inputs.iter().cloned());
        for subgraph in node.subgraphs() {
            names_read.extend(subgraph.outputs.iter().map(|output| output.name.clone()));
            collect_names_read(&subgraph.nodes, names_read);
        }
    }
}

fn switch_nodes(nodes: &mut Vec<NodeProto>, names_read: &HashSet<String>) {
    for mut node in std::mem::take(nodes) {
        for subgraph in node.subgraphs_mut() {
            switch_nodes(&mut subgraph.nodes, names_read);
        }
        if node.is("Dropout") {
            // The third input is `training_mode`, which is false if it is left out.
            node.inputs.truncate(2);
        } else if node.is("BatchNormalization") && node.inputs.len() == BATCH_NORM_INPUTS {
            node.attributes.retain(|attribute| attribute.name != "training_mode");
            nodes.extend(replace_statistics(&mut node, names_read));
        }
        nodes.push(node);
    }
}

/// Removes a batch norm's outputs after the first, which evaluation mode does not have. Those
/// outputs alternate between a mean and a variance. For each one that is read, this returns an
/// Identity node that defines it as the running mean or the running variance.
fn replace_statistics(norm: &mut NodeProto, names_read: &HashSet<String>) -> Vec<NodeProto> {
    let running_mean_and_variance = &norm.inputs[RUNNING_MEAN..];
    let statistics = norm.outputs.iter().skip(1);

    let mut identities = Vec::new();
    for (statistic, average) in statistics.zip(running_mean_and_variance.iter().cycle()) {
        if !statistic.is_empty() && names_read.contains(statistic) {
            identities.push(NodeProto::identity(average, statistic, norm.opset));
        }
    }
    norm.outputs.truncate(1);
    identities
}

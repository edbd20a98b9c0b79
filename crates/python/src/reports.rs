//! Ports, plans and provenance as dictionaries, with the fields of the classes in `bandwise._reports`.

use bandwise::graph::{self, ChainInfo, Dim, StepInfo, Summary};
use pyo3::prelude::*;

use crate::arrays::dtype_name;

#[derive(IntoPyObject)]
pub(crate) struct Port {
    name: String,
    dtype: &'static str,
    shape: Option<Vec<Option<Axis>>>,
    is_sequence: bool,
    is_optional: bool,
}

#[derive(IntoPyObject)]
enum Axis {
    Fixed(usize),
    Named(String),
}

impl Port {
    pub(crate) fn all(ports: &[graph::Port]) -> Vec<Self> {
        ports.iter().map(Self::new).collect()
    }

    fn new(port: &graph::Port) -> Self {
        Self {
            name: port.name().to_owned(),
            dtype: dtype_name(port.element_type()),
            shape: port.shape().map(|dims| dims.iter().map(Axis::new).collect()),
            is_sequence: port.is_sequence(),
            is_optional: port.is_optional(),
        }
    }
}

impl Axis {
    fn new(dim: &Dim) -> Option<Self> {
        match dim {
            Dim::Fixed(size) => Some(Self::Fixed(*size)),
            Dim::Named(name) => Some(Self::Named(name.clone())),
            _ => None,
        }
    }
}

#[derive(IntoPyObject)]
pub(crate) struct Provenance {
    producer: String,
    producer_version: String,
    domain: String,
    version: Option<i64>,
    description: String,
    graph_name: String,
    graph_description: String,
}

impl Provenance {
    pub(crate) fn new(provenance: graph::Provenance) -> Self {
        Self {
            producer: provenance.producer,
            producer_version: provenance.producer_version,
            domain: provenance.domain,
            version: provenance.version,
            description: provenance.description,
            graph_name: provenance.graph_name,
            graph_description: provenance.graph_description,
        }
    }
}

#[derive(IntoPyObject)]
pub(crate) struct Step {
    name: String,
    kind: String,
    dtype: &'static str,
    shape: Vec<usize>,
    multiply_adds: u64,
    predicted_seconds: f64,
    seconds: Option<f64>,
}

impl Step {
    pub(crate) fn new(step: &StepInfo) -> Self {
        Self {
            name: step.name().to_owned(),
            kind: step.kind().to_owned(),
            dtype: dtype_name(step.element_type()),
            shape: step.shape().to_vec(),
            multiply_adds: step.multiply_adds(),
            predicted_seconds: step.predicted_time().as_secs_f64(),
            seconds: step.time().map(|time| time.as_secs_f64()),
        }
    }
}

#[derive(IntoPyObject)]
struct Chain {
    steps: Vec<usize>,
    band_rows: Vec<usize>,
    tiles: [usize; 2],
    thread_groups: usize,
    group_size: usize,
    buffer_bytes: usize,
    predicted_seconds: f64,
}

impl Chain {
    fn new(chain: &ChainInfo) -> Self {
        Self {
            steps: chain.steps.clone().collect(),
            band_rows: chain.stages.iter().map(|stage| stage.band_rows).collect(),
            tiles: chain.tiles,
            thread_groups: chain.crews,
            group_size: chain.team,
            buffer_bytes: chain.ring_bytes,
            predicted_seconds: chain.predicted_time.as_secs_f64(),
        }
    }
}

#[derive(IntoPyObject)]
pub(crate) struct Plan {
    output_shapes: Vec<(String, Option<Vec<usize>>)>,
    workspace_bytes: usize,
    predicted_seconds: f64,
    steps: Vec<Step>,
    chains: Vec<Chain>,
}

impl Plan {
    pub(crate) fn new(summary: &Summary, outputs: &[graph::Port]) -> Self {
        let mut output_shapes = Vec::with_capacity(outputs.len());
        for port in outputs {
            let shape = summary.output_shape(port.name()).map(<[usize]>::to_vec);
            output_shapes.push((port.name().to_owned(), shape));
        }
        Self {
            output_shapes,
            workspace_bytes: summary.workspace_bytes(),
            predicted_seconds: summary.predicted_time().as_secs_f64(),
            steps: summary.steps().iter().map(Step::new).collect(),
            chains: summary.chains().iter().map(Chain::new).collect(),
        }
    }
}

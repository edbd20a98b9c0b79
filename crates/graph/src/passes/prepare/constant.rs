//! A constant as the passes that pack weights see it: either in memory, or still in its file.

use std::collections::HashMap;
use std::ops::Range;

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_view::{DynView, Layout};

use crate::error::Fault;
use crate::ir::op::Deferred;
use crate::ir::{Graph, Op};

/// About how many elements a pass over a large matrix takes at once. They stay in cache.
const CHUNK_LEN: usize = 1 << 16;

#[derive(Clone)]
pub(super) enum Constant {
    Loaded(AnyTensor),
    Deferred(Deferred),
}

/// What a constant views. Two identities are comparable only while both constants are alive.
pub(super) type Identity = (usize, ElementType, Layout);

impl Constant {
    pub(super) fn element_type(&self) -> ElementType {
        match self {
            Self::Loaded(tensor) => tensor.element_type(),
            Self::Deferred(tensor) => tensor.element_type(),
        }
    }

    pub(super) fn layout(&self) -> &Layout {
        match self {
            Self::Loaded(tensor) => tensor.layout(),
            Self::Deferred(tensor) => tensor.layout(),
        }
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    pub(super) fn len(&self) -> usize {
        self.layout().len()
    }

    /// An address that is the same for all constants that start at one element.
    pub(super) fn address(&self) -> usize {
        match self {
            Self::Loaded(tensor) => DynView::from(tensor.view()).first().addr(),
            Self::Deferred(tensor) => tensor.address(),
        }
    }

    pub(super) fn identity(&self) -> Identity {
        (self.address(), self.element_type(), self.layout().clone())
    }

    /// Cuts the rows of a matrix that has elements into ranges that fit in cache.
    pub(super) fn row_chunks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let rows = self.shape()[0];
        let chunk_rows = CHUNK_LEN.div_ceil(self.shape()[1]);
        (0..rows).step_by(chunk_rows).map(move |first| first..rows.min(first + chunk_rows))
    }

    /// Some rows of a matrix, as a row-major tensor.
    pub(super) fn rows(&self, rows: Range<usize>) -> Result<AnyTensor, Fault> {
        match self {
            Self::Loaded(tensor) => {
                let layout = tensor.layout().clone().narrow(0, rows)?;
                Ok(tensor.with_layout(layout)?.to_row_major()?)
            }
            Self::Deferred(tensor) => {
                let row_len = tensor.shape()[1];
                let mut part = AnyTensor::zeros(tensor.element_type(), &[rows.len(), row_len])?;
                tensor.read_into(rows.start * row_len..rows.end * row_len, &mut part)?;
                Ok(part)
            }
        }
    }
}

/// Finds the constants of a graph among its values, whether or not they have been read.
pub(super) struct ConstantFinder {
    deferred: HashMap<usize, Deferred>,
}

impl ConstantFinder {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut deferred = HashMap::new();
        for node in &graph.nodes {
            if let Op::Deferred(tensor) = &node.op {
                deferred.insert(node.outputs[0], tensor.clone());
            }
        }
        Self { deferred }
    }

    /// The constant behind a value of the graph that the finder was made for, if it has one.
    pub(super) fn find(&self, graph: &Graph, value: usize) -> Option<Constant> {
        match &graph.constants[value] {
            Some(tensor) => Some(Constant::Loaded(tensor.clone())),
            None => self.deferred.get(&value).cloned().map(Constant::Deferred),
        }
    }
}

pub(crate) fn is_half(element_type: ElementType) -> bool {
    matches!(element_type, ElementType::F16 | ElementType::BF16)
}

//! Matches what a caller gives by name to a model's inputs and outputs, and checks it.

use bandwise_storage::ElementType;

use crate::error::{Error, Result};
use crate::ir::Port;

/// Whether ports are a model's inputs or its outputs. That decides how their errors read.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Input,
    Output,
}

impl Side {
    /// Puts named items in the order of the ports. Each port must be named exactly once.
    pub(super) fn arrange<T>(
        self,
        ports: &[Port],
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>> {
        self.arrange_or(ports, named, |_| None)
    }

    /// Does what [`arrange`](Self::arrange) does, but a port that has a `default` need not be named.
    pub(super) fn arrange_or<T>(
        self,
        ports: &[Port],
        named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        default: impl Fn(&Port) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut slots: Vec<Option<T>> = ports.iter().map(|_| None).collect();
        for (given_position, (name, item)) in named.into_iter().enumerate() {
            let name = name.as_ref();
            let Some(position) = find_port(ports, name, given_position) else {
                return Err(self.error_listing(ports, name, "is unknown"));
            };
            if slots[position].is_some() {
                return Err(self.error(name, "was given twice"));
            }
            slots[position] = Some(item);
        }

        slots
            .into_iter()
            .zip(ports)
            .map(|(slot, port)| {
                slot.or_else(|| default(port))
                    .ok_or_else(|| self.error_listing(ports, port.name(), "is missing"))
            })
            .collect()
    }

    /// The position of the port with this name.
    pub(super) fn position(self, ports: &[Port], name: &str) -> Result<usize> {
        find_port(ports, name, 0).ok_or_else(|| self.error_listing(ports, name, "is unknown"))
    }

    /// Checks that a tensor for a port holds the port's element type.
    pub(super) fn check_type(self, port: &Port, found: ElementType) -> Result<()> {
        if port.element_type() == found {
            return Ok(());
        }
        Err(self.error(port.name(), &format!("holds {found}, but the model expects {port}")))
    }

    /// Refuses a sequence or an optional value. `caller` names what takes only tensors.
    pub(super) fn require_tensor(self, port: &Port, caller: &str) -> Result<()> {
        if !port.is_container() {
            return Ok(());
        }
        let kind = if port.is_sequence() { "a sequence" } else { "optional" };
        Err(self.error(port.name(), &format!("is {kind}, but {caller} takes only tensors")))
    }

    /// An error of the port with this name.
    pub(super) fn error(self, name: &str, problem: &str) -> Error {
        match self {
            Self::Input => Error::Input(format!("input {name:?} {problem}")),
            Self::Output => Error::Output(format!("output {name:?} {problem}")),
        }
    }

    /// An error that also lists the ports that there are.
    fn error_listing(self, ports: &[Port], name: &str, problem: &str) -> Error {
        let descriptions: Vec<_> = ports.iter().map(Port::to_string).collect();
        self.error(name, &format!("{problem}; the model has {{{}}}", descriptions.join("; ")))
    }
}

/// The position of the port with this name. The search starts at `likely_position` and wraps round,
/// so that ports that are given in their own order are each found at once.
fn find_port(ports: &[Port], name: &str, likely_position: usize) -> Option<usize> {
    let start = likely_position.min(ports.len());
    (start..ports.len()).chain(0..start).find(|&position| ports[position].name() == name)
}

/// Checks that a tensor for an input has the declared shape.
pub(super) fn check_input_shape(port: &Port, shape: &[usize]) -> Result<()> {
    if port.accepts(shape) {
        return Ok(());
    }
    Err(Side::Input
        .error(port.name(), &format!("has shape {shape:?}, but the model expects {port}")))
}

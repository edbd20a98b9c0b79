//! Finds out whether all the readers of a value want the same thing of it.

use crate::ir::Net;

/// What the readers of a value have wished for so far, in a pass from the last node to the first.
#[derive(Clone, Copy)]
pub(super) enum Consensus<T> {
    NoReaders,
    /// Every reader has this wish.
    Agreed(T),
    /// Two readers have different wishes, or one needs the value as it is.
    Vetoed,
}

impl<T: Copy + PartialEq> Consensus<T> {
    /// The starting state for each of a net's values. The net's outputs are needed as they are.
    pub(super) fn for_values(net: &Net) -> Vec<Self> {
        let mut states = vec![Self::NoReaders; net.values.len()];
        for &output in &net.outputs {
            states[output] = Self::Vetoed;
        }
        states
    }

    /// Adds a reader, whose wish is `None` if it needs the value as it is.
    pub(super) fn add_reader(&mut self, wish: Option<T>) {
        *self = match (*self, wish) {
            (Self::NoReaders, Some(wish)) => Self::Agreed(wish),
            (Self::Agreed(agreed), Some(wish)) if agreed == wish => Self::Agreed(agreed),
            _ => Self::Vetoed,
        };
    }

    /// The wish that all readers share, if there is one.
    pub(super) fn agreed(self) -> Option<T> {
        match self {
            Self::Agreed(wish) => Some(wish),
            Self::NoReaders | Self::Vetoed => None,
        }
    }
}

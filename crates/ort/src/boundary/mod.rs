//! The boundary with C: arguments are checked on their way in, and no panic gets out.

mod arguments;
mod entry;

pub(crate) use arguments::{Argument, Array, Out, OutArray, Text};
pub(crate) use entry::{
    Entry, Name, catch_panic, checked, create_status, not_implemented, release, status_of,
};

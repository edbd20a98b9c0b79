//! Zip archives, which both `.npz` files and PyTorch's checkpoints are.
//!
//! `rawzip` reads them, since it hands over every record as it is and leaves the checks to its
//! caller. `zip` writes them, since `rawzip` cannot both keep a name such as `/stem/größe` as it
//! is and mark it as UTF-8, which NumPy needs.

mod deferred;
mod reader;
mod writer;

pub(crate) use reader::{Archive, has_signature};
pub(crate) use writer::{ArchiveWriter, MAX_NAME_BYTES};

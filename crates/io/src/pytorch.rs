//! PyTorch's checkpoints.
//!
//! A checkpoint holds a pickle and some *storages*, which are flat arrays of elements. The pickle
//! describes each tensor as a strided view of a storage. There are three containers for them.
//!
//! | Module | Job |
//! |---|---|
//! | `zipped`, `stream`, `tarred` | The containers, from the newest to the oldest |
//! | `flat` | What the two older containers share |
//! | `listing` | The entries of a checkpoint, checked against its storages |
//! | `names`, `key` | Finding the tensors in a pickle, and naming them |
//! | `record` | Recognising the calls by which PyTorch rebuilds a tensor |
//! | `types` | PyTorch's names for element types |
//! | `view`, `gather` | Reading a strided view out of its storage |
//! | `pickle` | Python's pickle format |

mod flat;
mod gather;
mod key;
mod listing;
mod names;
mod pickle;
mod record;
pub(crate) mod stream;
pub(crate) mod tarred;
mod types;
mod view;
pub(crate) mod zipped;

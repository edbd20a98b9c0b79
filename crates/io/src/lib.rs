//! Tensor files: `.npy`, `.npz` and safetensors both ways, and PyTorch checkpoints for reading.
//!
//! This is Bandwise's file layer. It stands on `bandwise-tensor`, and knows nothing of graphs.
//!
//! - Elements stream between the file and the tensor, with no second copy in memory.
//! - A file that is written appears whole or not at all.
//! - Nothing in a checkpoint is run. Its tensors get dotted names, such as `model.conv1.weight`,
//!   through dictionaries, lists and whole pickled modules.
//! - [`MappedNpy`] and [`MappedNpyMut`] give views of arrays that are larger than memory.
//!
//! ```
//! use bandwise_io::Reader;
//! use bandwise_tensor::Tensor;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("layer.safetensors");
//! let weight = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let bias = Tensor::from_vec(vec![0.5f32, -0.5], &[2])?;
//! bandwise_io::write(&path, [("weight", &weight), ("bias", &bias)])?;
//!
//! let mut file = Reader::open(&path)?;
//! assert_eq!(file.entries()[0].shape(), [2, 2]);
//! assert_eq!(file.read("bias")?.into_typed::<f32>()?, bias);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod archive;
mod atomic;
mod contents;
mod drafts;
mod elements;
mod entry;
mod error;
mod format;
mod npy;
mod npz;
mod paths;
mod pytorch;
mod reader;
mod safetensors;
mod source;
mod writer;

pub use atomic::write_bytes;
pub use drafts::abandon_drafts;
pub use entry::Entry;
pub use error::Error;
pub use format::Format;
pub use npy::{MappedNpy, MappedNpyMut};
pub use reader::{Reader, read, read_one};
pub use writer::{convert, write, write_one};

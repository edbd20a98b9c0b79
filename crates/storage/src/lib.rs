//! Element types and the memory that holds them.
//!
//! This is the bottom of the Bandwise stack. It knows nothing of shapes: `bandwise-view` adds
//! those. Every allocation here fails with an [`Error`] rather than ending the process.
//!
//! ```
//! use bandwise_storage::{Buffer, ScratchPool, Shared};
//!
//! let mut buffer = Buffer::<f32>::zeroed(1000)?;
//! assert_eq!(buffer.as_ptr() as usize % 64, 0);
//! buffer[3] = 1.5;
//!
//! let shared = Shared::from(buffer);
//! assert_eq!(shared.clone()[3], 1.5); // the clone copies no element
//!
//! let pool = ScratchPool::new();
//! let scratch = pool.take::<f32>(256)?; // goes back to the pool when dropped
//! assert_eq!(scratch.len(), 256);
//!
//! assert!(Buffer::<f64>::zeroed(usize::MAX / 16).is_err());
//! # Ok::<(), bandwise_storage::Error>(())
//! ```

mod block;
mod buffer;
mod element;
mod error;
mod free_list;
mod scratch;
mod shared;

pub use block::ALIGNMENT;
pub use buffer::{Buffer, release_spare_memory};
pub use element::{AnyOf, Element, ElementType, Family};
pub use error::Error;
pub use half::{bf16, f16};
pub use scratch::{Scratch, ScratchPool};
pub use shared::Shared;

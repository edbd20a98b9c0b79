//! What the reader of each format returns: a file's list of tensors, and a way to read them.

use bandwise_tensor::AnyTensor;

use crate::entry::Entry;
use crate::error::{Fault, Result};

/// A file whose headers have been read.
pub(crate) struct OpenFile {
    pub(crate) contents: Contents,
    pub(crate) read_tensor: ReadTensor,
}

/// A function that reads a tensor, given its position among the file's entries and that entry.
pub(crate) type ReadTensor = Box<dyn FnMut(usize, &Entry) -> Result<AnyTensor> + Send + Sync>;

/// The tensors that a file holds.
#[derive(Default)]
pub(crate) struct Contents {
    /// The tensors that can be read, in the file's order.
    pub(crate) entries: Vec<Entry>,
    /// The tensors that cannot be read.
    pub(crate) skipped: Vec<Skipped>,
}

/// A tensor of a kind that has no counterpart here, such as an array of strings.
pub(crate) struct Skipped {
    pub(crate) name: String,
    pub(crate) cause: String,
}

impl Contents {
    /// Notes that the tensor called `name` cannot be read, and why.
    pub(crate) fn skip(&mut self, name: &str, cause: String) {
        self.skipped.push(Skipped { name: name.to_owned(), cause });
    }

    /// Unwraps the description of the tensor called `name`. If the tensor is of an unsupported
    /// kind, this notes it as skipped and returns `None`. Any other fault is passed on.
    pub(crate) fn skip_if_unsupported<T>(
        &mut self,
        name: &str,
        description: Result<T>,
    ) -> Result<Option<T>> {
        match description {
            Ok(description) => Ok(Some(description)),
            Err(Fault::Unsupported(cause)) => {
                self.skip(name, cause);
                Ok(None)
            }
            Err(fault) => Err(fault.in_tensor(name)),
        }
    }
}

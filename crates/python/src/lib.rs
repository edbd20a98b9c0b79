//! The module `bandwise._native`, under the Python package in `python/bandwise`.
//!
//! It converts arguments and results, and calls the facade. The package's Python code holds the
//! signatures, the defaults and the documentation that users see, and `_native.pyi` describes this
//! module to it.
//!
//! | Module | Job |
//! |---|---|
//! | `errors` | Turns the library's errors into exceptions |
//! | `exit` | Keeps daemon threads out of Python while it ends |
//! | `fork` | Keeps a `fork` out of the middle of a call |
//! | `calls` | Runs work without the GIL, and watches for Ctrl-C |
//! | `arrays` | Reads NumPy's memory in place, and lends it ours |
//! | `values` | Converts dictionaries of inputs and outputs |
//! | `reports` | Describes ports and plans |
//! | `options`, `model`, `session`, `generation`, `training` | The classes |

mod arrays;
mod calls;
mod errors;
mod exit;
mod fork;
mod generation;
mod model;
mod options;
mod reports;
mod session;
mod training;
mod values;

use pyo3::prelude::*;

/// The native part of the package. It is private: use `bandwise`.
#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::calls::RunControls;
    #[pymodule_export]
    use crate::exit::before_exit;
    #[pymodule_export]
    use crate::fork::{after_fork_in_child, after_fork_in_parent, before_fork};
    #[pymodule_export]
    use crate::generation::{GenerateOptions, Generator, Sequence};
    #[pymodule_export]
    use crate::model::{Model, has_external_data};
    #[pymodule_export]
    use crate::options::Options;
    #[pymodule_export]
    use crate::session::Session;
    #[pymodule_export]
    use crate::training::{Dataset, Trainer, write_model};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

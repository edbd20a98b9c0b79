//! The one parallel executor, under eager operations, chains and whole models.
//!
//! | Module | Job |
//! |---|---|
//! | `helpers` | Borrows threads from the caller's rayon pool for one run |
//! | `tasks` | Has workers take tasks as they become ready |
//! | `step` | What a task does with a region, and a stage run alone |
//! | `program` | Many steps, with the dependencies between their tasks |

mod helpers;
pub(crate) mod program;
pub(crate) mod step;
pub(crate) mod tasks;

//! Tests on exported models, and on small ones that are written here field by field.

mod bad_input;
mod blocks;
mod build;
mod containers;
mod control;
mod deferred;
mod edges;
mod exporters;
mod external;
mod families;
mod opsets;
mod random;
mod read_options;
mod storage;
mod support;
#[cfg(feature = "write")]
mod tuned;

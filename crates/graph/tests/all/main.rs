//! Tests of the public interface, against plain loops and known values.

mod bad_input;
mod images;
mod operators;
mod placement;
mod ranges;
mod reference;
mod rewrites;
mod running;
mod support;

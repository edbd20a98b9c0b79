//! Tests of state that is carried between runs, and of lengths that change. Each is checked against
//! the plain run of a model that has met no other shapes.

mod decoder;
mod halves;
mod lengths;
mod loops;
mod repeats;
mod sessions;
mod spellings;
mod support;

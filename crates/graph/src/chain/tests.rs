//! The schedule of a chain, checked by counting.

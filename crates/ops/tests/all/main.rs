//! Each kernel against a plain loop, over random layouts and every instruction set.

mod arrays;
mod copy;
mod elementwise;
mod normalise;
mod reduce;
mod windows;

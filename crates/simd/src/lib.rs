//! Vectors that give the same bits on every instruction set.

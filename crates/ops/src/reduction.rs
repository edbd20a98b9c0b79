//! The operations that reductions, pools and scatters combine numbers with.

/// A way to reduce many numbers to one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum; zero for no elements.
    Sum,
    /// The sum over the count. For integers it is exact, rounded toward zero. For no elements it
    /// is NaN, or the integer zero.
    Mean,
    /// The largest, or NaN if there is one; minus infinity or the least integer for no elements.
    Max,
    /// The smallest, or NaN if there is one; infinity or the greatest integer for no elements.
    Min,
    /// The product; one for no elements.
    Product,
    /// The sum of the squares; zero for no elements.
    SumOfSquares,
}

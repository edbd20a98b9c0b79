//! A macro that unrolls a loop.

/// Repeats a block for each listed value of a counter. The compiler does not unroll long loops by
/// itself, and rolled they keep their vectors in memory. With `const`, the counter is a constant,
/// which the block can test at compile time.
macro_rules! unrolled {
    (const $counter:ident in [$($value:literal),*] $body:block) => {
        $({
            const $counter: usize = $value;
            $body
        })*
    };
    ($counter:ident in [$($value:literal),*] $body:block) => {
        $({
            let $counter: usize = $value;
            $body
        })*
    };
}
pub(super) use unrolled;

//! Tensors are close when their shapes are equal and each pair of elements is close.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};
use bandwise_storage::Element;

use crate::Tensor;

fn all_pairs<T: Element>(
    left: &Tensor<T>,
    right: &Tensor<T>,
    close: impl Fn(&T, &T) -> bool,
) -> bool {
    left.shape() == right.shape() && left.iter().zip(right).all(|(left, right)| close(left, right))
}

impl<T: Element + AbsDiffEq<Epsilon: Copy>> AbsDiffEq for Tensor<T> {
    type Epsilon = T::Epsilon;

    fn default_epsilon() -> T::Epsilon {
        T::default_epsilon()
    }

    fn abs_diff_eq(&self, other: &Self, epsilon: T::Epsilon) -> bool {
        all_pairs(self, other, |left, right| left.abs_diff_eq(right, epsilon))
    }
}

impl<T: Element + RelativeEq<Epsilon: Copy>> RelativeEq for Tensor<T> {
    fn default_relative_epsilon() -> T::Epsilon {
        T::default_relative_epsilon()
    }

    fn default_max_relative() -> T::Epsilon {
        T::default_max_relative()
    }

    fn relative_eq(&self, other: &Self, epsilon: T::Epsilon, max_relative: T::Epsilon) -> bool {
        all_pairs(self, other, |left, right| left.relative_eq(right, epsilon, max_relative))
    }
}

impl<T: Element + UlpsEq<Epsilon: Copy>> UlpsEq for Tensor<T> {
    fn default_max_ulps() -> u32 {
        T::default_max_ulps()
    }

    fn ulps_eq(&self, other: &Self, epsilon: T::Epsilon, max_ulps: u32) -> bool {
        all_pairs(self, other, |left, right| left.ulps_eq(right, epsilon, max_ulps))
    }
}

//! Conversions to and from the types of other crates.

#[cfg(feature = "approx")]
#[test]
fn approx_compares_shapes_and_elements() {
    use bandwise_tensor::Tensor;

    let tensor = Tensor::from([1.0f32, 100.0]);
    let near = Tensor::from([1.0, 100.0f32.next_up()]);
    approx::assert_ulps_eq!(tensor, near, max_ulps = 1);
    approx::assert_relative_eq!(tensor, near, max_relative = 1e-6);
    approx::assert_abs_diff_ne!(tensor, near, epsilon = 1e-6);
    approx::assert_abs_diff_ne!(tensor, tensor.insert_axis(0).unwrap(), epsilon = 1.0);
}

#[cfg(feature = "image")]
#[test]
fn an_image_becomes_a_tensor_in_place() {
    let image = image::RgbImage::from_fn(5, 4, |x, y| image::Rgb([x as u8, y as u8, 9]));
    let address = image.as_ptr();
    let tensor = bandwise_tensor::Tensor::from(image);
    assert_eq!(tensor.view().as_ptr(), address);
    assert_eq!([0, 1, 2].map(|channel| tensor[[channel, 3, 2]]), [2, 3, 9]);
}

#[cfg(feature = "ndarray")]
mod arrays {
    use bandwise_tensor::Tensor;
    use bandwise_tensor::ndarray::{
        from_array_view, from_array_view_mut, to_array_view, to_array_view_mut,
    };
    use ndarray::{Array, ArrayD, s};

    #[test]
    fn strided_views_cross_in_both_directions_in_place() {
        let mut array = Array::from_shape_fn((3, 4, 5), |(i, j, k)| 100 * i + 10 * j + k);
        for part in [s![..;-1, 1..;2, ..;-2], s![1..2;-1, .., ..], s![.., 0..0, ..;-1]] {
            let expected = array.slice(part).reversed_axes().into_dyn();
            let view = from_array_view(expected.clone());
            assert!(view.iter().zip(&expected).all(|(a, b)| std::ptr::eq(a, b)));
            assert_eq!(to_array_view(view), expected);
        }
        let view = from_array_view_mut(array.slice_mut(s![..;-1, 1, ..;2])).unwrap();
        to_array_view_mut(view)[[0, 1]] = 7;
        assert_eq!(array[[2, 1, 2]], 7);
    }

    #[test]
    fn owned_arrays_keep_their_memory() {
        let array = Array::from_shape_fn((3, 4), |(i, j)| (4 * i + j) as f32);
        let sliced = array.clone().slice_move(s![1..;-1, ..;3]);
        assert_eq!(Tensor::from(sliced), Tensor::from([[8.0, 11.0], [4.0, 7.0]]));
        let address = array.as_ptr();
        let back = ArrayD::try_from(Tensor::from(array)).unwrap();
        assert_eq!(back.as_ptr(), address);
        assert_eq!(back[[2, 1]], 9.0);
    }
}

//! Shapes, layouts and transforms that must be refused, and what their errors say.

use bandwise_view::{Layout, Slice, View, ViewMut, broadcast_shapes, runs};

#[test]
fn shapes_that_overflow_are_refused_even_when_empty() {
    assert!(Layout::row_major(&[usize::MAX / 2, 3]).is_err());
    assert!(Layout::row_major(&[0, usize::MAX / 2, 3]).is_err());
    assert!(View::scalar(&0).stretch(&[usize::MAX / 4, 8]).is_err());
}

#[test]
fn layouts_stay_inside_their_data() {
    assert!(Layout::new(&[3], &[-1], 1).is_err());
    assert!(Layout::new(&[3], &[isize::MAX], 0).is_err());
    assert!(Layout::new(&[3], &[isize::MIN], usize::MAX).is_err());
    assert!(Layout::new(&[3, 1], &[1], 0).is_err());
    let layout = Layout::new(&[2, 2], &[3, -1], 1).unwrap();
    assert!(View::from_layout(&[0; 4], layout.clone()).is_err());
    assert!(View::from_layout(&[0; 5], layout).is_ok());
    assert!(View::from_slice(&[0; 5], &[2, 2]).is_err());
}

#[test]
fn a_mutable_view_may_not_overlap_itself() {
    for strides in [[0, 1], [1, 1], [2, 1], [-1, 1]] {
        let layout = Layout::new(&[2, 3], &strides, 1).unwrap();
        assert!(ViewMut::from_layout(&mut [0; 9], layout).is_err(), "{strides:?}");
    }
}

#[test]
fn bytes_do_not_become_bools() {
    assert!(View::scalar(&2u8).reinterpret::<bool>().is_none());
    assert!(View::scalar(&2u8).reinterpret::<u16>().is_none());
    assert!(ViewMut::from_slice(&mut [true], &[]).unwrap().reinterpret::<u8>().is_none());
    assert_eq!(View::scalar(&true).reinterpret::<u8>().unwrap().to_vec(), [1]);
}

#[test]
fn errors_show_the_values() {
    let view = View::from_slice(&[0; 6], &[2, 3]).unwrap();
    let errors = [
        view.clone().narrow(1, 2..4).unwrap_err(),
        view.clone().select(2, 0).unwrap_err(),
        view.clone().permute(&[1, 1]).unwrap_err(),
        view.clone().reshape(&[4]).unwrap_err(),
        view.clone().stretch(&[2, 4]).unwrap_err(),
        view.clone().remove_axis(0).unwrap_err(),
        runs((view.clone(), View::scalar(&0))).unwrap_err(),
        broadcast_shapes(&[2, 3], &[2]).unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().contains("[2, 3]"), "{error}");
    }
    assert!(view.slice(0, Slice::from(..).step(0)).is_err());
    assert_eq!(broadcast_shapes(&[5, 1, 0], &[4, 1]).unwrap()[..], [5, 4, 0]);
}

//! Making tensors, and their behaviour as values.

use bandwise_storage::{ElementType, f16, with_element_type};
use bandwise_tensor::prelude::*;
use bandwise_tensor::stages::PadValue;
use bandwise_tensor::{AnyTensor, AnyView, Error, Executor};
use bandwise_view::Layout;

use crate::support::assert_refused;

#[test]
fn tensors_and_executors_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Tensor, AnyTensor, AnyView<'_>, Executor, Error)>();
}

#[test]
fn constructors_fill_in_row_major_order() {
    let expected = Tensor::from([[0, 1, 2], [3, 4, 5]]);
    assert_eq!(
        Tensor::from_fn(&[2, 3], |index| (3 * index[0] + index[1]) as i32).unwrap(),
        expected
    );
    assert_eq!(Tensor::arange(6).unwrap().reshape(&[2, 3]).unwrap(), expected);
    assert_eq!(Tensor::eye(2).unwrap(), Tensor::from([[1.0, 0.0], [0.0, 1.0]]));
    assert_eq!(Tensor::full(&[], true).unwrap().item(), Ok(true));
    assert_eq!(Tensor::<u8>::ones(&[2, 0]).unwrap().len(), 0);
}

#[test]
fn impossible_tensors_are_refused() {
    assert_refused(Tensor::<f32>::zeros(&[usize::MAX, 2]), &["too many elements"]);
    assert_refused(Tensor::<f32>::zeros(&[usize::MAX / 16]), &["not enough memory"]);
    assert_refused(Tensor::from_vec(vec![1; 5], &[2, 3]), &["from_vec", "[2, 3]", "5"]);
    assert_refused(Tensor::<u8>::arange(300), &["arange", "299"]);
    let endless = Tensor::scalar(1.0f32).stretch(&[usize::MAX / 16]).unwrap();
    assert_refused(endless.exp(), &["not enough memory"]);
}

#[test]
fn slices_share_storage_until_written() {
    let whole = Tensor::from([[1, 2], [3, 4]]);
    let mut row = whole.select(0, 1).unwrap();
    assert!(std::ptr::eq(&row[[0]], &whole[[1, 0]]));
    row[[0]] = 9;
    assert_eq!(row.to_vec(), [9, 4]);
    assert_eq!(whole.to_vec(), [1, 2, 3, 4]);

    let mut stretched = Tensor::from([5, 6]).stretch(&[2, 2]).unwrap();
    stretched[[1, 0]] = 0;
    assert_eq!(stretched.to_vec(), [5, 6, 0, 6]);
}

#[test]
fn reshape_copies_only_when_it_must() {
    let matrix = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    assert_eq!(matrix.reshape(&[3, 2]).unwrap().view().as_ptr(), matrix.view().as_ptr());
    assert_eq!(matrix.transpose(0, 1).unwrap().reshape(&[6]).unwrap().to_vec(), [1, 4, 2, 5, 3, 6]);
    assert_eq!(matrix.flip(1).unwrap().into_vec().unwrap(), [3, 2, 1, 6, 5, 4]);
}

#[test]
fn type_erased_tensors_keep_their_type_and_bytes() {
    for &element_type in ElementType::ALL {
        let any = AnyTensor::zeros(element_type, &[2, 3]).unwrap();
        assert_eq!(any.element_type(), element_type);
        assert_eq!(any.view().element_type(), element_type);
        assert_eq!(any.as_bytes().unwrap().len(), 6 * element_type.size());
    }
    let mut any = AnyTensor::zeros(ElementType::F16, &[1]).unwrap();
    any.as_bytes_mut().unwrap().copy_from_slice(&f16::from_f32(1.5).to_ne_bytes());
    assert_refused(any.view().typed::<u16>(), &["u16", "f16"]);
    assert_eq!(any.cast(ElementType::F64).unwrap(), Tensor::from([1.5f64]).into());
}

#[test]
fn a_type_erased_tensor_gives_back_only_its_own_type() -> Result<(), Error> {
    for &held in ElementType::ALL {
        let any = with_element_type!(held, T => AnyTensor::from(Tensor::<T>::zeros(&[2])?));
        assert_eq!(any.element_type(), held);
        for &asked in ElementType::ALL {
            let len = with_element_type!(asked, T => any.typed::<T>().map(Tensor::len));
            if asked == held {
                assert_eq!(len, Ok(2));
            } else {
                assert_eq!(len, Err(Error::WrongType { expected: asked, found: held }));
            }
        }
    }
    Ok(())
}

#[test]
fn type_erased_tensors_take_only_dense_layouts() -> Result<(), Error> {
    let channels_last = Layout::channels_last(&[1, 2, 3, 4])?;
    let zeros = AnyTensor::zeros_with_layout(ElementType::I16, channels_last.clone())?;
    assert_eq!(zeros.layout(), &channels_last);
    assert_eq!(zeros.typed::<i16>()?.to_vec(), [0; 24]);

    let with_gaps = Layout::new(&[3], &[2], 0)?;
    assert!(AnyTensor::zeros_with_layout(ElementType::U8, with_gaps.clone()).is_err());
    assert!(AnyTensor::for_overwrite(ElementType::U8, with_gaps).is_err());
    Ok(())
}

#[test]
fn a_pad_value_holds_one_element_of_any_type() -> Result<(), Error> {
    for &element_type in ElementType::ALL {
        let seven = AnyTensor::from(Tensor::scalar(7)).cast(element_type)?;
        let value = PadValue::from_view(seven.view().into())?;
        assert_eq!(AnyView::from(value.view()), seven.view());
    }
    assert_eq!(PadValue::new(-1.5f64).as_bytes(), (-1.5f64).to_ne_bytes());
    assert!(PadValue::from_view(Tensor::from([1, 2]).view().into()).is_err());
    Ok(())
}

#[test]
fn parts_tiles_rolls_and_spaces_are_pytorchs() -> Result<(), Error> {
    let x = Tensor::from([[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]);
    let widths = |parts: Vec<Tensor<i32>>| Vec::from_iter(parts.iter().map(|part| part.shape()[1]));
    assert_eq!(widths(x.split(2, 1)?), [2, 2, 1]);
    assert_eq!(widths(x.chunk(4, 1)?), [2, 2, 1]);
    assert_eq!(x.split_with_sizes(&[4, 1], 1)?[1], Tensor::from([[5], [10]]));
    assert!(x.split_with_sizes(&[4, 2], 1).is_err());
    assert!(x.split(0, 0).is_err());
    assert!(x.roll(1, 2).is_err());
    assert_eq!(x.roll(-6, 1)?, Tensor::from([[2, 3, 4, 5, 1], [7, 8, 9, 10, 6]]));
    assert_eq!(Tensor::from([1, 2]).tile(&[2, 2])?, Tensor::from([[1, 2, 1, 2]; 2]));
    assert_eq!(Tensor::from([[1], [2]]).tile(&[2])?, Tensor::from([[1, 1], [2, 2]]));
    assert_eq!(Tensor::linspace(1.0f32, -1.0, 5)?, Tensor::from([1.0, 0.5, 0.0, -0.5, -1.0]));
    assert_eq!(Tensor::linspace(3.0f64, 9.0, 1)?.to_vec(), [3.0]);
    Ok(())
}

#[test]
fn random_tensors_follow_their_seeds_and_their_distributions() -> Result<(), Error> {
    let uniform = Tensor::rand(&[40_000], 1)?;
    let normal = Tensor::randn(&[200, 200], 1)?;
    assert_eq!(uniform, Tensor::rand(&[40_000], 1)?);
    assert_ne!(uniform, Tensor::rand(&[40_000], 2)?);

    let inside = normal.abs()?.less(1.0)?.cast::<f32>()?;
    for (found, expected) in [
        (uniform.mean(..), 0.5),
        (uniform.var(..), 1.0 / 12.0),
        (normal.mean(..), 0.0),
        (normal.std(..), 1.0),
        (inside.mean(..), 0.6827),
    ] {
        assert!((found?.item()? - expected).abs() < 0.015, "{expected}");
    }
    let mut order = Tensor::randperm(50, 1)?.to_vec();
    assert!(!order.is_sorted());
    order.sort_unstable();
    assert_eq!(order, Vec::from_iter(0..50));
    Ok(())
}

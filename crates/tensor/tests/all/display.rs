//! Printing, against NumPy's.

use bandwise_storage::{Element, f16};
use bandwise_tensor::Tensor;

fn print<T: Element>(shape: &[usize], elements: &str, parse: fn(&str) -> T) -> String {
    Tensor::from_vec(elements.split_whitespace().map(parse).collect(), shape).unwrap().to_string()
}

#[test]
fn tensors_print_as_in_numpy() {
    let cases: Vec<_> = include_str!("data/numpy_str.txt").split("=== ").skip(1).collect();
    assert!(cases.len() > 40);
    for case in cases {
        let (header, expected) = case.split_once('\n').unwrap();
        let [name, shape, elements] = header.split(';').collect::<Vec<_>>()[..] else {
            panic!("{header:?} is not `type; shape; elements`");
        };
        let shape: Vec<usize> = shape.split_whitespace().map(|len| len.parse().unwrap()).collect();
        let found = match name {
            "f16" => print(&shape, elements, |text| f16::from_f64(text.parse().unwrap())),
            "f32" => print::<f32>(&shape, elements, |text| text.parse().unwrap()),
            "f64" => print::<f64>(&shape, elements, |text| text.parse().unwrap()),
            "bool" => print::<bool>(&shape, elements, |text| text.parse().unwrap()),
            _ => print::<i64>(&shape, elements, |text| text.parse().unwrap()),
        };
        assert_eq!(found, expected.trim_end(), "{header}");
    }
}

#[test]
fn large_tensors_show_their_edges() {
    let text = Tensor::<i32>::arange(1400).unwrap().reshape(&[7, 2, 100]).unwrap().to_string();
    assert!(text.starts_with("[[[   0    1    2 ...   97   98   99]\n  [ 100  101  102 ..."));
    assert!(text.contains("597  598  599]]\n\n ...\n\n [[ 800  801"));
    let huge = Tensor::scalar(1u8).stretch(&[1 << 30]).unwrap();
    assert_eq!(huge.to_string(), "[1 1 1 ... 1 1 1]");
}

#[test]
fn precision_limits_the_digits() {
    assert_eq!(format!("{:.2}", Tensor::from([1.0 / 3.0, 2.0, 0.999])), "[0.33 2.   1.  ]");
}

//! Reading PyTorch's checkpoints.

use bandwise_storage::ElementType::{BF16, F16, F32, I64, U16};

use crate::{assert_is_ramp, fixture, numbers, ramp, read_named};

#[test]
fn state_dict_with_channels_last_weights() {
    let [anchors, weight] = read_named(&fixture("state_dict.pth"), ["0.anchors", "0.conv.weight"]);
    assert_is_ramp(&anchors, F32);
    assert_eq!(weight, ramp().reshape(&[2, 3, 2, 2]).unwrap().into());
    assert_eq!(weight.layout().strides(), [12, 1, 6, 3]);
}

#[test]
fn whole_modules_give_their_state_dict() {
    for name in ["module.pt", "module_protocol5.pt", "module_legacy.pt"] {
        let [anchors, weight] =
            read_named(&fixture(name), ["model.0.anchors", "model.0.conv.weight"]);
        assert_is_ramp(&anchors, F16);
        assert_eq!(numbers(&weight), ramp().to_vec());
    }
}

#[test]
fn views_of_a_shared_storage() {
    for name in ["views.pt", "views_deflated.pt", "views_legacy.pt"] {
        let names = ["all", "part", "row", "transposed", "expanded", "windows", "empty"];
        let [all, part, row, transposed, expanded, windows, empty] =
            read_named(&fixture(name), names);
        assert_is_ramp(&all, F32);
        assert_eq!(part.shape(), [3, 2]);
        assert_eq!(numbers(&part), [13., 15., 17., 19., 21., 23.]);
        assert_eq!(numbers(&row), [17., 18., 19., 20.]);
        assert_eq!(transposed, ramp().permute(&[2, 0, 1]).unwrap().into());
        assert_eq!(numbers(&expanded), [1., 1., 5., 5., 9., 9.].repeat(2));
        assert_eq!(numbers(&windows), [1., 2., 3., 2., 3., 4., 3., 4., 5.]);
        assert_eq!(empty.shape(), [0, 3, 4]);
    }
}

#[test]
fn nested_containers_give_dotted_names_and_nothing_is_run() {
    let names = ["args.mean", "model.w", "state.0.m", "history.1.0"];
    let tensors = read_named(&fixture("nested.ckpt"), names);
    for (tensor, element_type) in tensors.iter().zip([F32, BF16, U16, I64]) {
        assert_is_ramp(tensor, element_type);
    }
    assert!(!std::path::Path::new("made-by-a-checkpoint").exists());
}

#[test]
fn a_lone_tensor_is_named_after_its_file() {
    assert_is_ramp(&read_named(&fixture("lone.pt"), ["lone"])[0], F32);
}

#[test]
fn checksums_may_be_switched_off() {
    assert_is_ramp(&read_named(&fixture("no_checksums.pt"), ["w"])[0], F32);
}

#[test]
fn the_formats_of_early_pytorch_and_python_2() {
    assert_is_ramp(&read_named(&fixture("legacy.pt"), ["w"])[0], F32);
    for name in ["old_stream.pth", "old_tar.pth"] {
        let [all, part, parameter, weight] =
            read_named(&fixture(name), ["all", "part", "parameter", "layer.weight"]);
        for tensor in [all, parameter, weight] {
            assert_is_ramp(&tensor, F32);
        }
        assert_eq!(numbers(&part), [14., 18., 22.]);
    }
}

#[test]
fn numpy_keys_are_spelled_and_no_other_key_passes_for_a_number() {
    let names = [
        "by.1",
        "by.0",
        "by.-3",
        "by.18446744073709551615",
        "by.0.1",
        "by.2.5",
        "by.höhe",
        "by.<key 7>",
        "by.<key 8>",
        "by.<key 9>",
        "by.7",
        "flag.True",
    ];
    for name in ["keys_protocol2.pt", "keys_protocol4.pt"] {
        for (position, tensor) in read_named(&fixture(name), names).iter().enumerate() {
            assert_eq!(numbers(tensor), [position as f32]);
        }
    }
}

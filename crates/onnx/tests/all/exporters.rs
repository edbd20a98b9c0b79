//! The models of `fixtures/generate.py`, against the output that PyTorch gave.

use std::path::Path;

use bandwise_graph::Model;
use bandwise_io::Reader;
use bandwise_onnx::Load;

use crate::support::assert_close;

#[test]
fn both_pytorch_exporters_agree_with_pytorch() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let mut arrays = Reader::open(folder.join("expected.npz")).unwrap();
    let image = arrays.read("image").unwrap();
    let scores = arrays.read("scores").unwrap().into_typed::<f32>().unwrap();
    for name in ["traced_11.onnx", "traced_17.onnx", "exported.onnx"] {
        let outputs = Model::load(folder.join(name)).unwrap().run([("image", &image)]).unwrap();
        assert_close(outputs.tensor("scores").unwrap(), scores.shape(), &scores.to_vec());
    }
}

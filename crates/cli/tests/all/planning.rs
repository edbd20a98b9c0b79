//! Plans, prices and limits.

use std::fs;

use bandwise::Tensor;
use bandwise::plan::Prices;

use crate::{Folder, assert_shows};

#[test]
fn no_way_of_running_changes_the_result() {
    let folder = Folder::new();
    let side = 300;
    // Each row holds its own number, in every channel.
    let rows = (0..3 * side * side).map(|index| (index / side % side) as f32);
    let image = Tensor::from_vec(rows.collect(), &[1, 3, side, side]).unwrap();
    bandwise::io::write_one(folder.path("rows.npy"), &image).unwrap();
    fs::write(folder.path("prices.toml"), "bandwise_prices = 1\nl2_size = 4096").unwrap();
    for way in [
        "--layerwise",
        "--band-rows 1",
        "--band-rows 7 --threads 3",
        "--prices prices.toml",
        "--memory-limit 256KiB --threads 2 --map",
    ] {
        folder.succeed(&format!("run blur.onnx -i rows.npy -o out.npy {way}"));
        let blurred = folder.floats("out.npy", "out");
        for row in 1..side - 2 {
            let inner = &blurred[row * side + 1..][..side - 2];
            assert!(inner.iter().all(|&sum| sum == 9.0 * (row + 1) as f32), "{way}: row {row}");
        }
    }
}

#[test]
fn plan_shows_chains_as_a_table_and_as_a_picture() {
    let folder = Folder::new();
    let plan = "plan blur.onnx --shape 1,3,512,512 --threads 1";
    let text = folder.succeed(&format!("{plan} --band-rows 8 --svg plan.svg"));
    assert_shows(&text, &["Chain 1: ", "image [1, 3, 512, 512]", "Workspace", "Predicted"]);
    assert!(!text.contains("Chain 2"), "{text}");
    let last = text.lines().find(|line| line.ends_with("smooth")).unwrap();
    assert_eq!(last.split_whitespace().skip(6).take(2).collect::<Vec<_>>(), ["8", "all"]);
    let picture = fs::read_to_string(folder.path("plan.svg")).unwrap();
    assert_shows(&picture, &["Chain 1: ", ">&lt;mix&gt; &amp; match<", ">spread<"]);

    assert_shows(&folder.succeed(&format!("{plan} --layerwise")), &["Chain 2: "]);
    assert_shows(&folder.succeed("plan pair.onnx -i step=1.npz"), &["Whole tensors", "b [3]"]);
}

#[test]
fn prices_steer_the_prediction() {
    let folder = Folder::new();
    let predicted = |leaf: f64| {
        fs::write(folder.path("p.toml"), format!("bandwise_prices = 1\nleaf = {leaf}")).unwrap();
        let text = folder.succeed("plan pair.onnx --prices p.toml");
        text.split_whitespace().rev().nth(1).unwrap().parse::<f64>().unwrap()
    };
    // Two steps of next to no work.
    assert_eq!([predicted(1e6), predicted(3e6)], [2.0, 6.0]);
}

#[test]
fn calibrate_writes_prices_that_the_library_and_the_command_read() {
    let folder = Folder::new();
    folder.succeed("calibrate --output prices.toml");
    let prices: Prices = fs::read_to_string(folder.path("prices.toml")).unwrap().parse().unwrap();
    assert_ne!(prices, Prices::default());
    assert!(prices.multiply_add > 0.0 && prices.l2_byte <= prices.memory_byte);
    folder.succeed("run gray.onnx -i photo.npy -o out.npy --prices prices.toml");
    assert_eq!(folder.floats("out.npy", "out"), [2.0, 4.0]);
}

use bandwise::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load("yolov8n.onnx")?;
    let photo = image::open("photo.jpg")?.into_rgb8();
    let shape = [photo.height() as usize, photo.width() as usize, 3];
    let pixels = View::from_slice(photo.as_raw(), &shape)?;
    let letterbox = Preprocess::new(640).letterbox(114);
    let outputs = model.run([("images", &letterbox.apply(&pixels)?)])?;

    // Each row is a box: its centre and size, and then each class's score.
    let candidates = outputs[0].typed::<f32>()?.select(0, 0)?.transpose(0, 1)?;
    let is_likely = candidates.slice(1, 4..)?.max(1)?.greater(0.25)?;
    let likely = candidates.index_select(0, is_likely.nonzero()?.select(1, 0)?)?;
    let scores = likely.slice(1, 4..)?.max(1)?;
    let classes = likely.slice(1, 4..)?.argmax(1)?;
    let boxes = letterbox.boxes_in_photo(likely.slice(1, ..4)?.box_corners()?, &pixels)?;

    for &kept in boxes.batched_nms(&scores, &classes, 0.45)?.iter() {
        let row = kept as usize;
        println!("{:.2} {} {:?}", scores[[row]], classes[[row]], boxes.select(0, row)?.to_vec());
    }
    Ok(())
}

use bandwise::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load("yolov8n.onnx")?;
    let photo = image::open("photo.jpg")?.into_rgb8();
    let shape = [photo.height() as usize, photo.width() as usize, 3];
    let pixels = View::from_slice(photo.as_raw(), &shape)?;
    let letterbox = Preprocess::new(640).letterbox(114);
    let outputs = model.run([("images", &letterbox.apply(&pixels)?)])?;

    // A row for each box: its centre and size, and then each class's score.
    let rows = outputs[0].typed::<f32>()?.select(0, 0)?.transpose(0, 1)?;
    let likely = rows.slice(1, 4..)?.max(1)?.greater(0.25)?.nonzero()?.select(1, 0)?;
    let rows = rows.index_select(0, likely)?;
    let (scores, classes) = (rows.slice(1, 4..)?.max(1)?, rows.slice(1, 4..)?.argmax(1)?);
    let boxes = letterbox.boxes_in_photo(rows.slice(1, ..4)?.box_corners()?, &pixels)?;
    for at in boxes.batched_nms(&scores, &classes, 0.45)?.iter().map(|&at| at as usize) {
        println!("{:.2} {} {:?}", scores[[at]], classes[[at]], boxes.select(0, at)?.to_vec());
    }
    Ok(())
}

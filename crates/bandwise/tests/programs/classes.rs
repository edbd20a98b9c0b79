use bandwise::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::load("classifier.onnx")?;
    let names = std::fs::read_to_string("classes.txt")?;

    let photo = image::open("photo.jpg")?.into_rgb8();
    let shape = [photo.height() as usize, photo.width() as usize, 3];
    let pixels = View::from_slice(photo.as_raw(), &shape)?;
    let input = Preprocess::new(224).center_crop(256).imagenet().apply(pixels)?;

    let outputs = model.run([(model.inputs()[0].name(), &input)])?;
    let (chances, classes) = outputs[0].typed::<f32>()?.softmax(1)?.topk(5, 1)?;
    for (chance, &class) in chances.iter().zip(classes.iter()) {
        println!("{chance:.3} {}", names.lines().nth(class as usize).unwrap_or("?"));
    }
    Ok(())
}

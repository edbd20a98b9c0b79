//! The names of the classes.

use std::path::Path;

use crate::Result;

/// The classes of the COCO data set (Lin et al., 2014), which YOLO's published weights know.
const COCO: &str = "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,\
    fire hydrant,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,\
    giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,\
    baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,\
    knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,\
    couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,\
    microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,\
    toothbrush";

pub(crate) fn names(file: Option<&Path>, classes: usize) -> Result<Vec<String>> {
    let Some(path) = file else {
        return Ok(match classes {
            80 => COCO.split(',').map(str::to_owned).collect(),
            _ => (0..classes).map(|class| class.to_string()).collect(),
        });
    };
    let blame = |cause: String| format!("{}: {cause}", path.display());
    let text = std::fs::read_to_string(path).map_err(|cause| blame(cause.to_string()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let names: Vec<_> = lines.filter(|line| !line.is_empty()).map(str::to_owned).collect();
    match names.len() {
        count if count == classes => Ok(names),
        count => Err(blame(format!("it has {count} names, for {classes} classes")).into()),
    }
}

#[test]
fn coco_has_a_name_for_each_class() -> Result<()> {
    let names = names(None, 80)?;
    assert_eq!((names.len(), &*names[15], &*names[79]), (80, "cat", "toothbrush"));
    Ok(())
}

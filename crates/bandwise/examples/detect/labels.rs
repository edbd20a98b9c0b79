//! The names of the classes.

use std::path::Path;

use crate::Result;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The classes of the COCO data set (Lin et al., 2014), which YOLO's published weights know.
const COCO: &str = "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,\
    fire hydrant,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,\
    giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,\
    baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,\
    knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,\
    couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,\
    microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,\
    toothbrush";

/// Names each class: from `file` if there is one, or else as COCO does if the count fits, or else
/// by its number.
pub(crate) fn names(file: Option<&Path>, class_count: usize) -> Result<Vec<String>> {
    if let Some(path) = file {
        return read_names(path, class_count)
            .map_err(|cause| format!("{}: {cause}", path.display()).into());
    }

    let coco: Vec<_> = COCO.split(',').map(str::to_owned).collect();
    if coco.len() == class_count {
        return Ok(coco);
    }
    Ok((0..class_count).map(|class| class.to_string()).collect())
}

/// Reads a text file that has a name on each line.
fn read_names(path: &Path, class_count: usize) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(path)?;
    let lines = text.trim_start_matches(BYTE_ORDER_MARK).lines().map(str::trim);
    let names: Vec<_> = lines.filter(|line| !line.is_empty()).map(str::to_owned).collect();
    if names.len() != class_count {
        return Err(format!("it has {} names, for {class_count} classes", names.len()).into());
    }
    Ok(names)
}

#[test]
fn coco_has_a_name_for_each_class() -> Result<()> {
    let names = names(None, 80)?;
    assert_eq!(names.len(), 80);
    assert_eq!(names[15], "cat");
    assert_eq!(names[79], "toothbrush");
    Ok(())
}

//! Non-maximum suppression, in `f32`.

use anyhow::Result;

use crate::{Array, Tensors};

fn iou(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[x1, y1, x2, y2]: [f32; 4]| (x2 - x1) * (y2 - y1);
    let width = (a[2].min(b[2]) - a[0].max(b[0])).max(0.0);
    let height = (a[3].min(b[3]) - a[1].max(b[1])).max(0.0);
    width * height / (area(a) + area(b) - width * height)
}

/// The indices of the boxes that survive, by falling score.
pub fn nms(
    boxes: &[[f32; 4]],
    scores: &[f32],
    classes: Option<&[i64]>,
    threshold: f32,
) -> Vec<usize> {
    // Adding zero turns -0.0 into 0.0, and a positive NaN sorts above every number.
    let rank = |index: usize| match scores[index] {
        score if score.is_nan() => score.abs(),
        score => score + 0.0,
    };
    let mut order: Vec<_> = (0..boxes.len()).collect();
    order.sort_by(|&a, &b| rank(b).total_cmp(&rank(a)));

    let mut kept = Vec::new();
    for index in order {
        let drops = |&earlier: &usize| {
            classes.is_none_or(|classes| classes[earlier] == classes[index])
                && iou(boxes[earlier], boxes[index]) > threshold
        };
        if !kept.iter().any(drops) {
            kept.push(index);
        }
    }
    kept
}

pub(crate) fn run(threshold: f32, inputs: &Tensors) -> Result<Tensors> {
    let (boxes, [_, _]) = inputs.floats("boxes")?;
    let (scores, [_]) = inputs.floats("scores")?;
    let classes = inputs
        .integers::<1>("idxs")
        .ok()
        .map(|(classes, _)| classes);
    let keep = nms(boxes.as_chunks().0, scores, classes, threshold);
    Ok([("keep", Array::indices(keep))].into())
}

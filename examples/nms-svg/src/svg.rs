//! Draws all the boxes beside those that were kept.

use crate::table::Detections;

const PANEL: [f64; 2] = [420.0, 290.0];
const GAP: f64 = 16.0;
const HEADING: f64 = 36.0;
/// Between a panel's edge and its boxes, with room for a label.
const INSET: f64 = 20.0;
const COLOURS: [&str; 6] = [
    "#0969da", "#bc4c00", "#1a7f37", "#8250df", "#cf222e", "#57606a",
];

fn escape(text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    text.replace(char::is_control, " ")
}

/// The boxes, moved and scaled to fit a panel.
fn fit(boxes: &[[f32; 4]]) -> Vec<[f64; 4]> {
    let values = |field: usize| boxes.iter().map(move |corners| f64::from(corners[field]));
    let low = [0, 1].map(|axis| values(axis).fold(f64::MAX, f64::min));
    let high = [0, 1].map(|axis| values(axis + 2).fold(f64::MIN, f64::max));
    let scales =
        [0, 1].map(|axis| (PANEL[axis] - 2.0 * INSET) / (high[axis] - low[axis]).max(1e-30));
    let scale = scales[0].min(scales[1]);
    let place = |corners: &[f32; 4]| {
        std::array::from_fn(|field| INSET + (f64::from(corners[field]) - low[field % 2]) * scale)
    };
    boxes.iter().map(place).collect()
}

fn panel(left: f64, heading: &str, shapes: &str) -> String {
    let [width, height] = PANEL;
    format!(
        r##"<g transform="translate({left} {HEADING})">
<text y="-10" font-size="15" font-weight="bold">{heading}</text>
<rect width="{width}" height="{height}" rx="6" fill="#f6f8fa"/>
{shapes}</g>"##
    )
}

pub(crate) fn draw(detections: &Detections, kept: &[usize], iou: f32, ran_on: &str) -> String {
    let boxes = fit(&detections.boxes);
    let class = |index: usize| detections.classes[index] as usize;
    let colour = |index| COLOURS[class(index) % COLOURS.len()];
    let outline = |index: usize, style: &str| {
        let ([x, y, right, bottom], colour) = (boxes[index], colour(index));
        let size = format!(r#"width="{:.1}" height="{:.1}""#, right - x, bottom - y);
        format!(
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" {size} fill=\"none\" stroke=\"{colour}\" {style}/>\n"
        )
    };
    let label = |index: usize| {
        let ([x, top, ..], colour) = (boxes[index], colour(index));
        let (y, score) = (top - 5.0, detections.scores[index]);
        let name = escape(&detections.class_names[class(index)]);
        format!("<text x=\"{x:.1}\" y=\"{y:.1}\" fill=\"{colour}\">{name} {score:.2}</text>\n")
    };

    let all: String = (0..boxes.len())
        .map(|index| outline(index, r#"opacity="0.6""#))
        .collect();
    let survivors: String = kept
        .iter()
        .map(|&index| outline(index, r#"stroke-width="2""#) + &label(index))
        .collect();
    let before = panel(GAP, &format!("Before: {} boxes", boxes.len()), &all);
    let after = panel(
        PANEL[0] + 2.0 * GAP,
        &format!("After NMS at IoU {iou}: {} kept", kept.len()),
        &survivors,
    );
    let (width, height) = (2.0 * PANEL[0] + 3.0 * GAP, PANEL[1] + 2.0 * HEADING);
    let (footer, ran_on) = (height - GAP, escape(ran_on));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<title>Boxes before and after non-maximum suppression</title>
<rect width="100%" height="100%" fill="white"/>
{before}
{after}
<text x="{GAP}" y="{footer}" fill="#57606a">cudalock-kernels ({ran_on})</text>
</svg>
"##
    )
}

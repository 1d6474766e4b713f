//! Reads the box file: plain CSV whose header names the columns, in any order.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Detections {
    pub(crate) boxes: Vec<[f32; 4]>,
    pub(crate) scores: Vec<f32>,
    /// Indices into `class_names`.
    pub(crate) classes: Vec<i64>,
    pub(crate) class_names: Vec<String>,
}

/// Ignoring a column such as `label` or `image` would let unrelated boxes drop each other.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    x1: f32,
    y1: f32,
    x2: f32,
    y2: f32,
    score: f32,
    #[serde(default)]
    class: String,
}

pub(crate) fn read(bytes: &[u8]) -> Result<Detections> {
    let mut reader = csv::ReaderBuilder::new()
        .trim(csv::Trim::All)
        .from_reader(bytes);
    let mut detections = Detections::default();
    for (number, row) in (1..).zip(reader.deserialize()) {
        detections
            .add(row?)
            .with_context(|| format!("record {number}"))?;
    }
    ensure!(!detections.boxes.is_empty(), "the file has no boxes");
    Ok(detections)
}

impl Detections {
    fn add(&mut self, row: Row) -> Result<()> {
        let corners @ [x1, y1, x2, y2] = [row.x1, row.y1, row.x2, row.y2];
        ensure!(
            corners.iter().all(|corner| corner.is_finite()) && row.score.is_finite(),
            "a number is not finite"
        );
        ensure!(
            x1 <= x2 && y1 <= y2,
            "the box ({x1}, {y1}) to ({x2}, {y2}) is inverted; give two corners, not a size"
        );
        let known = self.class_names.iter().position(|name| *name == row.class);
        let class = known.unwrap_or(self.class_names.len());
        if known.is_none() {
            self.class_names.push(row.class);
        }
        self.boxes.push(corners);
        self.scores.push(row.score);
        self.classes.push(class as i64);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_come_in_any_order_and_the_class_is_optional() {
        let text = "\u{feff}class, score,x1,x2,y1,y2\r\n\"dog, big\", 0.5,1,3,2,4\r\ncat,1,0,0,0,0\r\ncat,1,0,0,0,0";
        let named = read(text.as_bytes()).unwrap();
        assert_eq!(
            (named.boxes[0], named.scores[0]),
            ([1.0, 2.0, 3.0, 4.0], 0.5)
        );
        assert_eq!(named.classes, [0, 1, 1]);
        assert_eq!(named.class_names, ["dog, big", "cat"]);
        let unnamed = read(b"x1,y1,x2,y2,score\n1,2,3,4,0.5\n5,6,7,8,0.9").unwrap();
        assert_eq!(unnamed.classes, [0, 0]);
    }

    #[test]
    fn a_wrong_file_is_refused_with_the_reason() {
        for (text, words) in [
            ("", "no boxes"),
            ("x1,y1,x2,y2\n1,2,3,4", "missing field `score`"),
            (
                "x1,y1,x2,y2,score,label\n1,2,3,4,1,a",
                "unknown field `label`",
            ),
            ("x1;y1;x2;y2;score\n1;2;3;4;1", "unknown field `x1;y1;"),
            ("x1,y1,x2,y2,score\n1,2,3,4,50%", "line: 2"),
            ("x1,y1,x2,y2,score\n1,2,3,4,0,5", "6 fields"),
            (
                "x1,y1,x2,y2,score\n1,2,NaN,4,1",
                "record 1: a number is not finite",
            ),
            (
                "x1,y1,x2,y2,score\n5,5,1,1,1",
                "(5, 5) to (1, 1) is inverted",
            ),
        ] {
            let error = format!("{:#}", read(text.as_bytes()).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}

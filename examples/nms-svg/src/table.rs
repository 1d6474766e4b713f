//! Reads a table of boxes as people, scripts and spreadsheets write it.
//!
//! A header names the columns, in any order; with none they are `x1 y1 x2 y2 score [class]`. Commas,
//! semicolons, tabs, bars or spaces separate them. Blank lines, `#` comments and titles above the
//! header are skipped. Whatever could be read in two ways is refused.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};
use unicode_normalization::UnicodeNormalization;

use crate::number;

/// The names of each column. All but the last are needed.
const COLUMNS: [&[&str]; 6] = [
    &["x1", "xmin", "left"],
    &["y1", "ymin", "top"],
    &["x2", "xmax", "right"],
    &["y2", "ymax", "bottom"],
    &["score", "scores", "confidence", "conf"],
    &["class", "classid", "label", "category"],
];
const NUMBERS: usize = 5;
const SEPARATORS: [u8; 5] = *b"\t;|, ";

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Detections {
    pub(crate) boxes: Vec<[f32; 4]>,
    pub(crate) scores: Vec<f32>,
    /// Indices into `class_names`.
    pub(crate) classes: Vec<i64>,
    pub(crate) class_names: Vec<String>,
}

struct Row {
    line: usize,
    cells: Vec<String>,
}

/// Where each of `COLUMNS` is, and how many cells a row may have.
struct Layout {
    places: [Option<usize>; 6],
    width: usize,
}

/// UTF-16 with a byte order mark, UTF-8, or else Latin-1, with every line ending as `\n`.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.into())
            .unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect()),
    };
    text.replace('\u{feff}', "")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// The rows that hold anything, each without its empty cells at the end.
fn split(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (line, text) in (1..).zip(text.lines()) {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false);
        let record = builder.from_reader(text.as_bytes()).into_records().next();
        let record = record.transpose()?.unwrap_or_default();
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"'));
        let mut cells: Vec<_> = cells
            .filter(|cell| separator != b' ' || !cell.is_empty())
            .map(str::to_owned)
            .collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if !cells.is_empty() {
            rows.push(Row { line, cells });
        }
    }
    Ok(rows)
}

impl Row {
    fn is_comment(&self) -> bool {
        let first = &self.cells[0];
        // Spreadsheets write `#N/A`, `#DIV/0!` or `#NAME?` in place of a number.
        let is_failed_cell =
            first == "#N/A" || (!first.contains(' ') && first.ends_with(['!', '?']));
        (first.starts_with('#') && !is_failed_cell) || first.starts_with("```")
    }

    fn starts_with_numbers(&self) -> bool {
        let is_number = |cell: &String| {
            ['.', ',']
                .iter()
                .any(|&mark| number::parse(cell, Some(mark)).is_ok())
        };
        self.cells
            .get(..NUMBERS)
            .is_some_and(|cells| cells.iter().all(is_number))
    }

    /// The layout, if this is a header. It may be a comment, as NumPy writes it.
    fn as_header(&self) -> Result<Option<Layout>> {
        let cells = self
            .cells
            .iter()
            .skip_while(|cell| *cell == "#" && self.cells[0] == "#");
        let simplify = |cell: &String| {
            let without_unit = cell.split(['(', '[']).next().unwrap_or_default();
            without_unit
                .to_lowercase()
                .replace(|c: char| !c.is_alphanumeric(), "")
        };
        let names: Vec<_> = cells.map(simplify).collect();
        let matches = COLUMNS.map(|column| {
            let places = (0..names.len()).filter(|&place| column.contains(&names[place].as_str()));
            places.collect::<Vec<_>>()
        });
        if matches[..NUMBERS].iter().any(Vec::is_empty) {
            return Ok(None);
        }
        for (column, places) in COLUMNS.iter().zip(&matches) {
            ensure!(
                places.len() < 2,
                "line {}: several columns could be `{}`; rename all but one",
                self.line,
                column[0]
            );
        }
        Ok(Some(Layout {
            places: matches.map(|places| places.first().copied()),
            width: names.len(),
        }))
    }
}

/// The layout and the rows of boxes.
fn find_table(text: &str) -> Result<(Layout, Vec<Row>)> {
    let splits = SEPARATORS.iter().map(|&separator| split(text, separator));
    let mut splits = splits.collect::<Result<Vec<_>>>()?;
    for rows in &mut splits {
        for index in 0..rows.len() {
            if rows[index].starts_with_numbers() {
                break;
            }
            if let Some(layout) = rows[index].as_header()? {
                let mut below = rows.split_off(index + 1);
                below.retain(|row| !row.is_comment() && row.cells != rows[index].cells);
                return Ok((layout, below));
            }
        }
    }
    for mut rows in splits {
        rows.retain(|row| !row.is_comment());
        let Some(first) = rows.first().filter(|first| first.starts_with_numbers()) else {
            continue;
        };
        let width = first.cells.len();
        ensure!(
            width <= COLUMNS.len(),
            "line {}: there are {width} values; add a header that names them",
            first.line
        );
        let places = std::array::from_fn(|place| (place < width).then_some(place));
        return Ok((Layout { places, width }, rows));
    }
    match (1..)
        .zip(text.lines())
        .find(|(_, text)| !text.trim().is_empty())
    {
        Some((line, text)) => bail!(
            "line {line}: `{text:.80}` is no box, and no header names x1, y1, x2, y2 and score"
        ),
        None => bail!("the file is empty"),
    }
}

impl Layout {
    fn cell<'a>(&self, row: &'a Row, column: usize) -> &'a str {
        let cell = self.places[column].and_then(|place| row.cells.get(place));
        cell.map_or("", String::as_str)
    }

    fn numbers(&self, row: &Row, mark: Option<char>) -> Result<[f32; NUMBERS]> {
        let (count, width) = (row.cells.len(), self.width);
        ensure!(
            count <= width,
            "there are {count} values for {width} columns; quote any that hold the separator"
        );
        let mut numbers = [0.0; NUMBERS];
        for (column, number) in numbers.iter_mut().enumerate() {
            let (name, text) = (COLUMNS[column][0], self.cell(row, column));
            ensure!(!text.is_empty(), "{name} is missing");
            *number = number::parse(text, mark)
                .map_err(|problem| anyhow!("{name} `{text}` {problem}"))?;
        }
        let [x1, y1, x2, y2, _] = numbers;
        ensure!(
            x1 <= x2 && y1 <= y2,
            "the box ({x1}, {y1}) to ({x2}, {y2}) is inverted; give two corners, not a width and a height"
        );
        Ok(numbers)
    }
}

/// What the spellings of one class share: `Car`, `car.` and `car`, or `3` and `3.0`.
fn class_key(name: &str) -> String {
    let name: String = name.nfkc().filter(|c| !c.is_control()).collect();
    match name.parse::<f64>() {
        Ok(number) => number.to_string(),
        Err(_) => name.trim_end_matches('.').to_lowercase(),
    }
}

pub(crate) fn read(bytes: &[u8]) -> Result<Detections> {
    let (layout, rows) = find_table(&decode(bytes))?;
    let mark = rows.iter().find_map(|row| {
        (0..NUMBERS).find_map(|column| number::decimal_mark(layout.cell(row, column)))
    });

    let mut detections = Detections::default();
    let mut classes = HashMap::new();
    for row in &rows {
        let numbers = layout.numbers(row, mark);
        let [corners @ .., score] =
            numbers.map_err(|error| anyhow!("line {}: {error}", row.line))?;
        let name = layout.cell(row, NUMBERS);
        let class = *classes.entry(class_key(name)).or_insert_with(|| {
            detections.class_names.push(name.to_owned());
            detections.class_names.len() - 1
        });
        detections.boxes.push(corners);
        detections.scores.push(score);
        detections.classes.push(class as i64);
    }
    Ok(detections)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_give_the_same_boxes() {
        let expected = Detections {
            boxes: vec![[-1.5, 2.0, 1234.0, 40.0]],
            scores: vec![0.9],
            classes: vec![0],
            class_names: vec!["café".to_owned()],
        };
        let plain = "x1,y1,x2,y2,score,class\n-1.5,2,1234,40,0.9,café\n";
        let utf16 = format!("\u{feff}{plain}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let latin1 = plain.chars().map(|c| c as u8).collect();
        let texts = [
            plain,
            "\u{feff}Run 7\r\n\r\nX1;Y1;X2;Y2;Score;Class;\r\n-1,5;2;1.234;40;0,9;café;\r\n;;;;;\r\n",
            ",label,conf,x_min (px),y_min,x_max,y_max\r0,café,90%,−1.5,2,\"1,234\",40",
            "# x1 y1 x2 y2 score class\n-1.5e+00  2 1.234e3 40 .9 café\n# the end",
            "-1,5\t2\t1 234\t40\t0,9\tcafé",
            "-1.5, 2, 1234, 40, 0.9, \"café\"",
        ];
        for bytes in texts.map(Vec::from).into_iter().chain([utf16, latin1]) {
            assert_eq!(read(&bytes).unwrap(), expected, "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn spellings_of_a_class_are_one_class() {
        let names = ["café", "Cafe\u{301}.", "3", "3.0", "-3"];
        let text = names.map(|name| format!("1,2,3,4,0.5,{name}\n")).concat();
        assert_eq!(read(text.as_bytes()).unwrap().classes, [0, 0, 1, 1, 2]);
    }

    #[test]
    fn what_is_unclear_is_refused_with_its_line_and_value() {
        for (text, words) in [
            ("", "empty"),
            ("x,y,w,h,score\n1,2,3,4,0.5", "line 1: `x,y,w,h,score`"),
            (
                "x1,y1,x2,y2,score,conf",
                "line 1: several columns could be `score`",
            ),
            ("1;2;1,234;4;1", "line 1: x2 `1,234` could be in thousands"),
            (
                "1;2;3;4;0.5\n\n1;2;3;4;0,5",
                "line 3: score `0,5` has the decimal mark `,`",
            ),
            (
                "1,2,3,4,0.5\n1,2,3,4,0,5",
                "line 2: there are 6 values for 5 columns",
            ),
            (
                "1,2,3,4,0.5\n1,2,NaN,4,0.5",
                "line 2: x2 `NaN` is not a finite number",
            ),
            (
                "1,2,3,4,0.5\n1,2,3 4,4,0.5",
                "line 2: x2 `3 4` is not a finite number",
            ),
            (
                "1,2,3,4,0.5\n#N/A,2,3,4,0.5",
                "line 2: x1 `#N/A` is not a finite number",
            ),
            ("1,2,3,4,0.5\n1,2,3,4", "line 2: score is missing"),
            (
                "50,50,10,10,0.5",
                "line 1: the box (50, 50) to (10, 10) is inverted",
            ),
        ] {
            let error = read(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(words), "{text:?} gave: {error}");
        }
    }
}

//! Times cudalock's builds beside those of its peers. `docs/benchmarks.md` has the method.

mod contender;
mod project;
mod report;
mod rows;

use std::process::ExitCode;

use rows::{Bench, ROWS};

const USAGE: &str = "\
usage: cargo run -p cudalock-bench-builds -- [--small] [--write] [ROW...]

  ROW      helper, cold, wide, day, rerun or scale; all of them by default
  --small  one run of tiny kernels, to try the benchmark itself
  --write  put the figures and the chart into docs/benchmarks.md; it takes every row, at full size";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let has = |word: &str| args.iter().any(|it| it == word);
    let is_row = |word: &str| ROWS.iter().any(|(name, _)| *name == word);
    let (small, write) = (has("--small"), has("--write"));
    let takes_all = !args.iter().any(|it| is_row(it));
    let is_known = |it: &String| is_row(it) || it == "--small" || it == "--write";
    if !args.iter().all(is_known) || (write && (small || !takes_all)) {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    }

    let bench = Bench::new(small);
    let mut rows = Vec::new();
    for (_, measure) in ROWS.iter().filter(|(name, _)| takes_all || has(name)) {
        let row = measure(&bench);
        println!("{row}");
        rows.push(row);
    }
    if write {
        report::write_docs(&rows, &bench.machine());
    }
    let misses = rows
        .iter()
        .flat_map(|it| &it.checks)
        .filter(|it| !it.holds());
    ExitCode::from(u8::from(misses.count() > 0))
}

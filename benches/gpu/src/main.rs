//! Checks and times the kernels at the sizes of real detectors. `compare.py` adds torchvision.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cudalock_kernels::{DeformConv2d, RoiAlign, RoiPool, Stream};
use cudalock_reference::random::Random;
use cudalock_reference::{Case, Operator, file};

/// Ten times the tests' tolerance, since sums here are far longer.
const TOLERANCE: f32 = 1e-4;
const ROUNDS: usize = 5;
/// How long a round of calls must last to be timed.
const ROUND: Duration = Duration::from_millis(40);

/// Checks cudalock-kernels against a CPU reference, then times them on the first GPU.
#[derive(Parser)]
struct Arguments {
    /// Run only the cases whose names contain this
    #[arg(default_value = "")]
    filter: String,
    /// Write each case with its results, and times.tsv, to this folder
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

type Recipe = Box<dyn Fn(&mut Random) -> Case>;

fn recipes() -> Vec<(String, Recipe)> {
    let mut recipes: Vec<(String, Recipe)> = Vec::new();
    let mut add = |name: &str, recipe| recipes.push((name.to_owned(), recipe));
    for count in [1000, 5000, 20_000] {
        add(
            &format!("nms_{count}"),
            Box::new(move |random| random.nms(count, 0, 0.5)),
        );
    }
    add(
        "batched_nms_5000",
        Box::new(|random| random.nms(5000, 80, 0.5)),
    );

    // A feature pyramid's finest level, for an 800 x 1216 image.
    let (features, regions, longest) = ([1, 256, 200, 304], 1000, 56.0);
    let (output_size, spatial_scale) = ([7, 7], 0.25);
    for (name, sampling_ratio) in [("roi_align_ratio2", 2), ("roi_align_adaptive", 0)] {
        let align = RoiAlign {
            output_size,
            spatial_scale,
            sampling_ratio,
            aligned: true,
        };
        add(
            name,
            Box::new(move |random| random.roi_align(align, features, regions, longest)),
        );
    }
    let pool = RoiPool {
        output_size,
        spatial_scale,
    };
    add(
        "roi_pool",
        Box::new(move |random| random.roi_pool(pool, features, regions, longest)),
    );

    // ResNet-50's 3 x 3 layers, for two such images.
    let conv = DeformConv2d {
        padding: [1, 1],
        ..DeformConv2d::default()
    };
    for (stage, input) in [
        (3, [2, 128, 100, 152]),
        (4, [2, 256, 50, 76]),
        (5, [2, 512, 25, 38]),
    ] {
        add(
            &format!("deform_conv_stage{stage}"),
            Box::new(move |random| random.deform_conv(conv, input, input[1], [3, 3])),
        );
    }
    recipes
}

/// Microseconds for a call: the median of some rounds, each ended by waiting for the GPU.
fn time<T>(stream: &Stream, call: impl Fn() -> cudalock_kernels::Result<T>) -> Result<f64> {
    let round = |calls: u32| -> Result<Duration> {
        let start = Instant::now();
        for _ in 0..calls {
            call()?;
        }
        stream.synchronize()?;
        Ok(start.elapsed())
    };
    round(1)?;
    let mut calls = 1;
    while round(calls)? < ROUND {
        calls *= 2;
    }
    let mut rounds = (0..ROUNDS)
        .map(|_| round(calls))
        .collect::<Result<Vec<_>>>()?;
    rounds.sort();
    Ok(rounds[ROUNDS / 2].as_secs_f64() * 1e6 / f64::from(calls))
}

/// The forward time, then the backward time if there is one. Each includes allocating its results.
fn time_case(case: &Case, stream: &Stream) -> Result<Vec<f64>> {
    Ok(match case.operator {
        Operator::Nms(threshold) => {
            let nms = case.inputs.upload_nms(stream)?;
            // torchvision waits for the count, to size its result, so this does too.
            vec![time(stream, || nms.run(threshold)?.count.to_vec())?]
        }
        Operator::RoiAlign(align) => {
            let (input, rois, grad_output) = case.inputs.upload_roi(stream)?;
            vec![
                time(stream, || align.forward(&input, &rois))?,
                time(stream, || {
                    align.backward(&grad_output, &rois, input.shape())
                })?,
            ]
        }
        Operator::RoiPool(pool) => {
            let (input, rois, grad_output) = case.inputs.upload_roi(stream)?;
            let (_, argmax) = pool.forward(&input, &rois)?;
            vec![
                time(stream, || pool.forward(&input, &rois))?,
                time(stream, || {
                    pool.backward(&grad_output, &rois, &argmax, input.shape())
                })?,
            ]
        }
        Operator::DeformConv2d(conv) => {
            let deform = case.inputs.upload_deform(stream)?;
            vec![
                time(stream, || conv.forward(deform.inputs()))?,
                time(stream, || {
                    conv.backward(deform.inputs(), &deform.grad_output)
                })?,
            ]
        }
    })
}

fn run(cases: impl Iterator<Item = (String, Case)>, save: Option<&Path>) -> Result<()> {
    let stream = Stream::new(0).context("the benchmark needs a GPU")?;
    if let Some(folder) = save {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    println!("{}", stream.device_name()?);
    let mut table = String::new();
    for (name, case) in cases {
        let results = case.on_device(&stream)?;
        let compared = case.compare(&results, &case.on_cpu()?, TOLERANCE);
        compared.with_context(|| format!("{name} disagrees with the CPU reference"))?;
        for (pass, micros) in ["forward", "backward"]
            .iter()
            .zip(time_case(&case, &stream)?)
        {
            println!("{name:20} {pass:8} {micros:10.1} µs");
            writeln!(table, "{name}\t{pass}\t{micros}")?;
        }
        if let Some(folder) = save {
            file::write(&folder.join(format!("{name}.safetensors")), &case, &results)?;
            fs::write(folder.join("times.tsv"), &table)?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let Arguments { filter, save } = Arguments::parse();
    let mut recipes = recipes();
    recipes.retain(|(name, _)| name.contains(&filter));
    ensure!(!recipes.is_empty(), "no case has `{filter}` in its name");
    let cases = recipes
        .into_iter()
        .map(|(name, recipe)| (name, recipe(&mut Random::new(1))));
    run(cases, save.as_deref())
}

#[cfg(test)]
mod tests {
    use super::*;

    cudalock_interpreter::replace_cuda_runtime!();

    #[test]
    fn saved_cases_read_back_with_right_results_when_interpreted() -> Result<()> {
        let (output_size, spatial_scale, map) = ([2, 3], 0.5, [1, 2, 6, 7]);
        let align = RoiAlign {
            output_size,
            spatial_scale,
            sampling_ratio: 2,
            aligned: true,
        };
        let conv = DeformConv2d {
            stride: [2, 1],
            padding: [0, 1],
            ..DeformConv2d::default()
        };
        let mut random = Random::new(1);
        let cases = [
            ("a", random.nms(40, 2, 0.3)),
            ("b", random.roi_align(align, map, 3, 4.0)),
            (
                "c",
                random.roi_pool(
                    RoiPool {
                        output_size,
                        spatial_scale,
                    },
                    map,
                    3,
                    4.0,
                ),
            ),
            ("d", random.deform_conv(conv, map, 2, [3, 3])),
        ];
        let folder = tempfile::tempdir()?;
        run(
            cases
                .into_iter()
                .map(|(name, case)| (name.to_owned(), case)),
            Some(folder.path()),
        )?;

        let paths = file::list(folder.path())?;
        let times = fs::read_to_string(folder.path().join("times.tsv"))?;
        assert_eq!((paths.len(), times.lines().count()), (4, 7));
        for path in paths {
            let (case, saved) = file::read(&path)?;
            case.compare(&saved, &case.on_cpu()?, TOLERANCE)?;
        }
        Ok(())
    }
}

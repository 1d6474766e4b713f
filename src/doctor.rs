//! `doctor`: this machine's toolkits, runtimes, driver and GPUs, and what a build would pick.

use std::fmt::Write;

use cudalock::Release;
use cudalock::internal::build::choose::{Candidate, Verdict};
use cudalock::internal::build::survey::{self, Picks, Runtime, Survey};
use cudalock::internal::observe::Env;
use serde_json::{Value, json};

use crate::output::human::safe;
use crate::output::{Output, Report, Status, json};

pub fn run(output: &Output) -> Status {
    let survey = survey::survey(&Env::capture());
    let status = Status::of(&survey.findings);
    let verdict = match (&survey.picks, status) {
        (Some(picks), Status::Passed) => {
            format!("ready to build with CUDA {}", picks.config.release())
        }
        _ => "a build would fail here".to_owned(),
    };
    output.report(Report {
        status,
        findings: &survey.findings,
        text: text(&survey),
        verdict,
        fields: fields(&survey),
    })
}

fn release(release: Option<Release>) -> String {
    release.map_or("?".to_owned(), |it| it.to_string())
}

fn linkage(runtime: &Runtime) -> &'static str {
    if runtime.shared { "shared" } else { "static" }
}

fn verdict(candidate: &Candidate) -> (&'static str, &str) {
    match &candidate.verdict {
        Verdict::Chosen => ("chosen", "it is the first that fits"),
        Verdict::Shadowed => ("shadowed", "another comes first"),
        Verdict::Rejected(reason) => ("rejected", reason),
    }
}

fn text(survey: &Survey) -> String {
    let mut text = String::new();
    let mut section = |title: &str, lines: Vec<String>| {
        let _ = writeln!(text, "{title}");
        for line in if lines.is_empty() {
            vec!["none".to_owned()]
        } else {
            lines
        } {
            let _ = writeln!(text, "  {}", safe(line));
        }
        text.push('\n');
    };
    let toolkit = |it: &Candidate| {
        let (word, reason) = verdict(it);
        [
            format!("{:<5} {}", release(it.release), it.nvcc.display()),
            format!("      found {}; {word}: {reason}", it.origin),
        ]
    };
    section(
        "Toolkits",
        survey.toolkits.iter().flat_map(toolkit).collect(),
    );
    let runtime = |it: &Runtime| {
        [
            format!("{:<5} {}", release(it.release), it.path.display()),
            format!("      {}; {}", linkage(it), it.how),
        ]
    };
    section(
        "Runtimes",
        survey.runtimes.iter().flat_map(runtime).collect(),
    );

    let machine = &survey.machine;
    let driver = machine
        .driver
        .iter()
        .map(|it| format!("driver {it} supports CUDA {}", it.cuda()));
    section("Driver", driver.collect());
    section(
        "GPUs",
        machine.gpus.iter().map(|gpu| gpu.to_string()).collect(),
    );
    if let Some(picks) = &survey.picks {
        section("A build would use", picked(picks));
    }
    text
}

fn picked(picks: &Picks) -> Vec<String> {
    let config = &picks.config;
    let runtime = picks.runtime.as_ref().map_or("none".to_owned(), |it| {
        format!(
            "{} {} ({}), {}",
            linkage(it),
            release(it.release),
            it.path.display(),
            it.how
        )
    });
    vec![
        format!(
            "nvcc           {} ({}), {}",
            config.release(),
            config.nvcc().display(),
            picks.nvcc
        ),
        format!("host compiler  {}", picks.host_compiler),
        format!("runtime        {runtime}"),
        format!("targets        {}, {}", config.archs(), picks.targets),
    ]
}

fn fields(survey: &Survey) -> Value {
    let text = |release: Option<Release>| release.map(|it| it.to_string());
    let toolkit = |it: &Candidate| {
        let (word, reason) = verdict(it);
        json!({"nvcc": json::path(&it.nvcc), "release": text(it.release), "origin": it.origin, "verdict": word, "reason": reason})
    };
    let runtime = |it: &Runtime| json!({"path": json::path(&it.path), "release": text(it.release), "linkage": linkage(it), "origin": it.how});
    let build = |Picks {
                     config,
                     runtime: linked,
                     ..
                 }: &Picks| {
        json!({
            "nvcc": json::path(config.nvcc()),
            "release": config.release().to_string(),
            "host_compiler": json::path(config.host_compiler()),
            "runtime": linked.as_ref().map(runtime),
            "sass": config.archs().sass(),
            "ptx": config.archs().ptx(),
        })
    };
    let machine = &survey.machine;
    let gpus = machine
        .gpus
        .iter()
        .map(|it| json!({"name": it.name, "capability": it.capability.to_string()}));
    json!({
        "toolkits": survey.toolkits.iter().map(toolkit).collect::<Vec<_>>(),
        "runtimes": survey.runtimes.iter().map(runtime).collect::<Vec<_>>(),
        "driver": machine.driver.as_ref().map(|it| json!({"version": it.to_string(), "cuda": it.cuda().to_string()})),
        "gpus": gpus.collect::<Vec<_>>(),
        "build": survey.picks.as_ref().map(build),
    })
}

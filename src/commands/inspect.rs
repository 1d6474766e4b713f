//! The arguments of `inspect`, and its report as text and as JSON.

use std::ffi::OsString;

use crate::inspect::inspection::{Inspection, ListedEntry, Listings, inspect};
use crate::inspect::kernels;
use crate::output::human::{BOLD, safe};
use crate::output::{Format, Output, Report, Status, json};
use crate::paths::{path_argument, typed_path};
use cudalock_core::formats::stamp::Stamp;
use cudalock_core::model::{Fit, cards, text};
use cudalock_core::system::Env;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct InspectArguments {
    /// Objects, archives, libraries, programs, wheels, folders, or PTX, cubin and fatbin files
    #[arg(required = true, value_name = "PATH", value_parser = path_argument(), value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<OsString>,

    #[command(flatten)]
    listings: Listings,
}

pub fn run(arguments: &InspectArguments, output: &Output) -> Status {
    let env = Env::capture();
    let paths: Vec<_> = arguments
        .paths
        .iter()
        .map(|typed| typed_path(&env, typed))
        .collect();
    let listings = arguments.listings;
    let (files, refusals) = inspect(&env, &paths, listings);
    output.print_errors(&refusals);
    let status = if refusals.is_empty() {
        Status::Passed
    } else {
        Status::CouldNotCheck
    };
    if output.format == Format::Human {
        print_text(&files, output);
        return status;
    }

    let report = Report {
        status,
        findings: &refusals,
        text: String::new(),
        verdict: String::new(),
        fields: json!({"files": Vec::from_iter(files.iter().map(|file| file_json(file, listings)))}),
    };
    if listings.kernels && output.format == Format::Json {
        kernels::print_json(&report, files.iter().map(|file| &file.kernels), output);
        return status;
    }
    output.report(report)
}

fn print_text(files: &[Inspection], output: &Output) {
    let (shown, without_cuda): (Vec<_>, Vec<_>) = files
        .iter()
        .partition(|file| file.is_named || file.has_cuda());
    for (index, file) in shown.into_iter().enumerate() {
        let gap = if index == 0 { "" } else { "\n" };
        output.print(&format!("{gap}{}", file_text(file)));
        kernels::print_text(&file.kernels, output);
    }
    if !without_cuda.is_empty() {
        output.print(&format!(
            "\nBinaries with no CUDA in them: {}\n",
            without_cuda.len()
        ));
    }
}

fn needed_libraries(file: &Inspection) -> &[String] {
    file.dynamic.as_ref().map_or(&[], |dynamic| &dynamic.needed)
}

fn search_path(list: Option<&Vec<u8>>) -> Option<String> {
    list.map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

fn file_text(file: &Inspection) -> String {
    let machine = file
        .cpu
        .map(|cpu| format!(" for {cpu}"))
        .unwrap_or_default();
    let mut page = format!(
        "{BOLD}file: {}{BOLD:#} ({}{machine})\n",
        safe(file.path.display()),
        file.kind
    );
    let mut row = |label: &str, value: String| {
        if !value.is_empty() {
            page += &format!("  {label:<14}{}\n", safe(value));
        }
    };
    let dynamic = file.dynamic.as_ref();
    row("nvcc", text::join(&file.nvcc, ", "));
    row("runtime", text::join(file.cudart, ""));
    row(
        "driver",
        text::join(
            file.min_driver().map(|branch| format!("{branch} or later")),
            "",
        ),
    );
    row("machine code", file.targets.sass().join(" "));
    row("PTX", file.targets.ptx().join(" "));
    row("kept as data", file.spare_targets.sass().join(" "));
    row(
        "other entries",
        text::join(
            file.other_entries
                .iter()
                .map(|(kind, count)| format!("{count} {kind}")),
            ", ",
        ),
    );
    row("needs", needed_libraries(file).join(" "));
    row(
        "RPATH",
        search_path(dynamic.and_then(|dynamic| dynamic.rpath.as_ref())).unwrap_or_default(),
    );
    row(
        "RUNPATH",
        search_path(dynamic.and_then(|dynamic| dynamic.runpath.as_ref())).unwrap_or_default(),
    );
    for Stamp {
        nvcc,
        package,
        source,
        targets,
        ..
    } in &file.stamps
    {
        row(
            "stamp",
            format!("{source} of {package}: nvcc {nvcc} {targets}"),
        );
    }
    for ListedEntry {
        module,
        kind,
        target,
        release,
        compression,
        size,
    } in &file.entries
    {
        let release = release.map_or("unknown".to_owned(), |release| release.to_string());
        row(
            &format!("module {module}"),
            format!(
                "{kind:<7}{target:<14}nvcc {release:<8}{size:>10} bytes, packing: {compression}"
            ),
        );
    }
    if file.modules.is_empty() {
        row("kernels", "none".to_owned());
        return page;
    }
    page + &gpu_table(file)
}

fn gpu_table(file: &Inspection) -> String {
    let mut table = format!("\n  {BOLD}{:<7}{:<27}runs{BOLD:#}\n", "GPU", "such as");
    // The table starts at capability 7.0, or earlier if the file has code for older GPUs.
    let oldest = file
        .targets
        .capabilities()
        .first()
        .map_or(0, |&capability| capability.min(70));
    for (gpu, cards) in cards::well_known()
        .into_iter()
        .filter(|(gpu, _)| gpu.number() >= oldest)
    {
        let coverage = file.coverage(gpu);
        let mut runs = match coverage.best {
            Some(Fit::Sass(arch)) => format!("yes, {}", arch.sm()),
            Some(Fit::Ptx(arch)) => {
                format!("yes, {} through the driver's compiler", arch.compute())
            }
            None => "no".to_owned(),
        };
        if coverage.best.is_some() && coverage.modules_without_code > 0 {
            let module_count = file.modules.len();
            runs = format!(
                "in part: {} of {module_count} modules have nothing for it",
                coverage.modules_without_code
            );
        }
        table += &format!("  {gpu:<7}{cards:<27}{runs}\n");
    }
    table
}

fn file_json(file: &Inspection, listings: Listings) -> Value {
    let stamp = |stamp: &Stamp| {
        json!({
            "nvcc": stamp.nvcc.to_string(),
            "package": stamp.package,
            "library": stamp.library,
            "source": stamp.source,
            "sass": stamp.targets.sass(),
            "ptx": stamp.targets.ptx(),
        })
    };
    let entry = |entry: &ListedEntry| {
        json!({
            "module": entry.module,
            "kind": entry.kind,
            "target": entry.target,
            "nvcc": entry.release.map(|release| release.to_string()),
            "packing": entry.compression,
            "size": entry.size,
        })
    };
    let dynamic = file.dynamic.as_ref();
    let mut fields = json!({
        "path": json::path(&file.path),
        "kind": file.kind,
        "machine": file.cpu.map(|cpu| cpu.to_string()),
        "nvcc": Vec::from_iter(file.nvcc.iter().map(ToString::to_string)),
        "cudart": file.cudart.map(|release| release.to_string()),
        "min_driver": file.min_driver().map(|branch| branch.to_string()),
        "sass": file.targets.sass(),
        "ptx": file.targets.ptx(),
        "sass_as_data": file.spare_targets.sass(),
        "other_entries": file.other_entries,
        "soname": dynamic.and_then(|dynamic| dynamic.soname.as_ref()),
        "needs": needed_libraries(file),
        "rpath": search_path(dynamic.and_then(|dynamic| dynamic.rpath.as_ref())),
        "runpath": search_path(dynamic.and_then(|dynamic| dynamic.runpath.as_ref())),
        "stamps": Vec::from_iter(file.stamps.iter().map(stamp)),
        "entries": listings.entries.then(|| Vec::from_iter(file.entries.iter().map(entry))),
    });
    if listings.kernels {
        kernels::add_fields(&mut fields, &file.kernels);
    }
    fields
}

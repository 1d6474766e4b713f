//! Random edits. After each, the build must equal a clean one by plain nvcc: the whole archive, with its
//! machine code and the host's stubs, and the warnings with their lines.

use std::collections::BTreeMap;

use cudalock_test_support::{real, write_program};

use super::*;

const SOURCE: &str = include_str!("data/edited.cu");
const HEADER: &str = "@header_comment@\n#define CONSTANT @constant@\n@header_function@\n";

/// The gaps in those two files, and what each may hold. A session starts from the first choices. These
/// mostly leave the device code as it is.
const HOST_EDITS: [(&str, &[&str]); 8] = [
    (
        "comment",
        &["", "// One.\n", "/* Two\n\n\n\n\n\n\n\n\n\nlines. */"],
    ),
    ("header_comment", &["", "// One.\n\n"]),
    (
        "header_function",
        &["", "inline int helper() {\n return 1;\n}"],
    ),
    (
        "first_host_function",
        &[
            "",
            "int first() { return 1; }\n",
            "static int quiet() { return 2; }",
        ],
    ),
    (
        "unused_device_function",
        &[
            "",
            "inline __device__ int spare() { return 1; }",
            "__device__ int spare() { return 2; }",
            "static __device__ int spare() { return 3; }",
        ],
    ),
    ("block_size", &["32", "64"]),
    (
        "host_statement",
        &["", "if (!out) return 1;\n", "int idle;"],
    ),
    ("tag_type", &["int", "unsigned"]),
];

/// Two edits that the IR cannot tell apart.
const BOUNDS: [&str; 2] = [
    "} __global__ void bounded(int *p) { unsigned t = threadIdx.x; if (t >= 32) __builtin_unreachable(); p[t] = t / 32;",
    "} __global__ void bounded(int *p) { unsigned t = threadIdx.x; if (t >= 99) __builtin_unreachable(); p[t] = t / 32;",
];

/// The same for edits of device code. Some choices need a newer nvcc than 12.0, and start with `!`.
const DEVICE_EDITS: [(&str, &[&str]); 23] = [
    ("constant", &["1.5f", "2.5f", "__LINE__"]),
    (
        "alignment",
        &["", "__align__(16)", "__attribute__((packed))"],
    ),
    ("field", &["", "char first;", "double first;"]),
    (
        "table_space",
        &[
            "__device__",
            "__constant__",
            "static __device__",
            "const __device__",
        ],
    ),
    ("table_value", &["4", "5"]),
    (
        "inlining",
        &[
            "",
            "__noinline__",
            "__forceinline__",
            "static",
            "!__inline_hint__",
        ],
    ),
    ("namespace", &["namespace", "inline namespace named"]),
    ("shared_size", &["64", "128"]),
    ("operator", &["*", "/"]),
    (
        "kernel_attribute",
        &[
            "",
            "!__maxnreg__(24)",
            "__launch_bounds__(64)",
            "__launch_bounds__(64, 4)",
            "\n#if __CUDA_ARCH__ >= 900\n__cluster_dims__(2)\n#endif",
        ],
    ),
    ("restrict", &["", "__restrict__"]),
    ("grid_constant", &["", "__grid_constant__"]),
    (
        "assumption",
        &[
            "",
            "__builtin_assume(p.count == 4);",
            "__builtin_assume(p.count == 5);",
        ],
    ),
    ("unused_variable", &["", "int unused;"]),
    ("capture", &["&", "="]),
    ("lambda_body", &["", "+ 1"]),
    ("unroll", &["", "#pragma unroll 1", "#pragma unroll 8"]),
    (
        "condition",
        &[
            "in[i] > 0",
            "__builtin_expect(in[i] > 0, 0)",
            "__builtin_expect(in[i] > 0, 1)",
        ],
    ),
    ("hopper_only", &["1", "2"]),
    (
        "last_statement",
        &[
            "",
            "out[2] = __builtin_LINE();",
            "asm volatile(\"membar.gl;\");",
            BOUNDS[0],
            BOUNDS[1],
            "out[2] = sizeof(R\"(\n)\");",
            "out[2] = sizeof(R\"(\n\n )\");",
        ],
    ),
    ("template_argument", &["1", "2"]),
    (
        "launched_lambda",
        &[
            "",
            "launch(out, [] __device__(float x) { return x + 1; });",
            "launch(out, [] __device__(float x) { return x + 2; });",
        ],
    ),
    ("targets", &["9.0+PTX", "8.0;9.0", "8.0"]),
];

const RELEASES: [&str; 5] = ["12.0", "12.9", "13.0", "13.2", "13.5"];
const FLAVOURS: [&[&str]; 5] = [
    &[],
    &["rdc"],
    &["flag=-lineinfo"],
    &["flag=-g"],
    &["flag=-G"],
];

struct Session {
    sandbox: Sandbox,
    nvcc: PathBuf,
    release: &'static str,
    calls: Vec<&'static str>,
    choices: BTreeMap<&'static str, &'static str>,
    /// All that the builds have logged.
    log: String,
}

impl Session {
    fn new(name: &str, release: &'static str, flavour: &[&'static str]) -> Option<Self> {
        let all = HOST_EDITS.iter().chain(&DEVICE_EDITS);
        Some(Self {
            sandbox: quick::sandbox(name, release)?,
            nvcc: real::nvcc(release)?,
            release,
            calls: [
                flavour,
                &["flag=--extended-lambda", "file=k.cu", "compile=kernels"],
            ]
            .concat(),
            choices: all.map(|(gap, choices)| (*gap, choices[0])).collect(),
            log: String::new(),
        })
    }

    /// Builds twice, as a compile keeps its text for a later fingerprint only once it is known to be slow.
    fn warm_up(&mut self) {
        for size in ["16", "32"] {
            self.choices.insert("block_size", size);
            self.build();
        }
    }

    fn build(&mut self) -> Outcome {
        for (path, template) in [("k.cu", SOURCE), ("shared.h", HEADER)] {
            let fill = |text: String, (gap, choice): (&&str, &&str)| {
                text.replace(&format!("@{gap}@"), choice.trim_start_matches('!'))
            };
            self.sandbox
                .write(path, self.choices.iter().fold(template.to_owned(), fill));
            // Line information holds the source's date, which a reverted edit must not be judged by.
            backdate(&self.sandbox.package.join(path));
        }
        self.sandbox.set("CUDALOCK_ARCHS", self.choices["targets"]);
        quick::record_as_slow(&self.sandbox);
        let outcome = self.sandbox.script(&self.calls);
        self.log += &outcome.succeeded().stderr;
        outcome
    }

    /// Makes one edit. The error says how the build then differs from plain nvcc's.
    fn edit(&mut self, gap: &'static str, choice: &'static str) -> Result<(), String> {
        self.choices.insert(gap, choice);
        let (staged, archive) = (self.build(), self.sandbox.archive());
        let plain = quick::plain_build(&self.sandbox, &self.nvcc, &self.calls);
        let difference = if archive != self.sandbox.archive() {
            "the code differs".to_owned()
        } else if quick::warnings(&staged) != quick::warnings(&plain) {
            format!("the warnings differ from {:#?}", quick::warnings(&plain))
        } else {
            return Ok(());
        };
        Err(format!(
            "after {gap}={choice:?}, {difference}:\n{}",
            staged.text()
        ))
    }

    fn draw_edit(&self, random: &mut fastrand::Rng) -> (&'static str, &'static str) {
        let edits = if random.u8(..5) < 2 {
            &HOST_EDITS[..]
        } else {
            &DEVICE_EDITS
        };
        let (gap, choices) = random.choice(edits).unwrap();
        let mut others = choices.to_vec();
        others.retain(|choice| {
            *choice != self.choices[gap] && !(self.release == "12.0" && choice.starts_with('!'))
        });
        (gap, random.choice(others).unwrap())
    }

    /// Has every fingerprint come from these shell commands, which get cicc and its arguments.
    fn replace_fingerprint(&mut self, commands: &str) {
        let (cicc, nvcc) = (self.sandbox.root.join("cicc"), &self.nvcc);
        let body = format!(
            "set -- \"$CICC_PATH/cicc\" \"$@\"\n[[ $* = *-lto ]] || exec \"$@\"\n{commands}"
        );
        write_program(&cicc, &body);
        let body = format!(
            "{nvcc:?} \"$@\" 2>&1 | sed 's,\"$CICC_PATH/cicc\",{},'",
            cicc.display()
        );
        let wrapper = self.sandbox.program("unsound-nvcc", &body);
        self.sandbox.set("CUDALOCK_NVCC", wrapper);
    }
}

/// The seed also picks the release and the flags. `None` if that release cannot be had.
fn run_session(seed: usize, edits: usize) -> Option<()> {
    let (release, flavour) = (
        RELEASES[seed % 5],
        FLAVOURS[(seed / 5 + [0, 1, 2, 0, 3][seed % 5]) % 5],
    );
    let mut session = Session::new(&format!("edits {release} {seed} {edits}"), release, flavour)?;
    let mut random = fastrand::Rng::with_seed(seed as u64);
    for _ in 0..15 {
        let (gap, choice) = session.draw_edit(&mut random);
        session.choices.insert(gap, choice);
    }
    session.warm_up();
    for count in 0..edits {
        let (gap, choice) = session.draw_edit(&mut random);
        if let Err(difference) = session.edit(gap, choice) {
            panic!("seed {seed}, edit {count}, nvcc {release} {flavour:?}: {difference}");
        }
    }

    // A cache that never served anything would pass all of the above.
    session.log.clear();
    session.edit("block_size", "48").unwrap();
    let expected = match (release, flavour) {
        // Debug information holds the columns of the host's code too.
        (_, ["flag=-G"]) => return Some(()),
        ("12.0", _) => "as its PTX is unchanged",
        _ => "device code unchanged",
    };
    assert!(
        session.log.contains(expected),
        "seed {seed}, nvcc {release}: {}",
        session.log
    );
    Some(())
}

/// Runs the sessions of these seeds on two threads.
fn run_sessions(seeds: std::ops::Range<usize>, edits: usize) {
    let seeds = std::sync::Mutex::new(seeds);
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            run_session(seed, edits);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(work);
        work();
    });
}

#[test]
fn a_few_random_edits_give_what_plain_nvcc_gives() {
    run_sessions(0..5, 5);
}

#[test]
#[ignore = "makes 500 edits, in about five minutes; `EDIT_SEEDS=50..60` makes others"]
fn many_random_edits_give_what_plain_nvcc_gives() {
    let seeds = std::env::var("EDIT_SEEDS").unwrap_or("0..50".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    run_sessions(first.parse().unwrap()..end.parse().unwrap(), 10);
}

/// The real fingerprint must pass the edit on which the one from `commands` fails. Those get the listing's
/// path and the output's.
fn unsound_fingerprint_fails(
    commands: &str,
    gap: &'static str,
    [before, after]: [&'static str; 2],
) {
    let mut session = Session::new(gap, "13.0", &[]).unwrap();
    session.choices.insert(gap, before);
    session.warm_up();
    session
        .edit("host_statement", "if (!out) return 1;\n")
        .unwrap();
    assert!(
        session.log.contains("device code unchanged"),
        "{}",
        session.log
    );
    session.edit(gap, after).unwrap();

    session.replace_fingerprint(&format!(
        r#""$@" || exit
        while [ $# -gt 0 ]; do case $1 in --gen_device_file_name) listing=$2 ;; -o) output=$2 ;; esac; shift; done
        {commands}"#
    ));
    session.choices.insert(gap, before);
    session.warm_up();
    let difference = session.edit(gap, after).unwrap_err();
    assert!(difference.contains("the code differs"), "{difference}");
    assert!(difference.contains("device code unchanged"), "{difference}");
}

#[test]
fn the_listing_alone_would_be_an_unsound_fingerprint() {
    unsound_fingerprint_fails(
        r#"echo same >"$output""#,
        "kernel_attribute",
        ["", "__maxnreg__(24)"],
    );
}

#[test]
fn the_ir_alone_would_be_an_unsound_fingerprint() {
    unsound_fingerprint_fails(r#"echo same >"$listing""#, "last_statement", BOUNDS);
}

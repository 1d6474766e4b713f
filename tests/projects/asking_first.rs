//! Scripts that ask before they build, their dependents, and builds for documentation.

use cudalock_test_support::{Sandbox, stand_in};

use crate::ASKS_THE_RUNTIME;

#[test]
fn resolve_compiles_and_links_nothing() {
    let (sandbox, toolkit) = Sandbox::with_stand_in("12.9");
    let script = sandbox.script(&["file=k.cu", "resolve"]);
    script
        .succeeded()
        .says("release=12.9")
        .says("archs=8.0")
        .never_says("rustc-link");
    assert_eq!(toolkit.compiles().len(), 0);
}

#[test]
fn dependents_learn_whether_a_crate_was_built_with_cuda() {
    let mut sandbox = Sandbox::new();
    stand_in::driver(&sandbox.root.join("system/usr/lib"), 13000, &[86], "");
    let optional = r#"
        let mut build = cudalock::Build::new();
        match build.resolve() {
            Ok(config) => {
                assert_eq!(config.gpus(), [86]);
                build.file("k.cu").compile("kernels");
            }
            Err(error) if error.code() == "toolkit-not-found" => {}
            Err(error) => error.exit(),
        }"#;
    let links = format!("links = {:?}", "optional_kernels");
    sandbox.write_crate("kernels", "kernels", &links, optional);
    sandbox
        .write("kernels/k.cu", ASKS_THE_RUNTIME)
        .write("kernels/src/lib.rs", "");
    let dependency = format!(
        "[dependencies]\n{}.path = \"kernels\"",
        sandbox.package_name("kernels")
    );
    let dependent = r#"
        let get = |key| std::env::var(format!("DEP_OPTIONAL_KERNELS_CUDA_{key}")).ok();
        println!("cargo::rustc-env=LEARNT={:?} {:?}", get("RELEASE"), get("ARCHS"));
        cudalock::embed_runtime_path();"#;
    sandbox.write_crate(".", "dependent", &dependency, dependent);
    sandbox.write("src/main.rs", "fn main() { println!(env!(\"LEARNT\")); }");
    sandbox.set("CUDALOCK_ARCHS", "8.0;9.0+PTX");
    sandbox.cargo(&["run"]).succeeded().says("None None");

    let toolkit = sandbox.toolkit("cuda", "12.9");
    sandbox.add_to_path(&toolkit.root.join("bin"));
    sandbox
        .cargo(&["run"])
        .succeeded()
        .says(r#"Some("12.9") Some("8.0;9.0+PTX")"#);
    sandbox.set("CUDALOCK_NVCC", "off");
    sandbox.cargo(&["run"]).succeeded().says("None None");

    // A named compiler that is missing or broken is no sign of a machine without CUDA.
    let broken = sandbox.program("broken-nvcc", "exit 1");
    for (name, value) in [
        ("CUDALOCK_NVCC", broken),
        ("CUDA_HOME", sandbox.root.join("cuda-13.O")),
    ] {
        sandbox.unset("CUDALOCK_NVCC").set(name, &value);
        let named = format!("`{name}={}` names no nvcc that works", value.display());
        sandbox
            .cargo(&["run"])
            .exited(101)
            .says(named)
            .never_says("None None");
    }
}

#[test]
fn docs_and_editors_need_no_toolkit_and_leave_nothing_stale() {
    let mut sandbox = Sandbox::new();
    let script = r#"let mut build = cudalock::Build::new();
                    build.file("k.cu").compile("kernels");
                    build.compile_fatbin("modules");
                    cudalock::embed_runtime_path();"#;
    let main = r#"include!(concat!(env!("OUT_DIR"), "/modules.rs"));
                  unsafe extern "C" { safe fn launch() -> i32; }
                  fn main() { println!("status={} empty={}", launch(), K.is_empty()); }"#;
    sandbox.write_crate(".", "documented", "", script);
    sandbox
        .write("k.cu", ASKS_THE_RUNTIME)
        .write("src/main.rs", main);
    sandbox.set("CUDALOCK_ARCHS", "8.0");
    let rustdoc = std::path::Path::new(env!("CARGO")).with_file_name("rustdoc");
    sandbox.set("RUSTDOC", rustdoc).set("DOCS_RS", "1");
    sandbox.cargo(&["doc", "--no-deps"]).succeeded();
    sandbox
        .unset("DOCS_RS")
        .cargo(&["build"])
        .failed_with("toolkit-not-found");

    sandbox
        .set("RA_RUSTC_WRAPPER", "1")
        .cargo(&["check"])
        .succeeded();
    sandbox.unset("RA_RUSTC_WRAPPER");
    sandbox.cargo(&["build"]).failed_with("toolkit-not-found");

    let toolkit = sandbox.toolkit("cuda", "13.0");
    sandbox.add_to_path(&toolkit.root.join("bin"));
    sandbox
        .cargo(&["run"])
        .succeeded()
        .says("status=13000 empty=false");
}

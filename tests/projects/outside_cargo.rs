//! Programs that are started by hand, with a shared runtime.

use cudalock_test_support::{Outcome, Sandbox};

use crate::{ASKS_THE_RUNTIME, link};

/// A program whose kernels are in a dependency. `script` is the body of the program's build script.
fn write_crates(sandbox: &Sandbox, links: &str, script: &str) {
    let kernels = r#"cudalock::Build::new().file("k.cu").compile("kernels");"#;
    sandbox.write_crate("kernels", "kernels", links, kernels);
    sandbox.write("kernels/k.cu", ASKS_THE_RUNTIME);
    sandbox.write(
        "kernels/src/lib.rs",
        "unsafe extern \"C\" { pub safe fn launch() -> i32; }",
    );
    let name = sandbox.package_name("kernels");
    let dependency = format!("[dependencies]\n{name}.path = \"kernels\"");
    sandbox.write_crate(".", "program", &dependency, script);
    let main = format!("fn main() {{ println!(\"status={{}}\", {name}::launch()); }}");
    sandbox.write("src/main.rs", main);
}

fn by_hand(sandbox: &Sandbox) -> Outcome {
    Outcome::of(&mut sandbox.command(sandbox.built("program")))
}

#[test]
fn nothing_is_embedded_unasked_and_one_call_is_enough() {
    // A release that no machine has, so that the loader cannot find one of its own.
    let (mut sandbox, _) = Sandbox::with_stand_in("19.1");
    sandbox.set("CUDALOCK_CUDART", "shared");
    write_crates(&sandbox, "", "");
    sandbox
        .cargo(&["run"])
        .succeeded()
        .says("status=19010")
        .says("embed_runtime_path");
    by_hand(&sandbox).exited(127).says("libcudart.so.19");

    write_crates(&sandbox, "", "cudalock::embed_runtime_path();");
    sandbox.cargo(&["build"]).succeeded();
    by_hand(&sandbox).succeeded().says("status=19010");
}

#[test]
fn a_dependency_with_links_hands_on_the_runtime_that_it_chose() {
    let (sandbox, _) = Sandbox::with_stand_in("19.1");
    let newer = sandbox.toolkit("a, newer one", "19.2").root.join("lib64");
    write_crates(
        &sandbox,
        "links = \"chosen_runtime\"",
        "cudalock::embed_runtime_path();",
    );
    let script = format!(
        "fn main() {{ cudalock::Build::new().file(\"k.cu\").cudart({newer:?}).compile(\"kernels\"); }}"
    );
    sandbox
        .write("kernels/build.rs", script)
        .cargo(&["build"])
        .succeeded();
    by_hand(&sandbox).succeeded().says("status=19020");
}

#[test]
fn a_scripts_own_library_gets_its_path_and_a_static_runtime_none() {
    let (sandbox, _) = Sandbox::with_stand_in("19.1");
    sandbox.write("k.cu", ASKS_THE_RUNTIME);
    let build =
        |cudart| sandbox.script(&[cudart, "file=k.cu", "compile=kernels", "embed_runtime_path"]);
    build("cudart=static").succeeded().never_says("rpath");
    let program = link(&sandbox, build("cudart=shared").succeeded(), "gcc");
    Outcome::of(&mut sandbox.command(program)).says("status=19010");
}

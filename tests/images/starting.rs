//! The image's variables, working folder and entry point.

use std::fs;

use cudalock_test_support::{stand_in, write_program};
use serde_json::{Value, json};

use super::archive::{Image, Tar};
use super::scene::Scene;

#[track_caller]
fn files(scene: &Scene, image: &Image, words: &str) -> Value {
    let outcome = scene.check(image, &format!("{words} --format json"));
    serde_json::from_str::<Value>(&outcome.succeeded().stdout).unwrap()["files"].take()
}

#[test]
fn the_images_variables_count_and_this_machines_do_not() {
    let mut scene = Scene::new();
    scene.sandbox.set("LD_LIBRARY_PATH", "/opt/k");
    scene.assert_lacks_library(&scene.image().set("Env", Value::Null));
    // An empty entry is the working folder.
    let relative = scene
        .image()
        .set("Env", json!(["NO_VALUE", "LD_LIBRARY_PATH=/none:"]));
    scene.assert_lacks_library(&relative);
    scene
        .check(&relative.set("WorkingDir", json!("/opt/k")), "")
        .succeeded();
}

#[test]
fn the_images_variables_start_nothing_on_this_machine() {
    let scene = Scene::new();
    let (tools, mark) = (
        scene.sandbox.package.join("tools"),
        scene.sandbox.package.join("ran"),
    );
    write_program(&tools.join("nvidia-smi"), &format!(": > {mark:?}"));
    let runtime = stand_in::shared_runtime(&tools, "13.0", &["cudaFree"]);
    let extension = tools.join("ext.so");
    let flags = ["-shared", "-Wl,--no-as-needed", runtime.to_str().unwrap()];
    stand_in::gcc(
        "void cudaFree(void); void f(void) { cudaFree(); }",
        &extension,
        &flags,
    );
    let layer = Tar::default()
        .file("opt/k/libcudart.so.13", fs::read(&runtime).unwrap())
        .file("ext.so", fs::read(extension).unwrap());
    let variables = json!([
        format!("PATH={}", tools.display()),
        "LD_LIBRARY_PATH=/opt/k"
    ]);
    scene.check(&scene.image().with(layer).set("Env", variables), "/ext.so");
    assert!(!mark.exists());

    // The same program is run when it is this machine's.
    let mut command = scene.command("/ext.so --image image.tar");
    command.env("PATH", &tools).output().unwrap();
    assert!(mark.exists());
}

#[test]
fn the_program_is_found_behind_shells_and_scripts() {
    let scene = Scene::new();
    let tools = Tar::default()
        .file("bin/sh", &scene.program)
        .file("start.sh", "#!/bin/sh\nexec \"$@\"");
    let image = scene
        .image()
        .with(tools.symlink("usr/local/bin/serve", "/app/server"));
    let image = image.set("WorkingDir", json!("/app"));
    let started =
        |entry: Value, command: Value| image.clone().set("Entrypoint", entry).set("Cmd", command);
    for (entry, command, expected) in [
        (
            json!(null),
            json!(["./server", "--port", "80"]),
            "/app/server",
        ),
        (json!(["serve"]), json!(null), "/usr/local/bin/serve"),
        (
            json!(null),
            json!(["/bin/sh", "-c", "exec '/app/server' --fast"]),
            "/app/server",
        ),
        (json!(["/start.sh"]), json!(["/app/server"]), "/app/server"),
    ] {
        assert_eq!(
            files(&scene, &started(entry, command), ""),
            json!([expected])
        );
    }
    for (command, reason) in [
        ("/start.sh", "is a script"),
        ("/absent", "/absent is not a program"),
        ("sh", "no Python"),
    ] {
        scene
            .check(&started(json!(null), json!([command])), "")
            .exited(2)
            .says(reason)
            .says("check PATH");
    }
}

#[test]
fn paths_and_hosts_mean_the_images_files() {
    let scene = Scene::new();
    let image = scene.image().set("WorkingDir", json!("/app"));
    assert_eq!(files(&scene, &image, "server"), json!(["/app/server"]));
    assert_eq!(
        files(&scene, &image, "/opt --host server"),
        json!(["/opt/k/libk.so"])
    );
    scene
        .check(&image, "program")
        .succeeded()
        .says("this machine's was judged");
    let local = scene.sandbox.package.join("program");
    scene
        .check(&image, local.to_str().unwrap())
        .exited(2)
        .says("cannot check");
    scene
        .check(&image, "/opt --host /bin/sh")
        .exited(2)
        .says("/bin/sh cannot be a host");
}

#[test]
fn the_python_on_the_images_path_is_checked() {
    let scene = Scene::new();
    let python = Tar::default()
        .file("usr/bin/python3.12", &scene.program)
        .symlink("venv/bin/python", "/usr/bin/python3.12")
        .file("venv/pyvenv.cfg", "home = /usr/bin\nversion = 3.12.1\n")
        .file("usr/bin/serve", "#!/venv/bin/python\n");
    let bare = scene.image().with(python).set("Entrypoint", Value::Null);
    let bare = bare.set("Env", json!(["PATH=/venv/bin:/usr/bin"]));
    scene
        .check(&bare, "")
        .exited(2)
        .says("no package with CUDA");

    let image = bare.with(Tar::default().file(
        "venv/lib/python3.12/site-packages/torch/lib/libtorch_global_deps.so",
        &scene.library,
    ));
    for image in [
        image.clone(),
        image.set("Env", Value::Null).set("Cmd", json!(["serve"])),
    ] {
        scene
            .check(&image, "")
            .exited(1)
            .says("libk.so")
            .says("python");
    }
}

#[test]
fn the_images_pythonpath_and_home_hold_packages() {
    let scene = Scene::new();
    for (site, key, value) in [
        (
            "extra",
            "Env",
            json!(["LD_LIBRARY_PATH=/opt/k", "PYTHONPATH=/extra"]),
        ),
        (
            "srv/.local/lib/python3.12/site-packages",
            "User",
            json!("1000:1000"),
        ),
    ] {
        let python = Tar::default()
            .file("usr/bin/python3.12", &scene.program)
            .file("etc/passwd", "app:x:1000:1000::/srv:/bin/sh\n")
            .file(
                &format!("{site}/torch/lib/libtorch_global_deps.so"),
                "not a library",
            );
        let image = scene.image().with(python);
        let words = "/opt/k/libk.so --host python3.12";
        scene
            .check(&image, words)
            .never_says("libtorch_global_deps.so");
        scene
            .check(&image.set(key, value), words)
            .says(format!("/{site}/torch/lib/libtorch_global_deps.so"));
    }
}

#[test]
fn the_steps_of_a_remedy_have_the_images_own_paths() {
    let scene = Scene::new();
    let cudnn = scene.sandbox.package.join("libcudnn.so.9");
    let source = "__attribute__((weak)) void dlopen(void); void f(void) { dlopen(); }";
    stand_in::gcc(
        source,
        &cudnn,
        &["-nostdlib", "-shared", "-Wl,-soname,libcudnn.so.9"],
    );
    let layer = Tar::default().file("opt/k/libcudnn.so.9", fs::read(cudnn).unwrap());
    let outcome = scene.check(
        &scene.image().with(layer),
        "/opt/k/libcudnn.so.9 --format json",
    );
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let remedy = &report["findings"][0]["remedies"][1];
    assert_eq!(
        remedy["steps"],
        json!([{"set": "LD_LIBRARY_PATH", "value": "/opt/k"}])
    );
    // The folder that the image is unpacked in has a space in its name, and must cause no quoting.
    outcome.says("`export LD_LIBRARY_PATH=/opt/k`");
}

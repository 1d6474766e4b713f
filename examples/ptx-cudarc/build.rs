fn main() {
    cudalock::Build::new().file("cuda/*.cu").compile_ptx("ptx");
}

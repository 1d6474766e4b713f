fn main() {
    cudalock::Build::new()
        .file("cuda")
        .rdc(true)
        .compile("kernels");
}

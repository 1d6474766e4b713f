fn main() {
    cudalock::Build::new()
        .file("cuda/square.cu")
        .compile("kernels");
}

//! Compile CUDA from a build script.

//! The common CUDA statuses explain themselves. This uses the real runtime, and needs no GPU.

use cudalock_kernels::{CudaErrorKind, Error, raw, toolkit};

#[test]
fn common_statuses_have_a_kind_and_a_remedy() {
    use CudaErrorKind::*;
    for (code, kind, no_gpu, words) in [
        (2, OutOfMemory, false, "out of memory"),
        (34, StubDriver, true, "`stubs` folder"),
        (35, DriverMissingOrOld, true, toolkit::RELEASE),
        (100, NoDevice, true, "CUDA_VISIBLE_DEVICES"),
        (209, NoKernelImage, false, toolkit::ARCHS),
        (222, PtxTooNew, false, "update the driver"),
        (700, Other, false, "illegal memory access"),
    ] {
        let error = raw::check(code).unwrap_err();
        let Error::Cuda(cuda) = &error else {
            panic!("{error:?}");
        };
        assert_eq!(
            (cuda.code(), cuda.kind(), error.is_no_gpu()),
            (code, kind, no_gpu)
        );
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn the_loaded_runtime_is_of_the_compilers_major_release() {
    let (major, _) = toolkit::runtime_release().unwrap();
    assert!(
        toolkit::RELEASE.starts_with(&format!("{major}.")),
        "{major}"
    );
}

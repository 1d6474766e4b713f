//! Loads PTX through the driver. No CUDA runtime is linked.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys};
use cudarc::nvrtc::Ptx;

/// One constant for each source: `ADD_ONE` for `cuda/add_one.cu`.
mod ptx {
    include!(concat!(env!("OUT_DIR"), "/ptx.rs"));
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: this only opens NVIDIA's driver library. Without one, cudarc would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err("CUDA: this machine has no driver".into());
    }
    let context = CudaContext::new(0)?;
    let module = context.load_module(Ptx::from_src(ptx::ADD_ONE))?;
    let add_one = module.load_function("add_one")?;

    let stream = context.default_stream();
    let mut values = stream.clone_htod(&[1.0_f32, 2.0, 3.0])?;
    let count = u32::try_from(values.len())?;
    let mut launch = stream.launch_builder(&add_one);
    launch.arg(&mut values).arg(&count);
    // SAFETY: the arguments are those of the kernel, which touches `count` numbers.
    unsafe { launch.launch(LaunchConfig::for_num_elems(count)) }?;
    println!("{:?}", stream.clone_dtoh(&values)?);
    Ok(())
}

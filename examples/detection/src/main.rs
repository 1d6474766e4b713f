//! Links the detection kernels, says what they were built with, and checks them if there is a GPU.
//!
//! The build script that compiles them is `kernels/build.rs`. This crate needs none of its own.

use std::fs;

use anyhow::{Context, Result};
use cudalock_kernels::{DeformConv2d, RoiAlign, RoiPool, Stream, toolkit};
use cudalock_reference::Case;
use cudalock_reference::random::Random;

fn main() -> Result<()> {
    let (major, minor) = toolkit::runtime_release()?;
    println!("nvcc     {}, {}", toolkit::RELEASE, toolkit::NVCC);
    println!("runtime  {major}.{minor}, {}", runtime_file());
    println!("targets  {}", toolkit::ARCHS);

    match Stream::new(0) {
        Ok(stream) => check_kernels(&stream),
        Err(error) if error.is_no_gpu() => {
            println!("GPU      none ({error})\n");
            println!(
                "The NMS, RoIAlign, RoIPool and DCNv2 kernels were built, verified and loaded."
            );
            println!("They were not run: that needs a GPU.");
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}

/// Where this process's runtime came from, going by the files that it has mapped.
fn runtime_file() -> String {
    let Ok(maps) = fs::read_to_string("/proc/self/maps") else {
        return "from a file that this system does not report".to_owned();
    };
    let mut paths = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]));
    let runtime = paths.find(|path| {
        path.rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with("libcudart"))
    });
    runtime.unwrap_or("linked statically").to_owned()
}

fn cases() -> [(&'static str, Case); 4] {
    let (output_size, spatial_scale) = ([7, 7], 0.25);
    let align = RoiAlign {
        output_size,
        spatial_scale,
        sampling_ratio: 2,
        aligned: true,
    };
    let pool = RoiPool {
        output_size,
        spatial_scale,
    };
    let conv = DeformConv2d {
        padding: [1, 1],
        ..DeformConv2d::default()
    };
    let features = [2, 16, 20, 27];
    let mut random = Random::new(1);
    [
        ("NMS", random.nms(1000, 0, 0.5)),
        ("RoIAlign", random.roi_align(align, features, 20, 16.0)),
        ("RoIPool", random.roi_pool(pool, features, 20, 16.0)),
        ("DCNv2", random.deform_conv(conv, features, 32, [3, 3])),
    ]
}

fn check_kernels(stream: &Stream) -> Result<()> {
    println!("GPU      {}\n", stream.device_name()?);
    for (name, case) in cases() {
        case.check(stream)
            .with_context(|| format!("{name} failed"))?;
        println!("{name:8} ran, and agrees with the CPU reference");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    cudalock_interpreter::replace_cuda_runtime!();

    #[test]
    fn the_checks_for_a_gpu_pass_when_interpreted() -> anyhow::Result<()> {
        super::check_kernels(&super::Stream::new(0)?)
    }
}

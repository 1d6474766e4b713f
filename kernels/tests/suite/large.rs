//! Indexing past 2^31 elements. The interpreter stores only what is touched; a GPU needs 9 GB.

use anyhow::{Result, ensure};
use cudalock_kernels::{DeformConv2d, DeformInputs, RoiAlign, RoiPool, Stream, Tensor};
use libtest_mimic::Trial;

use super::trials;

/// The last image starts at element 2^31 + 2^21.
const INPUT: [usize; 4] = [1026, 2, 1024, 1024];

pub(crate) fn all() -> Vec<Trial> {
    trials![
        roi_operators_reach_the_end_of_a_huge_input,
        deform_conv_reaches_the_end_of_a_small_batch
    ]
}

/// Backward passes write to the last pixel, and forward passes find the values there.
fn roi_operators_reach_the_end_of_a_huge_input(stream: &Stream) -> Result<()> {
    let (output_size, spatial_scale) = ([1, 1], 1.0);
    let align = RoiAlign {
        output_size,
        spatial_scale,
        sampling_ratio: 1,
        aligned: true,
    };
    let pool = RoiPool {
        output_size,
        spatial_scale,
    };
    let last_pixel = 1024 * 1024 - 1;
    // An index that wrapped at 2^31 would land in image 1.
    let rois = [1025.0, 1.0].map(|image| [image, 1023.0, 1023.0, 1024.0, 1024.0]);
    let rois = Tensor::from_slice(stream, rois.as_flattened(), [2, 5])?;
    let values = [3.0, 5.0, 0.0, 0.0];
    let gradient = Tensor::from_slice(stream, &values, [2, 2, 1, 1])?;

    let written = align.backward(&gradient, &rois, INPUT)?;
    let (output, argmax) = pool.forward(&written, &rois)?;
    ensure!(output.to_vec()? == values && argmax.to_vec()? == [last_pixel; 4]);
    drop(written);

    let written = pool.backward(&gradient, &rois, &argmax, INPUT)?;
    ensure!(align.forward(&written, &rois)?.to_vec()? == values);
    Ok(())
}

/// Only a GPU can take this check past 2^31 elements, since it touches all of them.
fn deform_conv_reaches_the_end_of_a_small_batch(stream: &Stream) -> Result<()> {
    deform_conv_reaches_the_end(stream, 3, 4)
}

/// Convolves square images of 64 channels, which are 0 but for the last pixel of the last one.
pub(crate) fn deform_conv_reaches_the_end(
    stream: &Stream,
    batch: usize,
    side: usize,
) -> Result<()> {
    const CHANNELS: usize = 64;
    // RoIPool writes and reads that pixel.
    let probe = RoiPool {
        output_size: [1, 1],
        spatial_scale: 1.0,
    };
    let last = [batch, side, side, side, side].map(|extent| (extent - 1) as f32);
    let last = Tensor::from_slice(stream, &last, [1, 5])?;
    let read = |tensor: &Tensor<f32, 4>| probe.forward(tensor, &last)?.0.to_vec();
    let one_pixel = [1, CHANNELS, 1, 1];
    let ones = Tensor::from_slice(stream, &[1.0; CHANNELS], one_pixel)?;
    let argmax = Tensor::from_slice(stream, &[(side * side - 1) as i32; CHANNELS], one_pixel)?;
    let input = probe.backward(&ones, &last, &argmax, [batch, CHANNELS, side, side])?;

    let all_ones = [1.0; CHANNELS * CHANNELS];
    let inputs = DeformInputs {
        input: &input,
        weight: &Tensor::from_slice(stream, &all_ones, [CHANNELS, CHANNELS, 1, 1])?,
        offset: &Tensor::zeros(stream, [batch, 2, side, side])?,
        mask: None,
        bias: None,
    };
    let conv = DeformConv2d::default();
    let sums = [CHANNELS as f32; CHANNELS];
    ensure!(read(&conv.forward(inputs)?)? == sums);
    let gradients = conv.backward(inputs, &input)?;
    ensure!(read(&gradients.input)? == sums);
    ensure!(gradients.weight.to_vec()? == all_ones);
    Ok(())
}

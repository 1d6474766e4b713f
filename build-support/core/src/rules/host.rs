//! The former name of `Host::without_cuda`. This file goes with its last caller.

use crate::model::Finding;

pub fn host_without_cuda(finding: &Finding) -> Finding {
    finding.clone()
}

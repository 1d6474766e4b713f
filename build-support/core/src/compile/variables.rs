//! The part of the environment that a compile's result depends on.
//!
//! A test notes every variable that the tools of each release ask for, and fails on one that is neither
//! here nor known to be harmless.

use crate::formats::command_line::words;
use crate::model::text;
use crate::system::Env;

/// Those that cicc and ptxas read. `NV_NVVM_VERSION`, for one, picks another optimiser.
const OF_DEVICE_STAGES: &str = "EDG_BASE EDG_MODULES_PATH LLVM_OVERRIDE_PRODUCER NOCOLOR NVVMCCWIZ \
    NVVM_IR_VER_CHK NV_NVVM_VERSION USR_INCLUDE";

/// Those from which nvcc or a wrapper of the host compiler takes flags for a stage.
const WITH_FLAGS: &str = "CCC_OVERRIDE_OPTIONS CL CUDAFE_FLAGS INCLUDES NIX_CFLAGS_COMPILE NVLINK_FLAGS \
    NVVM_FLAGS OCG_FLAGS PTXAS_FLAGS SYSTEM_INCLUDES _CL_";

/// The others that a host compiler reads.
const OF_HOST_COMPILER: &str = "BINUTILS_ROOT COMPILER_PATH CPATH CPLUS_INCLUDE_PATH C_INCLUDE_PATH G++_ROOT \
    GCC_COMPARE_DEBUG GCC_EXEC_PREFIX GCC_ROOT INCLUDE SOURCE_DATE_EPOCH";

/// Those that have a tool write a file or a report besides its output, which no stored result would.
const WITH_SIDE_EFFECTS: &str = "CC_LOG_DIAGNOSTICS CC_PRINT_HEADERS CC_PRINT_OPTIONS CC_PRINT_PROC_STAT \
    DEPENDENCIES_OUTPUT DUMP_KNOBS_TO_FILE GCC_EXTRA_DIAGNOSTIC_OUTPUT SUNPRO_DEPENDENCIES";

fn values(env: &Env, names: &str) -> String {
    let set = |name| Some(format!("{name}={}\n", env.raw(name)?.display()));
    text::join(names.split(' ').filter_map(set), "")
}

/// For the key of a whole compile.
pub fn describe(env: &Env) -> String {
    let lists = [OF_DEVICE_STAGES, WITH_FLAGS, OF_HOST_COMPILER];
    lists.map(|names| values(env, names)).concat()
}

/// For the key of cicc or ptxas, whose line and input show the effect of all others.
pub fn describe_for_device_stage(env: &Env) -> String {
    values(env, OF_DEVICE_STAGES)
}

/// The flags that stages get from variables.
pub fn flags(env: &Env) -> Vec<String> {
    let values = WITH_FLAGS.split(' ').filter_map(|name| env.raw(name));
    Vec::from_iter(values.flat_map(|value| words(&value.to_string_lossy())))
}

pub fn have_side_effects(env: &Env) -> bool {
    let mut names = WITH_SIDE_EFFECTS.split(' ');
    names.any(|name| env.untracked(name).is_some())
}

/// Whether a compile heeds the variable `name`.
pub fn is_followed(name: &str) -> bool {
    let lists = [
        OF_DEVICE_STAGES,
        WITH_FLAGS,
        OF_HOST_COMPILER,
        WITH_SIDE_EFFECTS,
    ];
    lists.join(" ").split(' ').any(|known| known == name)
}

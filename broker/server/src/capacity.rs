//! Limits that follow from the machine, for the settings that leave them open.

use std::path::Path;

use ottla_settings::ConnectionLimits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// More than this in transit at once is clients that have stalled, however large the machine.
const MEMORY_BYTES_MAX: u64 = 1 << 30;

pub(crate) fn fill_in(limits: &mut ConnectionLimits) {
    // Each busy partition and each connection takes a descriptor, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // The rest is for the logs, which close their idle files when descriptors run short.
    limits.count = limits.count.or(getrlimit(Resource::Nofile).current.map(|descriptors| descriptors as usize / 4 * 3));

    let machine = rustix::system::sysinfo();
    let memory = memory_limits().into_iter().fold(machine.totalram * u64::from(machine.mem_unit), u64::min);
    limits.memory_bytes.get_or_insert((memory / 4).min(MEMORY_BYTES_MAX) as usize);
}

/// Of our cgroup and those above it, under v1 and v2. A container sees its own as the root.
fn memory_limits() -> Vec<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let files = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some(("/sys/fs/cgroup", group, "memory.max")),
        [_, "memory", group] => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = files.flat_map(|(root, group, file)| {
        Path::new(group).ancestors().map(move |group| format!("{root}{}/{file}", group.display()))
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).collect()
}

/// Left to itself, glibc learns to keep freed buffers of up to 32 MiB, and a burst of large requests stays resident.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "no safe wrapper of mallopt is well kept")]
pub(crate) fn return_large_buffers() {
    // SAFETY: mallopt takes no pointer, and no other thread has been started.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

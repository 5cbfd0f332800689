//! What a pod's status says.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use k8s_openapi::jiff::SignedDuration;

use crate::observed::is_going;

const CRASH_LOOP: &str = "CrashLoopBackOff";
/// A container waiting for one of these reasons has failed, and is not merely slow.
const FAILURES: [&str; 6] = [
    CRASH_LOOP,
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
];
/// A kubelet that has just started reports these as a CreateContainerConfigError, until its caches are filled.
const KUBELET_STARTUP_ERRORS: [&str; 2] = ["have not yet been read at least once", "cache: timed out"];
/// The reasons of a container that was found dead, as after a power cut.
const HOST_FAILURE_REASONS: [&str; 2] = ["Unknown", "ContainerStatusUnknown"];
const OOM_KILLED: &str = "OOMKilled";
/// After a run of this length the kubelet resets its back-off.
const CRASH_LOOP_RUN_MAX: SignedDuration = SignedDuration::from_mins(10);

/// Its volume is formatted.
pub(crate) fn has_started(pod: &Pod) -> bool {
    condition(pod, "Initialized").is_some_and(|found| found.status == "True")
}

pub(crate) fn is_ready(pod: &Pod) -> bool {
    !is_going(pod) && condition(pod, "Ready").is_some_and(|found| found.status == "True")
}

pub(crate) fn unschedulable(pod: &Pod) -> Option<&PodCondition> {
    condition(pod, "PodScheduled").filter(|found| found.reason.as_deref() == Some("Unschedulable"))
}

/// The node's id, which ends the pod's name.
pub fn node_id(pod: &Pod) -> Option<i32> {
    pod.metadata.name.as_ref()?.rsplit('-').next()?.parse().ok()
}

/// None until the pod is scheduled.
pub(crate) fn get_host_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// Why a container cannot start or keeps exiting. The failure of its host is not the pod's.
pub(crate) fn failure(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref().filter(|_| !is_going(pod))?;
    // An init container runs again after a reboot, and may be backed off though it succeeded.
    let has_succeeded = |container: &&ContainerStatus| get_last_exit(container).is_some_and(|exit| exit.exit_code == 0);
    let init_containers = status.init_container_statuses.iter().flatten();
    let init_containers =
        init_containers.filter(|it| !(has_succeeded(it) && get_waiting_reason(it) == Some(CRASH_LOOP)));
    let mut containers = init_containers.chain(status.container_statuses.iter().flatten());
    containers.find_map(|container| describe_container_failure(pod, container))
}

/// For a pod that has not failed: the scheduler's message, or the OOM kill that it is recovering from.
pub(crate) fn explain_unreadiness(pod: &Pod) -> Option<String> {
    unschedulable(pod).and_then(|condition| condition.message.clone()).or_else(|| {
        pod.status.as_ref()?.container_statuses.iter().flatten().find_map(|container| {
            let exit = container.state.as_ref()?.terminated.as_ref().or(get_last_exit(container))?;
            (exit.reason.as_deref() == Some(OOM_KILLED)).then(|| describe_oom_kill(pod, container))
        })
    })
}

fn describe_container_failure(pod: &Pod, container: &ContainerStatus) -> Option<String> {
    let (state, last_exit) = (container.state.as_ref()?, get_last_exit(container));
    // A crash loop spends much of its time in this state, before the kubelet gives it that name.
    if let Some(exit) = &state.terminated {
        let run_time = exit.started_at.as_ref().zip(exit.finished_at.as_ref());
        let is_short = run_time.is_none_or(|(start, end)| end.0.duration_since(start.0) < CRASH_LOOP_RUN_MAX);
        let is_crash = |exit: &ContainerStateTerminated| exit.exit_code != 0 && !is_host_failure(exit);
        let is_repeated = container.restart_count > 0 && last_exit.is_none_or(is_crash);
        // A container that could not be started has no start time, or the epoch.
        let is_loop = is_crash(exit) && is_repeated && (is_short || exit.reason.as_deref() == Some("StartError"));
        return is_loop.then(|| describe_crash(pod, container, exit));
    }
    let reason = get_waiting_reason(container).filter(|reason| FAILURES.contains(reason))?;
    let message = state.waiting.as_ref()?.message.as_deref();
    match last_exit.filter(|_| reason == CRASH_LOOP) {
        Some(exit) => (!is_host_failure(exit)).then(|| describe_crash(pod, container, exit)),
        None if message.is_some_and(|text| KUBELET_STARTUP_ERRORS.iter().any(|error| text.contains(error))) => None,
        None => Some(format!("{reason}: {}", get_last_line(message))),
    }
}

fn describe_crash(pod: &Pod, container: &ContainerStatus, exit: &ContainerStateTerminated) -> String {
    match exit.exit_code {
        _ if exit.reason.as_deref() == Some(OOM_KILLED) => describe_oom_kill(pod, container),
        // The log of a killed process ends with an unrelated line.
        code @ 129..=192 => format!("{CRASH_LOOP}: killed by signal {} (exit code {code})", code - 128),
        _ => format!("{CRASH_LOOP}: {}", get_last_line(exit.message.as_deref())),
    }
}

fn describe_oom_kill(pod: &Pod, container: &ContainerStatus) -> String {
    let mut specs = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    let resources = specs.find(|spec| spec.name == container.name).and_then(|spec| spec.resources.as_ref());
    match resources.and_then(|resources| resources.limits.as_ref()?.get("memory")) {
        Some(limit) => {
            format!("{OOM_KILLED} with a memory limit of {}: raise the pool's resources.limits.memory", limit.0)
        }
        None => format!("{OOM_KILLED} as its host ran out of memory: raise the pool's resources.requests.memory"),
    }
}

fn is_host_failure(exit: &ContainerStateTerminated) -> bool {
    exit.reason.as_deref().is_some_and(|reason| HOST_FAILURE_REASONS.contains(&reason))
}

fn get_last_exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.last_state.as_ref()?.terminated.as_ref()
}

fn get_waiting_reason(container: &ContainerStatus) -> Option<&str> {
    container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()
}

fn get_last_line(message: Option<&str>) -> &str {
    message.and_then(|text| text.trim().lines().last()).unwrap_or("see its log")
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|found| found.type_ == kind)
}

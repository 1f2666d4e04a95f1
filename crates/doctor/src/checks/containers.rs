//! Why a pod's containers do not run, or a workload has no pod: what its status and its Events say, with a remedy.

use jiff::Timestamp;
use kubemoor_core::{Code, Finding, Fix};

use super::remedies::{CRASH, IMAGE, REFUSED_POD, START, VOLUME};
use super::{ASK_THE_CLOUD, sources};
use crate::input::DoctorInput;
use crate::snapshot::{ContainerExit, Event, Pod, PodLabels, Reference, Trouble};
use crate::{Installation, Object, Report};

pub(super) struct Diagnosis {
    evidence: Vec<(String, String)>,
    fix: Fix,
}

impl Diagnosis {
    pub fn new(subject: &str, observation: impl Into<String>, fix: impl Into<Fix>) -> Self {
        Self { evidence: vec![(subject.to_owned(), observation.into())], fix: fix.into() }
    }

    fn with(mut self, subject: &str, observation: &str) -> Self {
        self.evidence.extend((!observation.is_empty()).then(|| (subject.to_owned(), observation.to_owned())));
        self
    }

    pub fn finding(self, code: Code, message: impl AsRef<str>) -> Finding {
        let finding = Finding::new(code, message, self.fix);
        self.evidence
            .iter()
            .fold(finding, |finding, (subject, observation)| finding.with(subject, observation))
    }
}

/// Whether nothing shows that a young pod will not start.
pub(super) fn is_starting(input: &DoctorInput, pod: &Pod) -> bool {
    input.is_new(pod.created) && pod.trouble.as_ref().is_none_or(|trouble| trouble.is_routine())
}

/// For an installation of which no pod runs.
fn of_installation(input: &DoctorInput, installation: &Installation<'_>) -> Diagnosis {
    let object = &installation.object;
    if installation.is_switched_off() {
        return Diagnosis::new(
            "replicas",
            "0",
            Fix::command("run: ", object.kubectl("scale") + " --replicas=1"),
        );
    }
    // A pod that was evicted or is being replaced says less than its successor.
    match installation.pods.iter().min_by_key(|pod| (pod.phase == "Failed", pod.deadline.is_some())) {
        Some(pod) => of_pod(input, pod),
        None => of_podless(input, installation),
    }
}

pub(super) fn of_podless(input: &DoctorInput, installation: &Installation<'_>) -> Diagnosis {
    let refusal = input
        .warnings(&installation.object, Timestamp::UNIX_EPOCH)
        .find(|event| event.reason == "FailedCreate");
    let refusal =
        refusal.map(|event| &event.message).or(installation.workload.and_then(|one| one.failure.as_ref()));
    match refusal {
        Some(message) => {
            let fix = REFUSED_POD
                .for_message(message)
                .unwrap_or("change the pod's template, or the rule that refuses it");
            Diagnosis::new("pods", "none can be created", fix).with("the API server", message)
        }
        None if input.snapshot.pods.is_known() => Diagnosis::new(
            "pods",
            "none, and no Event says why",
            "start kube-controller-manager, which creates them; if it runs, let the namespace's pod security level admit them",
        ),
        None => {
            Diagnosis::new("pods", "none is ready", "let doctor see its pods, whose status has the cause")
        }
    }
}

pub(super) fn of_pod(input: &DoctorInput, pod: &Pod) -> Diagnosis {
    let state = format!("{} is {}", pod.name, pod.state());
    let diagnosis = |fix: Fix| Diagnosis::new("pod", &state, fix);
    let mut warnings = input.warnings(&pod.into(), pod.created);
    let Some(trouble) = pod.trouble.as_deref().filter(|trouble| !trouble.is_routine()) else {
        let event = warnings.find(|event| event.reason != "FailedScheduling");
        return match (&pod.unschedulable, event) {
            (Some(words), _) => diagnosis("free or add a Node that meets what the scheduler names".into())
                .with("the scheduler", words),
            (None, Some(event)) => diagnosis(for_event(event).into()).with(&event.reason, &event.message),
            (None, None) if pod.node.is_none() => {
                diagnosis("start kube-scheduler, which has not looked at it".into())
            }
            (None, None) => {
                diagnosis("repair the kubelet of its Node, which has neither started it nor said why".into())
            }
        };
    };

    let diagnosis = if trouble.reason.contains("Image") {
        // While it backs off, only an Event has the registry's answer.
        let failure = warnings.find(|event| event.message.starts_with("Failed to pull"));
        let message = failure.map_or(&trouble.message, |event| &event.message);
        let fix = IMAGE
            .for_message(message)
            .unwrap_or("correct the image's name and tag, or give the pod imagePullSecrets");
        diagnosis(fix.into()).with("the kubelet", message)
    } else if let Some(exit) =
        trouble.last_exit.as_ref().filter(|_| !trouble.reason.starts_with("CreateContainer"))
    {
        diagnosis(for_exit(input, pod, trouble, exit))
            .with("last exit", &format!("status {}, {}", exit.code, exit.reason))
            .with("it said", &exit.message)
    } else if trouble.reason == "CrashLoopBackOff" {
        diagnosis(for_silent_crash(input, pod, trouble))
    } else {
        diagnosis(for_start(pod, &trouble.message)).with("the kubelet", &trouble.message)
    };
    let probe = input.warnings(&pod.into(), pod.created).find(|event| event.reason == "Unhealthy");
    diagnosis.with("container", &trouble.container).with("probe", probe.map_or("", |event| &event.message))
}

fn for_event(event: &Event) -> &'static str {
    let is_about_a_claim = event.message.contains("pvc-") || event.reason == "FailedAttachVolume";
    let tables = if is_about_a_claim { [VOLUME, START] } else { [START, VOLUME] };
    let known = tables.iter().find_map(|table| table.for_message(&event.message));
    known.unwrap_or("remove the cause that the Event names; the kubelet tries again by itself")
}

fn for_start(pod: &Pod, message: &str) -> Fix {
    let words: Vec<_> = message.split([' ', '"', '/']).collect();
    let is_named = |reference: &&Reference| {
        words.contains(&&*reference.source.name)
            && reference.key.as_ref().is_none_or(|key| words.contains(&&**key))
    };
    let references = pod.program.iter().flat_map(|program| &program.references);
    match references.filter(is_named).min_by_key(|reference| reference.key.is_none()) {
        Some(reference) => sources::remedy(&pod.namespace, reference).into(),
        None => START
            .for_message(message)
            .unwrap_or("change what the kubelet's message names; it tries again by itself")
            .into(),
    }
}

fn for_exit(input: &DoctorInput, pod: &Pod, trouble: &Trouble, exit: &ContainerExit) -> Fix {
    let known = match &*exit.reason {
        "OOMKilled" => Some("raise the container's memory limit"),
        "StartError" | "ContainerCannotRun" => START.for_message(&exit.message),
        _ => CRASH.for_message(&exit.message),
    };
    known.map_or_else(|| for_silent_crash(input, pod, trouble), Fix::from)
}

fn for_silent_crash(input: &DoctorInput, pod: &Pod, trouble: &Trouble) -> Fix {
    let container = Some(&trouble.container).filter(|name| !name.is_empty());
    let container =
        container.map(|name| format!(" -c {}", kubemoor_core::shell_word(name))).unwrap_or_default();
    let logs = format!("{}{container} --previous", Object::from(pod).kubectl("logs"));
    let Some(program) = &pod.program else {
        return Fix::command("repair the program itself, whose log is in: ", logs);
    };
    if program.uses_cluster_dns && is_cluster_dns_down(input) {
        let lead = "set its dnsPolicy to Default: it resolves the cloud's name through the cluster's DNS, of which no pod is \
                    ready, and which may be waiting for it; its log is in: ";
        return Fix::command(lead, logs);
    }
    Fix::command(
        "correct its config or credentials, the usual causes; to have both checked, run: ",
        ASK_THE_CLOUD,
    )
    .then(Fix::command("; its log is in: ", logs))
}

fn is_cluster_dns_down(input: &DoctorInput) -> bool {
    let is_dns = PodLabels::matcher(&[("k8s-app".to_owned(), "kube-dns".to_owned())].into());
    let in_system = input.snapshot.pods.iter().filter(|pod| pod.namespace == "kube-system");
    let mut servers =
        in_system.filter(|pod| is_dns(&pod.labels) || pod.name.starts_with("coredns-")).peekable();
    servers.peek().is_some() && servers.all(|pod| !pod.is_ready)
}

/// The Finding for an installation of which no pod runs, with the index of the entry that causes it.
pub(super) fn down(
    input: &DoctorInput,
    installation: &Installation<'_>,
    code: Code,
    message: String,
    report: &Report,
) -> Option<(Finding, Option<usize>)> {
    let own = installation.pods.iter().map(|&pod| Object::from(pod)).chain([installation.object.clone()]);
    match own.filter_map(|object| report.gravest(&object)).next() {
        Some(cause) => Some((Finding::new(code, message, "repair its cause"), Some(cause))),
        None if installation.pods.iter().any(|pod| is_starting(input, pod)) => None,
        None => Some((of_installation(input, installation).finding(code, message), None)),
    }
}

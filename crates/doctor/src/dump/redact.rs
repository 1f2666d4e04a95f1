//! Reduces objects to what `doctor` reads, wherever they can hold a secret: a pod's variables, arguments, probes and
//! hooks, a storage driver's parameters, and the copy of the object that `kubectl apply` leaves in an annotation.

use serde_json::{Map, Value, json};

use crate::snapshot::{IngressController, SourceContent};
use crate::wire::{PodSpec, READ_ANNOTATIONS};
use kubemoor_cluster::decode::{self, Decoded};

const METADATA: &str =
    "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels annotations";
const POD_SPEC: &str =
    "nodeName serviceAccountName hostNetwork dnsPolicy nodeSelector affinity tolerations containers volumes";
const VOLUME_SPEC: &str = "claimRef csi nodeAffinity persistentVolumeReclaimPolicy";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The words of a command line that say which program it runs.
const SUBCOMMANDS: [&str; 4] = ["run", "csi", "controller", "node"];

/// The names whose values Kubemoor reads, and knows to hold no secret.
#[derive(Clone, Copy)]
pub struct Harmless {
    pub is_variable: fn(&str) -> bool,
    /// It gets the name without dashes before it.
    pub is_flag: fn(&str) -> bool,
}

pub(super) struct Redaction {
    harmless: Harmless,
    items: Vec<String>,
}

impl Redaction {
    pub fn new(harmless: Harmless) -> Self {
        Self { harmless, items: Vec::new() }
    }

    pub fn add(&mut self, kind: &str, json: &str) {
        let Some(mut object @ Value::Object(_)) = decode::tree(json) else { return };
        decode::drop_nulls(&mut object);
        if !is_needed(kind, &object) {
            return;
        }
        object["kind"] = kind.into();
        // The annotations of Nodes and Services configure the controller, and hold its marks.
        if matches!(kind, "Node" | "Service") {
            keep(&mut object, "/metadata", &format!("{METADATA} finalizers managedFields"));
        } else {
            keep(&mut object, "/metadata", &format!("{METADATA} ownerReferences"));
            keep(&mut object, "/metadata/annotations", READ_ANNOTATIONS);
        }
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove(LAST_APPLIED);
        }
        match kind {
            "Pod" => self.redact_pod(&mut object),
            "ConfigMap" => {
                keep(&mut object, "", "apiVersion kind metadata data");
                keep(&mut object, "/data", SourceContent::PROXY_KEY);
            }
            "Deployment" | "DaemonSet" | "StatefulSet" => {
                keep(&mut object, "/spec", "replicas template");
                keep(&mut object, "/spec/template", "spec");
                if let Some(pod) = object.pointer_mut("/spec/template") {
                    self.redact_pod(pod);
                }
            }
            "PersistentVolume" => {
                keep(&mut object, "/spec", VOLUME_SPEC);
                keep(&mut object, "/spec/csi", "driver volumeHandle nodeStageSecretRef");
            }
            // Some drivers take a password as a parameter. Proxmox's, the only one that is checked, does not.
            "StorageClass"
                if !object["provisioner"].as_str().is_some_and(|name| name.contains("proxmox")) =>
            {
                keep(&mut object, "/parameters", "");
            }
            _ => {}
        }
        self.items.push(object.to_string());
    }

    pub fn finish(self) -> String {
        format!(
            "{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [\n{}\n]}}\n",
            self.items.join(",\n")
        )
    }

    fn redact_pod(&self, pod: &mut Value) {
        keep(pod, "/spec", POD_SPEC);
        for volume in each(pod, "/spec/volumes") {
            keep(volume, "", "name secret configMap projected persistentVolumeClaim ephemeral");
            keep(volume, "/ephemeral", "");
        }
        // Drop termination messages, which can hold the end of a container's log.
        keep(pod, "/status", "phase reason message conditions initContainerStatuses containerStatuses");
        for list in ["/status/initContainerStatuses", "/status/containerStatuses"] {
            for container in each(pod, list) {
                keep(container, "", "name ready restartCount state lastState");
                for state in ["/state/terminated", "/lastState/terminated"] {
                    keep(container, state, "reason exitCode");
                }
            }
        }

        let program = match decode::object::<PodSpec>("Pod", &pod["spec"].to_string()) {
            Decoded::Whole(spec) => spec.program_position().zip(spec.program()),
            _ => None,
        };
        for (position, container) in each(pod, "/spec/containers").enumerate() {
            match program.as_ref().filter(|(own, _)| *own == position && container.is_object()) {
                Some((_, program)) => self.redact_program(container, &program.container.words),
                None if container["image"].as_str().is_some_and(IngressController::is_image) => {
                    keep(container, "", "name image args");
                    if let Some(args) = container.get_mut("args").and_then(Value::as_array_mut) {
                        args.retain(|word| word.as_str().is_some_and(IngressController::is_setting));
                    }
                }
                None => keep(container, "", "name"),
            }
        }
    }

    /// `words` is the container's command line, with its variables filled in.
    fn redact_program(&self, container: &mut Value, words: &[String]) {
        keep(container, "", "name image env envFrom volumeMounts");
        for variable in each(container, "/env") {
            let is_setting = variable["name"].as_str().is_some_and(self.harmless.is_variable);
            keep(variable, "", if is_setting { "name value valueFrom" } else { "name valueFrom" });
        }
        // The command may be a shell script that sets a token, so only what follows the program's name counts.
        let is_program = |word: &String| {
            !word.contains('=')
                && ["cloud-controller", "kubemoor", "csi"].iter().any(|name| word.contains(name))
        };
        let is_own_flag =
            |word: &String| word.starts_with("--") || (word.starts_with('-') && word.contains('='));
        let start =
            words.iter().position(|word| is_program(word) || is_own_flag(word)).unwrap_or(words.len());
        let is_harmless = |flag: &str| (self.harmless.is_flag)(flag.trim_start_matches('-'));
        let (mut kept, mut awaits_value) = (Vec::new(), false);
        for (position, word) in words[start..].iter().enumerate() {
            let is_value = std::mem::take(&mut awaits_value);
            match word.split_once('=') {
                Some((flag, _)) if word.starts_with('-') && !is_harmless(flag) => {
                    kept.push(format!("{flag}="))
                }
                _ if word.starts_with('-') => {
                    awaits_value = !word.contains('=') && is_harmless(word);
                    kept.push(word.clone());
                }
                _ if is_value || position == 0 || SUBCOMMANDS.contains(&word.as_str()) => {
                    kept.push(word.clone())
                }
                _ => {}
            }
        }
        container["args"] = json!(kept);
    }
}

/// The Event of a failed probe or hook quotes its output, and so is left out.
fn is_needed(kind: &str, object: &Value) -> bool {
    match kind {
        "Secret" => false,
        "ConfigMap" => object["data"].get(SourceContent::PROXY_KEY).is_some(),
        "Event" => {
            let reason = object["reason"].as_str().unwrap_or_default();
            let quotes_output = ["Unhealthy", "ProbeWarning"].contains(&reason) || reason.ends_with("Hook");
            (object["type"] == "Warning" && !quotes_output) || object["involvedObject"]["kind"] == "Lease"
        }
        _ => true,
    }
}

/// Cuts the object at `pointer` down to `keys`, which are split by spaces. Anything else there becomes empty.
fn keep(value: &mut Value, pointer: &str, keys: &str) {
    match value.pointer_mut(pointer) {
        Some(Value::Object(members)) => members.retain(|key, _| keys.split(' ').any(|kept| kept == key)),
        Some(other) => *other = Map::new().into(),
        None => {}
    }
}

fn each<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

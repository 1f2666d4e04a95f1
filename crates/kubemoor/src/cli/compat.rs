//! Turns a Go program's command line into Kubemoor's.

use std::ffi::OsString;

use super::csi_compat;

/// Flags that are accepted and change nothing.
struct Idle {
    reason: &'static str,
    with_value: &'static str,
    /// These take a value only after `=`.
    booleans: &'static str,
}

const IDLE: &[Idle] = &[
    Idle {
        reason: "Services and routes are written concurrently, on each change and every --cloud-sync-period",
        with_value: "route-reconciliation-period concurrent-service-syncs",
        booleans: "",
    },
    Idle {
        reason: "Nodes are written concurrently, on each change and every --cloud-sync-period",
        with_value: "concurrent-node-syncs concurrent-node-status-updates node-monitor-period min-resync-period \
                     node-sync-period controller-start-interval",
        booleans: "",
    },
    Idle {
        reason: "every request is made with the controller's own credentials",
        with_value: "",
        booleans: "use-service-account-credentials",
    },
    Idle {
        reason: "the lock is always one Lease",
        with_value: "leader-elect-resource-lock leader-migration-config",
        booleans: "enable-leader-migration",
    },
    Idle {
        reason: "there are no webhooks",
        with_value: "webhooks webhook-bind-address webhook-secure-port webhook-cert-dir webhook-tls-cert-file \
                     webhook-tls-private-key-file webhook-tls-min-version webhook-tls-cipher-suites \
                     webhook-tls-curve-preferences webhook-tls-sni-cert-key",
        booleans: "webhook-disable-http2-serving",
    },
    Idle {
        reason: "the HTTPS port speaks TLS 1.2 and 1.3, and takes bearer tokens",
        with_value: "cert-dir tls-cipher-suites tls-curve-preferences tls-min-version tls-sni-cert-key client-ca-file \
                     http2-max-streams-per-connection authentication-kubeconfig authentication-token-webhook-cache-ttl \
                     authorization-kubeconfig authorization-webhook-cache-authorized-ttl \
                     authorization-webhook-cache-unauthorized-ttl requestheader-allowed-names \
                     requestheader-client-ca-file requestheader-extra-headers-prefix requestheader-group-headers \
                     requestheader-uid-headers requestheader-username-headers",
        booleans: "disable-http2-serving permit-address-sharing permit-port-sharing authentication-skip-lookup \
                   authentication-tolerate-lookup-failure",
    },
    Idle {
        reason: "the log goes to standard error, set by --v and --logging-format",
        with_value: "vmodule log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size stderrthreshold \
                     log-dir log-file log-file-max-size log-backtrace-at alsologtostderrthreshold",
        booleans: "log-json-split-stream log-text-split-stream logtostderr alsologtostderr add-dir-header one-output \
                   skip-headers skip-log-headers legacy-stderr-threshold-behavior",
    },
    Idle {
        reason: "the node plugin finds its server by itself, and never calls the cloud",
        with_value: "nodeid",
        booleans: "node-service-no-os-client",
    },
    Idle {
        reason: "it belongs to the Go library",
        with_value: "feature-gates kube-api-content-type cidr-allocator-type external-cloud-volume-plugin user-agent \
                     emulated-version min-compatibility-version show-hidden-metrics-for-version disabled-metrics \
                     allow-metric-labels allow-metric-labels-manifest",
        booleans: "allow-untagged-cloud allocate-node-cidrs profiling contention-profiling",
    },
];

/// The reason that a flag is idle, and whether it takes a value.
fn idle(name: &str) -> Option<(&'static str, bool)> {
    let lists = |list: &str| list.split_whitespace().any(|listed| listed == name);
    let group = IDLE.iter().find(|group| lists(group.with_value) || lists(group.booleans))?;
    Some((group.reason, lists(group.with_value)))
}

/// Returns the arguments for the parser, and a line for the log about each idle flag.
pub(super) fn translate(arguments: impl IntoIterator<Item = OsString>) -> (Vec<OsString>, Vec<String>) {
    let mut arguments = csi_compat::translate(arguments.into_iter().collect()).into_iter().peekable();
    let mut kept: Vec<_> = arguments.next().into_iter().collect();
    // The OpenStack image has no entry point, so its manifests name the binary in `args`.
    arguments
        .next_if(|first| first.to_string_lossy().ends_with("cloud-controller-manager") && !is_flag(first));
    let is_ours = |first: &OsString| ["-h", "--help", "-V", "--version"].iter().any(|own| first == own);
    let is_csi = arguments.peek().is_some_and(|first| first == "csi");
    if arguments.peek().is_some_and(|first| is_flag(first) && !is_ours(first)) {
        kept.push("run".into());
    } else if !is_csi && arguments.peek().is_none_or(|first| first != "run") {
        // The other commands stand in for no Go program, and have flags of the same names.
        kept.extend(arguments);
        return (kept, Vec::new());
    }

    let (mut ignored, mut controllers) = (Vec::new(), Vec::new());
    while let Some(argument) = arguments.next() {
        let Some(flag) = argument.to_str().and_then(|text| long_flag(text, is_csi)) else {
            kept.push(argument);
            continue;
        };
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let name = name.replace('_', "-");
        if name == "controllers" {
            // Repeats add up.
            controllers.extend(value.map(OsString::from).or_else(|| arguments.next()));
        } else if let Some((reason, takes_value)) = idle(&name) {
            arguments.next_if(|_| takes_value && value.is_none());
            let line = format!("--{name} has no effect: {reason}");
            if !ignored.contains(&line) {
                ignored.push(line);
            }
        } else {
            kept.push(value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}")).into());
        }
    }
    if !controllers.is_empty() {
        kept.extend(["--controllers".into(), controllers.join(std::ffi::OsStr::new(","))]);
    }
    (kept, ignored)
}

/// A long flag without its dashes. Two of the CSI drivers use Go's own parser, for which one dash is enough.
fn long_flag(argument: &str, one_dash_will_do: bool) -> Option<&str> {
    let is_word = |flag: &&str| flag.chars().take(2).filter(char::is_ascii_alphabetic).count() == 2;
    argument
        .strip_prefix("--")
        .or_else(|| argument.strip_prefix('-').filter(|flag| one_dash_will_do && is_word(flag)))
}

pub(super) fn is_flag(argument: &OsString) -> bool {
    argument.as_encoded_bytes().starts_with(b"-")
}

use std::time::Duration;

use super::*;
use crate::clouds::{CloudKind, Setup};

fn try_run(line: &str) -> Result<(RunArgs, Vec<String>), clap::Error> {
    let Invocation { command, ignored } =
        parse(["kubemoor"].into_iter().chain(line.split_whitespace()).map(Into::into))?;
    let Command::Run(args) = command else { panic!("it is another command") };
    Ok((*args, ignored))
}

fn run(line: &str) -> (RunArgs, Vec<String>) {
    try_run(line).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn the_hetzner_chart_s_arguments_run_with_no_election() {
    let (args, ignored) = run(
        "--allow-untagged-cloud --cloud-provider=hcloud --route-reconciliation-period=30s --webhook-secure-port=0 \
         --leader-elect=false --feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true \
         --allocate-node-cidrs=true --cluster-cidr=10.244.0.0/16 --configure-cloud-routes=false",
    );
    assert_eq!(args.cloud.setup(), Some(Setup::One(CloudKind::named("hcloud").unwrap(), None)));
    assert!(!args.election.options(String::new()).unwrap().is_required);
    assert_eq!(ignored.len(), 5);
    let settings = args.settings();
    assert_eq!(
        (settings.manage_routes, settings.cluster_cidrs),
        (false, vec!["10.244.0.0/16".parse().unwrap()])
    );
}

#[test]
fn the_proxmox_chart_s_arguments_keep_its_lease_and_open_paths() {
    let (args, _) = run("--v=2 --cloud-provider=proxmox --cloud-config=/etc/proxmox/config.yaml \
         --controllers=cloud-node,cloud-node-lifecycle --leader-elect-resource-name=cloud-controller-manager-proxmox \
         --use-service-account-credentials --secure-port=10258 \
         --authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics");
    assert_eq!(args.election.options(String::new()).unwrap().name, "cloud-controller-manager-proxmox");
    assert_eq!(args.serving.authorization_always_allow_paths, ["/healthz", "/livez", "/readyz", "/metrics"]);
}

#[test]
fn openstack_manifests_may_name_the_old_binary_first() {
    let (args, ignored) = run(
        "/bin/openstack-cloud-controller-manager -v=1 --cloud-config /etc/config/cloud.conf --cluster-name kubernetes \
         --cloud-provider=openstack --use-service-account-credentials=false --bind-address=127.0.0.1 --leader-elect \
         --node-status-update-frequency=1h0m0s --user-agent=a --user-agent b --v 4 --kube_api_qps=20 --master=",
    );
    assert_eq!(
        args.cloud.setup(),
        Some(Setup::One(CloudKind::named("openstack").unwrap(), Some("/etc/config/cloud.conf".into())))
    );
    assert_eq!((args.verbosity, args.settings().address_period), (4, Duration::from_secs(3600)));
    assert_eq!(args.kubernetes.options().rate_limit.unwrap().interval, Duration::from_millis(50));
    assert_eq!(ignored.iter().filter(|line| line.starts_with("--user-agent has no effect")).count(), 1);
}

#[test]
fn the_flags_that_no_chart_passes_are_accepted_too() {
    let (args, _) = run(
        "run --cloud-provider=proxmox --concurrent-node-syncs=5 --concurrent-node-status-updates 2 \
         --concurrent-service-syncs=1 --node-monitor-period=5s --min-resync-period=12h --kube-api-burst=30 \
         --cidr-allocator-type=RangeAllocator --enable-leader-migration --leader-elect-lease-duration=1m \
         --leader-elect-renew-deadline=40s --leader-elect-retry-period=5s --leader-elect-resource-lock=leases \
         --leader-elect-resource-namespace=x --kubeconfig= --profiling=false --kube-api-content-type=application/json \
         --controller-start-interval=0s --tls-min-version=VersionTLS12 --authentication-skip-lookup \
         --logging-format=json --vmodule=a=2",
    );
    assert_eq!(args.election.options(String::new()).unwrap().lease_duration, Duration::from_secs(60));
    assert!(args.kubernetes.options().kubeconfig.is_none() && args.kubernetes.options().rate_limit.is_none());
}

#[test]
fn controllers_takes_stars_exclusions_aliases_and_repeats() {
    for (flags, expected) in [
        ("", (true, true)),
        ("--controllers=cloud-node-lifecycle", (false, true)),
        ("--controllers=*,-cloud-node,-cloud-node-lifecycle", (false, false)),
        ("--controllers -cloud-node-lifecycle-controller,*", (true, false)),
        ("--controllers=cloud-node-controller --controllers=cloud-node-lifecycle,route", (true, true)),
    ] {
        let settings = run(&format!("--cloud-provider=proxmox {flags}")).0.settings();
        assert_eq!((settings.describe_nodes, settings.node_lifecycle), expected, "{flags}");
    }
}

#[test]
fn mistakes_are_refused_by_name() {
    for (flag, named) in [
        ("--controllers=cloud-nod", "cloud-nod"),
        ("--cloud-sync-period=30", "with a unit"),
        ("--cloud-sync-period=0", "at least"),
        ("--cluster-cidr=10.244.0.0", "expected CIDRs"),
        ("--cluster-id=a/b", "letters, digits"),
        ("--config=kubemoor.yaml", "cannot be used with"),
        ("--topology-label=fill", "--topology-labels"),
    ] {
        let error = try_run(&format!("--cloud-provider=proxmox {flag}")).err().unwrap().to_string();
        assert!(error.contains(named), "{error}");
    }
    assert!(
        run("--cloud-provider=proxmox --leader-elect-renew-deadline=20s")
            .0
            .election
            .options(String::new())
            .is_err()
    );
}

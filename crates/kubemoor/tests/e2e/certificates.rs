//! `--approve-kubelet-certificates`, on Proxmox, where the guest itself reports its addresses.

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use kubemoor_sim::ProxmoxSim;
use kubemoor_testbed::eventually;
use kubemoor_testbed::rbac::{self, PolicyRule};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, SanType};
use serde_json::json;

use crate::csi::create;
use crate::harness::{Controller, PATIENCE, TestCluster, kubemoor, with_volumes};
use crate::proxmox::{self, edit_vm, joining, vm};

const GROUP: &str = "certificates.k8s.io";
const SIGNER: &str = "kubernetes.io/kubelet-serving";
const SERVICE_IP: &str = "198.19.240.1";

fn approver_role() -> Vec<PolicyRule> {
    let named = |name: &str, rule| PolicyRule { resource_names: Some(vec![name.to_owned()]), ..rule };
    let own = vec![
        rbac::rule(GROUP, "certificatesigningrequests", &["list", "watch"]),
        rbac::rule(GROUP, "certificatesigningrequests/approval", &["patch"]),
        named(SIGNER, rbac::rule(GROUP, "signers", &["approve"])),
        named("kubernetes", rbac::rule("", "services", &["get"])),
        named("kubernetes", rbac::rule("discovery.k8s.io", "endpointslices", &["get"])),
    ];
    [with_volumes(rbac::proxmox_ccm()), own].concat()
}

/// A request as the kubelet of `vm-101` makes it, unless a test changes it.
struct Request {
    caller: &'static str,
    group: &'static str,
    signer: &'static str,
    usages: Vec<&'static str>,
    params: CertificateParams,
}

fn asking_for(names: &[&str]) -> Request {
    let mut params =
        CertificateParams::new(names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, "system:node:vm-101");
    let usages = vec!["digital signature", "server auth"];
    Request { caller: "system:node:vm-101", group: "system:nodes", signer: SIGNER, usages, params }
}

struct Scene {
    k8s: TestCluster,
    sim: ProxmoxSim,
}

impl Scene {
    /// VMs 100 and 101 have the IPs of their Nodes.
    async fn start(rules: Vec<PolicyRule>) -> (Self, Controller) {
        let (k8s, sim) = (TestCluster::start(rules).await, proxmox::sim([]).await);
        let binding = "create clusterrolebinding kubelets --clusterrole=system:node-bootstrapper --group=system:nodes --group=system:bootstrappers";
        k8s.kubectl(&binding.split(' ').collect::<Vec<_>>(), "").await.ok();
        sim.edit(|pve| {
            pve.vms.extend([100, 101].map(|vmid| (vmid, vm(vmid).ip(&format!("192.0.2.{vmid}")))))
        });
        let launch =
            k8s.launch("proxmox", &format!("{}features:\n  network:\n    mode: qemu\n", sim.cloud_config()));
        let controller =
            launch.arg("--approve-kubelet-certificates").arg("--node-status-update-frequency=200ms").start();
        for vmid in [100, 101] {
            k8s.add(joining(vmid)).await;
            k8s.synced(&format!("vm-{vmid}")).await;
        }
        (Self { k8s, sim }, controller)
    }

    fn requests(&self) -> Api<CertificateSigningRequest> {
        Api::all(self.k8s.control_plane.client())
    }

    async fn submit(&self, name: &str, request: Request) {
        let kubeconfig = Kubeconfig::read_from(self.k8s.control_plane.kubeconfig()).unwrap();
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        config.auth_info.impersonate = Some(request.caller.to_owned());
        config.auth_info.impersonate_groups = Some(vec![request.group.to_owned()]);
        let pem = request.params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let spec = json!({"signerName": request.signer, "usages": request.usages, "request": ByteString(pem.into())});
        let api = Api::<CertificateSigningRequest>::all(Client::try_from(config).unwrap());
        let object = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        eventually("the caller's role", PATIENCE, async || {
            Ok(api.create(&Default::default(), &object).await?)
        })
        .await;
    }

    async fn is_decided(&self, name: &str) -> bool {
        self.requests().get(name).await.unwrap().status.and_then(|status| status.conditions).is_some()
    }

    /// Returns the Event's message, and deletes the request.
    async fn withheld(&self, name: &str, request: Request) -> String {
        self.submit(name, request).await;
        let told = self.k8s.event(name, "CertificateWithheld").await;
        assert!(!self.is_decided(name).await, "{told}");
        self.requests().delete(name, &Default::default()).await.unwrap();
        told
    }

    fn report_ip(&self, vmid: u32, ip: &str) {
        edit_vm(&self.sim, vmid, |vm| vm.interfaces.last_mut().unwrap().addresses.push(ip.to_owned()));
    }
}

#[tokio::test]
async fn a_request_is_approved_and_signed_once_the_cloud_confirms_all_of_it() {
    let (scene, controller) = Scene::start(approver_role()).await;
    let client_request =
        Request { signer: "kubernetes.io/kube-apiserver-client-kubelet", ..asking_for(&["vm-101"]) };
    scene.submit("client", client_request).await;
    scene.submit("serving", asking_for(&["vm-101", "192.0.2.101", "198.51.100.7"])).await;
    assert!(scene.k8s.event("serving", "CertificateWithheld").await.contains("has 198.51.100.7"));
    controller.metric_until("kubemoor_faults{code=\"CertificateWithheld\"}", |count| count == 1.0).await;

    scene.report_ip(101, "198.51.100.7");
    assert!(
        scene.k8s.event("serving", "CertificateApproved").await.contains("vm-101, 192.0.2.101, 198.51.100.7")
    );
    controller.metric_until("kubemoor_faults{code=\"CertificateWithheld\"}", |count| count == 0.0).await;
    let _signer = scene.k8s.control_plane.run_controllers(&["csrsigning"]).unwrap();
    let is_signed = async || {
        scene
            .requests()
            .get("serving")
            .await?
            .status
            .and_then(|status| status.certificate)
            .context("it has not signed")
    };
    eventually("the signer", PATIENCE, is_signed).await;
    assert!(!scene.is_decided("client").await);
}

#[tokio::test]
async fn what_is_not_plainly_the_node_s_own_stays_pending_with_its_cause() {
    let (scene, _controller) = Scene::start(approver_role()).await;
    let endpoints = json!([{"addresses": ["203.0.113.5"]}]);
    let slice = json!({"metadata": {"name": "kubernetes"}, "addressType": "IPv4", "endpoints": endpoints});
    create(Api::<EndpointSlice>::default_namespaced(scene.k8s.control_plane.client()), slice).await;
    // A guest can make its agent say anything.
    for ip in ["192.0.2.100", "203.0.113.5", SERVICE_IP] {
        scene.report_ip(101, ip);
    }
    let own = || asking_for(&["vm-101", "192.0.2.101"]);
    let edited = |edit: fn(&mut CertificateParams)| {
        let mut request = own();
        edit(&mut request.params);
        request
    };
    let cases = [
        (asking_for(&["vm-101", "kubernetes.default.svc"]), "a name of the API server"),
        (asking_for(&["vm-101", "webhook.kube-system.svc"]), "or of a Service"),
        (asking_for(&["vm-100"]), "does not say that VM 101"),
        (asking_for(&["192.0.2.100"]), "has 192.0.2.100 too"),
        (asking_for(&[SERVICE_IP]), "the API server is reached at 198.19.240.1"),
        (asking_for(&["203.0.113.5"]), "the API server is reached at 203.0.113.5"),
        (asking_for(&[]), "no name or address"),
        (
            Request { caller: "system:bootstrap:abcdef", group: "system:bootstrappers", ..own() },
            "not made with a Node's",
        ),
        (Request { group: "system:bootstrappers", ..own() }, "not made with a Node's"),
        (Request { caller: "system:node:vm-100", ..own() }, "its subject is not CN=system:node:vm-100"),
        (Request { usages: vec!["digital signature", "server auth", "client auth"], ..own() }, "the usages"),
        (
            edited(|params| params.distinguished_name.push(DnType::OrganizationName, "system:masters")),
            "its subject",
        ),
        (
            edited(|params| params.subject_alt_names.push(SanType::URI("spiffe://a".try_into().unwrap()))),
            "neither a DNS name",
        ),
    ];
    for (number, (request, cause)) in cases.into_iter().enumerate() {
        let told = scene.withheld(&format!("case-{number}"), request).await;
        assert!(told.contains(cause), "{cause}: {told}");
    }
}

#[tokio::test]
async fn under_the_go_role_the_permission_is_named_and_plan_and_explain_show_the_requests() {
    let (scene, controller) = Scene::start(with_volumes(rbac::proxmox_ccm())).await;
    controller.logs("CertificateApprovalFailed").await;
    controller.logs("certificatesigningrequests").await;
    let (k8s, config) = (&scene.k8s, scene.k8s.control_plane.dir().path().join("config"));
    let files = [
        format!("--cloud-config={}", config.display()),
        format!("--kubeconfig={}", k8s.control_plane.kubeconfig().display()),
    ];
    let ask = async |command: &[&str]| {
        let flags = ["--cloud-provider=proxmox", "--approve-kubelet-certificates", &files[0], &files[1]];
        kubemoor(&[command, &flags].concat(), "").await.out
    };
    scene.submit("odd", asking_for(&["elsewhere"])).await;
    let story = ask(&["explain", "node/vm-101"]).await;
    assert!(story.contains("CertificateWithheld"), "{story}");
    k8s.follow_in(&story, "certificate approve odd").await;
    assert!(!ask(&["doctor"]).await.contains("CertificateWithheld"));

    scene.submit("sound", asking_for(&["vm-101"])).await;
    assert!(ask(&["plan"]).await.contains("approve certificate request sound"));
    assert!(!scene.is_decided("sound").await);
    k8s.control_plane.set_rules(&k8s.user, approver_role()).await.unwrap();
    k8s.event("sound", "CertificateApproved").await;
    controller
        .metric_until("kubemoor_faults{code=\"CertificateApprovalFailed\"}", |count| count == 0.0)
        .await;
}

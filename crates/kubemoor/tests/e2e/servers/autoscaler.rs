//! cluster-autoscaler's `externalgrpc` protocol.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use kubemoor_autoscaler::proto::cloud_provider_client::CloudProviderClient;
use kubemoor_autoscaler::proto::instance_status::State;
use kubemoor_autoscaler::proto::{Empty, GroupId, NodeId, OneNode, Resize, Victims};
use kubemoor_testbed::{Program, eventually, host};
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use serde_json::json;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::cloud::{BASE, Cloud};
use super::rig::role;
use super::{GROUP, Kind, Rig, on_each};
use crate::harness::{PATIENCE, TestCluster, ZONE};

/// The address of the controller that listened last.
async fn address_of(rig: &Rig) -> SocketAddr {
    let find = async || {
        let log = rig.controller.process.log();
        let mut addresses = log
            .split("listening address=")
            .skip(1)
            .filter_map(|rest| rest.split_whitespace().next()?.parse::<SocketAddr>().ok());
        addresses.find(|address| address.ip().to_string() == "127.0.0.1").context("it does not listen")
    };
    eventually("the endpoint", PATIENCE, find).await
}

fn id() -> GroupId {
    GroupId { id: GROUP.to_owned() }
}

fn victims(provider_ids: &[&str]) -> Victims {
    let nodes = provider_ids.iter().map(|id| NodeId { provider_id: (*id).to_owned(), name: String::new() });
    Victims { nodes: nodes.collect(), id: GROUP.to_owned() }
}

async fn start(kind: Kind) -> (Rig, CloudProviderClient<Channel>) {
    let rig = Rig::on(kind, TestCluster::start(role()).await, &["--autoscaler-address=127.0.0.1:0"]).await;
    rig.k8s.group(GROUP, rig.spec(None, 3)).await;
    let client = CloudProviderClient::new(
        Endpoint::from_shared(format!("http://{}", address_of(&rig).await)).unwrap().connect_lazy(),
    );
    eventually("a template", PATIENCE, async || {
        Ok(client.clone().node_group_template_node_info(id()).await?)
    })
    .await;
    (rig, client)
}

async fn size(client: &mut CloudProviderClient<Channel>) -> u32 {
    client.node_group_target_size(id()).await.unwrap().into_inner().size
}

on_each! {
    async fn the_size_follows_the_calls_and_a_repeated_delete_changes_nothing(kind) {
        let (rig, mut client) = start(kind).await;
        let group = client.node_groups(Empty {}).await.unwrap().into_inner().groups.remove(0);
        assert_eq!((&*group.id, group.min_size, group.max_size, size(&mut client).await), (GROUP, 0, 3, 0));
        let template = client.node_group_template_node_info(id()).await.unwrap().into_inner();
        assert_eq!(template.node_info, template.node_bytes);
        let template = template.node_bytes.unwrap();
        assert_eq!((&*template.spec.unwrap().taints[0].key, &*template.status.unwrap().allocatable["cpu"].text), ("games", "2"));

        let resize = |delta| Resize { delta, id: GROUP.to_owned() };
        client.node_group_increase_size(resize(2)).await.unwrap();
        assert_eq!(size(&mut client).await, 2);
        assert_eq!(client.node_group_increase_size(resize(2)).await.unwrap_err().code(), Code::FailedPrecondition);
        let names = rig.settled(2).await.names();
        let (victim, base) = (rig.k8s.node(&names[0]).await, rig.k8s.synced(BASE[0]).await);
        let labels = template.metadata.unwrap().labels;
        assert!(labels.contains_key(ZONE) && labels["role"] == "games");
        for (key, value) in labels.iter().filter(|(key, _)| !key.ends_with("hostname")) {
            assert_eq!(victim.label(key), Some(&**value), "{key}");
        }
        assert_eq!(client.node_group_decrease_target_size(resize(-1)).await.unwrap_err().code(), Code::FailedPrecondition);
        for (node, owner) in [(&victim, GROUP), (&base, "")] {
            let node = victims(&[&node.provider_id]).nodes.pop();
            assert_eq!(client.node_group_for_node(OneNode { node }).await.unwrap().into_inner().group.unwrap().id, owner);
        }
        assert!(client.node_group_delete_nodes(victims(&[&victim.provider_id, &base.provider_id])).await.is_err());
        assert_eq!(size(&mut client).await, 2);
        client.node_group_delete_nodes(victims(&[&victim.provider_id])).await.unwrap();
        // It is refused once the server is off the record.
        _ = client.node_group_delete_nodes(victims(&[&victim.provider_id])).await;
        assert_eq!(size(&mut client).await, 1);
        assert_eq!(rig.settled(1).await.names(), names[1..]);

        rig.k8s.group(GROUP, rig.spec(None, 4)).await;
        rig.keeps(&names[1..]).await;
        rig.scale(1).await;
        let is_withdrawn = async || client.clone().node_groups(Empty {}).await?.into_inner().groups.is_empty().then_some(()).context("it is offered");
        eventually("a group with replicas to be withdrawn", PATIENCE, is_withdrawn).await;
    }
}

#[tokio::test]
async fn a_sold_out_type_is_an_error_at_once_so_that_another_group_is_tried() {
    let (rig, mut client) = start(Kind::Hetzner).await;
    let Cloud::Hetzner(sim) = &rig.cloud else { unreachable!() };
    sim.edit(|account| account.sold_out_locations.insert("fsn1".into()));
    client.node_group_increase_size(Resize { delta: 2, id: GROUP.to_owned() }).await.unwrap();
    let failed = async || {
        let instances = client.clone().node_group_nodes(id()).await?.into_inner().instances;
        ensure!(
            instances.len() == 2 && instances.iter().all(|one| one.status.as_ref().unwrap().error.is_some()),
            "{instances:?}"
        );
        Ok(instances)
    };
    let failed = eventually("two failed instances", PATIENCE, failed).await;
    let status = failed[0].status.clone().unwrap();
    assert_eq!((status.state(), status.error.as_ref().unwrap().class), (State::Creating, 1));
    assert!(status.error.unwrap().message.contains("resource_unavailable"));
    let given_up = async || {
        let mut client = client.clone();
        client.node_group_delete_nodes(victims(&[&failed[0].id, &failed[1].id])).await?;
        ensure!(size(&mut client).await == 0);
        Ok(())
    };
    eventually("the size to fall", PATIENCE, given_up).await;
    rig.settled(0).await;
    assert_eq!(size(&mut client).await, 0);
}

/// Writes a CA, and a certificate of it for 127.0.0.1 that serves both ends. Returns the folder.
fn write_certificates(k8s: &TestCluster) -> String {
    let (mut params, authority_key, key) =
        (CertificateParams::default(), KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "autoscaler CA");
    let authority = params.self_signed(&authority_key).unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()])
        .unwrap()
        .signed_by(&key, &Issuer::new(params, authority_key))
        .unwrap();
    let folder = k8s.control_plane.dir().path().join("autoscaler");
    std::fs::create_dir(&folder).unwrap();
    for (name, text) in
        [("ca.crt", authority.pem()), ("tls.crt", leaf.pem()), ("tls.key", key.serialize_pem())]
    {
        std::fs::write(folder.join(name), text).unwrap();
    }
    folder.display().to_string()
}

async fn with_tls(k8s: TestCluster) -> (Rig, String) {
    let folder = write_certificates(&k8s);
    (
        Rig::on(
            Kind::Hetzner,
            k8s,
            &["--autoscaler-address=127.0.0.1:0", &format!("--autoscaler-tls-dir={folder}")],
        )
        .await,
        folder,
    )
}

#[tokio::test]
async fn a_stranger_is_refused_and_beyond_loopback_certificates_are_required() {
    let (rig, folder) = with_tls(TestCluster::start(role()).await).await;
    let url = format!(
        "https://{}/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/Cleanup",
        address_of(&rig).await
    );
    for has_certificate in [false, true] {
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "-sS",
            "-i",
            "--noproxy",
            "*",
            "--http2",
            "--data-binary",
            "@-",
            "-H",
            "content-type: application/grpc",
            &url,
        ]);
        curl.args(["--cacert", "ca.crt"]).current_dir(&folder);
        curl.args(["--cert", "tls.crt", "--key", "tls.key"].iter().filter(|_| has_certificate));
        let ran = crate::harness::run(curl, [0; 5]).await;
        assert_eq!(ran.out.contains("grpc-status: 0"), has_certificate, "{}{}", ran.out, ran.err);
    }
    rig.controller.logs("peer sent no certificates").await;
    Rig::launch(&rig.cloud, &rig.k8s, &["--autoscaler-address=0.0.0.0:0"])
        .logs("give a loopback address, or --autoscaler-tls-dir")
        .await;
}

#[tokio::test]
#[ignore = "needs the program in KUBEMOOR_CLUSTER_AUTOSCALER"]
async fn the_real_autoscaler_scales_from_zero_for_a_pending_pod_and_back() {
    let (rig, folder) = with_tls(TestCluster::with_scheduler(role()).await).await;
    rig.k8s.group(GROUP, rig.spec(None, 3)).await;
    rig.settled(0).await;
    let config = format!(
        "address: {}\ncert: {folder}/tls.crt\nkey: {folder}/tls.key\ncacert: {folder}/ca.crt\n",
        address_of(&rig).await
    );
    let _autoscaler = Program::new(host::required_path("KUBEMOOR_CLUSTER_AUTOSCALER").unwrap())
        .args([
            "--cloud-provider=externalgrpc",
            "--address=127.0.0.1:0",
            "--leader-elect=false",
            "--scan-interval=1s",
            "--v=2",
        ])
        .args([
            "--scale-down-unneeded-time=2s",
            "--scale-down-delay-after-add=2s",
            "--unremovable-node-recheck-timeout=1s",
            "--node-delete-delay-after-taint=0s",
        ])
        .flag("--cloud-config", rig.k8s.write("autoscaler.yaml", &config))
        .flag("--kubeconfig", rig.k8s.control_plane.kubeconfig())
        .spawn(format!("{folder}/autoscaler.log"))
        .unwrap();
    rig.k8s.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "game"}, "spec": super::drain::pod_spec()}).to_string()).await;
    let names = rig.settled(1).await.names();
    assert_eq!(rig.k8s.scheduled("game").await, names[0]);
    rig.k8s.kubectl(&["delete", "pod", "game", "--wait=false"], "").await.ok();
    rig.settled(0).await;
    assert!(rig.k8s.event(GROUP, "RemovingServers").await.contains("as the autoscaler has chosen it"));
}

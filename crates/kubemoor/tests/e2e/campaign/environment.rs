//! A control plane that serves one seed after another.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, PersistentVolume};
use k8s_openapi::api::storage::v1::CSINode;
use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kubemoor_testbed::{ControlPlane, User, rbac, wait_for};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::harness::{PATIENCE, TestCluster, odd};

/// How the names of the odd objects begin.
pub const ODD: &str = "odd-";
/// What the API server logs when it answers a watch with 410.
const EXPIRY: &str = "required revision has been compacted";

pub struct Environment {
    pub k8s: TestCluster,
    pub csi_user: User,
    /// Kubemoor reaches the API server through this, so that its connections can be cut.
    pub relay: SocketAddr,
    cut: Arc<Notify>,
    _relaying: JoinSet<()>,
    /// By API servers that have ended.
    earlier_expiries: usize,
    /// How often odd objects have been planted. Those that are no Services stay for the next seed.
    plantings: u32,
}

async fn relay(listener: TcpListener, server: String, cut: Arc<Notify>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let (server, cut) = (server.clone(), Arc::clone(&cut));
        tokio::spawn(async move {
            let mut far = TcpStream::connect(server).await?;
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            tokio::select! {
                outcome = tokio::io::copy_bidirectional(&mut near, &mut far) => outcome.map(drop),
                () = cut.notified() => Ok(()),
            }
        });
    }
}

impl Environment {
    pub async fn start() -> Result<Self> {
        // The cache would go on serving revisions that etcd has dropped.
        let builder = ControlPlane::builder().frugal().api_server_flag("--watch-cache=false");
        let builder = builder.api_server_flag("--enable-priority-and-fairness=false");
        let cluster = builder.api_server_flag("--etcd-compaction-interval=0").start().await?;
        let (user, csi_user) = tokio::try_join!(
            cluster.user("kubemoor", []),
            cluster.user("csi", rbac::proxmox_csi_controller())
        )?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, cut, mut relaying) = (listener.local_addr()?, Arc::<Notify>::default(), JoinSet::new());
        relaying.spawn(relay(listener, cluster.url().replace("https://", ""), Arc::clone(&cut)));
        let k8s = TestCluster { nodes: Api::all(cluster.client()), control_plane: cluster, user };
        k8s.install_crds().await;
        Ok(Self {
            k8s,
            csi_user,
            relay: address,
            cut,
            _relaying: relaying,
            earlier_expiries: 0,
            plantings: 0,
        })
    }

    pub fn groups(&self) -> Api<DynamicObject> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("kubemoor.dev", "v1alpha1", "NodeGroup"));
        Api::all_with(self.k8s.control_plane.client(), &kind)
    }

    pub fn events(&self) -> Api<Event> {
        Api::default_namespaced(self.k8s.control_plane.client())
    }

    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.earlier_expiries = self.expired_watches();
        self.k8s.control_plane.restart_api_server().await?;
        let served = async || Ok(self.groups().list(&ListParams::default()).await.map(drop)?);
        wait_for("NodeGroups to be served", PATIENCE, served).await
    }

    pub async fn plant_odd_objects(&mut self) {
        self.plantings += 1;
        odd::plant(&self.k8s.control_plane.client(), &format!("{ODD}{}", self.plantings)).await;
    }

    /// The API server looks every ten seconds whether `default/kubernetes` has to be made anew.
    pub async fn await_api_service(&self) {
        self.k8s.services().until("kubernetes", "to exist", |_| true).await;
    }

    /// Makes etcd forget its history, and has every watch resume from where it was.
    pub async fn expire_watches(&self) -> Result<()> {
        let list = self.k8s.nodes.list_metadata(&ListParams::default().limit(1)).await?;
        let request =
            json!({ "revision": list.metadata.resource_version.context("the list has no version")? });
        let http =
            reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).timeout(PATIENCE);
        let url = format!("{}/v3/kv/compaction", self.k8s.control_plane.etcd_url());
        let answer = http.build()?.post(url).json(&request).send().await?;
        ensure!(answer.status().is_success(), "etcd does not compact: {}", answer.text().await?);
        self.cut.notify_waiters();
        Ok(())
    }

    pub fn expired_watches(&self) -> usize {
        self.earlier_expiries + self.k8s.control_plane.api_server().log().matches(EXPIRY).count()
    }

    /// Removes what a seed has left.
    pub async fn clear(&self) -> Result<()> {
        let (delete, all, services) =
            (DeleteParams::default(), ListParams::default(), self.k8s.services().api);
        for service in services.list_metadata(&all.clone().fields("metadata.name!=kubernetes")).await? {
            let (name, patch) =
                (service.metadata.name.unwrap(), json!({ "metadata": { "finalizers": null } }));
            services.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            services.delete(&name, &delete).await?;
        }
        self.k8s.nodes.delete_collection(&delete, &all).await?;
        Api::<PersistentVolume>::all(self.k8s.control_plane.client())
            .delete_collection(&delete, &all)
            .await?;
        Api::<CSINode>::all(self.k8s.control_plane.client()).delete_collection(&delete, &all).await?;
        self.groups().delete_collection(&delete, &all).await?;
        self.events().delete_collection(&delete, &all).await?;
        let leases = Api::<Lease>::namespaced(self.k8s.control_plane.client(), "kube-system");
        leases.delete("cloud-controller-manager", &delete).await?;
        Ok(())
    }
}

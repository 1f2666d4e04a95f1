//! A real kubeadm cluster on real OpenStack: the guides to kubeadm and to scaling a group.

use anyhow::Context;
use kubemoor_testbed::{Kubelet, Machine, OpenStack, Site, eventually};
use serde_json::{Value, json};

use super::*;
use crate::harness::PATIENCE;

fn yaml(documents: impl IntoIterator<Item = Value>) -> String {
    documents.into_iter().map(|document| format!("---\n{document}\n")).collect()
}

/// The guide's `kubeadm.yaml`, with what the site needs.
fn kubeadm_config(site: &Site, address: &str) -> String {
    let ([text], mut settings) = (blocks("kubeadm", "yaml"), site.settings(address));
    for mut document in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
        let kind = document["kind"].as_str().unwrap().to_owned();
        json_patch::merge(&mut document, &settings[&kind]);
        settings[kind] = document;
    }
    yaml(settings.as_object().unwrap().values().cloned())
}

/// Does what cloud-init would with the user data.
async fn boot_with(machine: &Machine, user_data: &[u8]) {
    let config: Value = serde_saphyr::from_str(str::from_utf8(user_data).unwrap()).unwrap();
    let (shell, text) = (Shell::on(machine), |value: &Value| value.as_str().unwrap().to_owned());
    for file in config["write_files"].as_array().unwrap() {
        let [path, content] = [&file["path"], &file["content"]].map(text);
        shell.run_with(r#"printf %s "$CONTENT" >"$FILE""#, &[("FILE", &path), ("CONTENT", &content)]).await;
    }
    for command in config["runcmd"].as_array().unwrap() {
        shell.run(&text(command)).await;
    }
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_control_plane_is_initialised_and_a_group_s_server_joins_serves_logs_and_is_removed() {
    let cloud = OpenStack::shared().await.unwrap();
    let project = cloud.create_project("kubeadm").await.unwrap();
    let (first, site) =
        tokio::try_join!(project.server("control-plane").create(), Site::new(OpenStack::PORTS)).unwrap();
    let (address, image) = (first.address.to_string(), packed("kubemoor-{arch}.oci.tar"));
    // Neither its name nor its UUID is the server's.
    let control_plane = site.boot(Kubelet::builder(&address).node_ip(&address).image(&image)).await.unwrap();
    let shell = Shell::on(&control_plane);
    let of_node = |name: &str, path: &str| format!("kubectl get node {name} -o 'jsonpath={path}'");
    let proxy_log_on = |name: &str| {
        let pod = format!(
            "kubectl -n kube-system get pods -l k8s-app=kube-proxy --field-selector spec.nodeName={name} -o name"
        );
        format!("kubectl -n kube-system logs $({pod})")
    };

    let [init, install, check] = commands("kubeadm");
    shell.save("kubeadm.yaml", &kubeadm_config(&site, &address));
    shell.run(&init).await;
    assert!(shell.run(&of_node(&address, "{.spec.taints}")).await.contains("uninitialized"));
    assert_ne!(shell.attempt(&format!("kubectl -n kube-system logs etcd-{address}"), &[]).await.code, 0);

    // It shortens the wait before a new leader makes servers.
    shell.always_set("--set 'extraArgs={--node-deletion-grace=2s,--cloud-sync-period=3s}'");
    shell.save("cloud.conf", &std::fs::read_to_string(project.cloud_conf()).unwrap());
    shell.run_with(&install, &[("POD_CIDR", Site::POD_CIDR)]).await;
    assert_eq!(
        shell.run(&of_node(&address, "{.spec.providerID}")).await,
        format!("openstack:///{}", first.id)
    );
    shell.until_it_prints(&check, "Nothing is wrong").await;
    assert!(shell.run("kubectl get events -A").await.contains("CertificateApproved"));

    let ([allow, make, wait, remove], [user_data, group]) = (commands("scale"), blocks("scale", "yaml"));
    let join = shell.run("kubeadm token create --print-join-command").await;
    let hash = join.split("sha256:").nth(1).unwrap().trim();
    shell.save("user-data.yaml", &user_data.replace("192.0.2.10", &address).replace("HASH", hash));
    shell.save(
        "games.yaml",
        &group.replace("NETWORK", &project.network).replace("debian-12-kubeadm", "testbed"),
    );
    shell.run(&allow).await;
    shell.run(&make).await;

    let servers =
        async || anyhow::Ok(project.nova().get("servers/detail?name=games").await?["servers"].take());
    let is_active = async || {
        let server = servers().await?[0].clone();
        (server["status"] == "ACTIVE").then_some(server).context("it is not active")
    };
    let server = eventually("the group's server", PATIENCE * 3, is_active).await;
    let [id, name, ip] =
        ["/id", "/name", "/addresses/private/0/addr"].map(|at| server.pointer(at).unwrap().as_str().unwrap());
    let worker = site.boot(Kubelet::builder(name).node_ip(ip).system_uuid(id).image(&image)).await.unwrap();
    boot_with(&worker, &project.user_data(id).await.unwrap()).await;
    shell.until_it_prints(&wait, name).await;
    let facts = of_node(name, "{.spec.providerID} {.metadata.labels.role}");
    assert_eq!(shell.run(&facts).await, format!("openstack:///{id} games"));
    shell.until_it_prints(&proxy_log_on(name), "Using iptables Proxier").await;

    shell.run(&remove).await;
    // Nova's list may show a server as DELETED for a moment.
    let is_gone = async || (servers().await? == json!([])).then_some(()).context("it is listed");
    eventually("the server to be gone", PATIENCE, is_gone).await;
    assert_eq!(shell.run("kubectl get nodes -o name").await.trim(), format!("node/{address}"));
}

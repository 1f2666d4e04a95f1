//! Kubeconfigs, certificates and proxies that Go accepts, and secrets that stand where a path belongs.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kubemoor_sim::proxmox::{PASSWORD, USERNAME};
use kubemoor_testbed::{ScratchDir, rbac};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{Proxy, Ran, Spoil, TestCluster, run};
use crate::proxmox::{in_service, sim, start_cluster};

const SECRET: &str = "c2VjcmV0LXRoYXQtaXMtbm8tcGF0aA";

async fn kubemoor(args: &[&str], variables: &[(&str, &str)]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubemoor"));
    command.env_clear().args(args).envs(variables.iter().copied());
    run(command, "").await
}

#[track_caller]
fn assert_says(ran: &Ran, words: &str) {
    assert!(format!("{}{}", ran.out, ran.err).contains(words), "no {words:?} in {ran:#?}");
}

/// A SOCKS5 proxy for the user `u` with the password `p`, which leads only to loopback. It counts its connections.
async fn socks() -> (String, Arc<AtomicUsize>) {
    async fn relay(mut client: TcpStream) -> std::io::Result<()> {
        let mut methods = vec![0; usize::from(client.read_u16().await? & 0xff)];
        client.read_exact(&mut methods).await?;
        client.write_all(&[5, 2]).await?;
        let (mut login, mut target) = ([0; 5], [0; 8]);
        client.read_exact(&mut login).await?;
        client.write_all(&[1, u8::from(login != *b"\x01\x01u\x01p")]).await?;
        client.read_exact(&mut target).await?;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, client.read_u16().await?)).await?;
        client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let (url, counted) = (format!("socks5://u:p@{}", listener.local_addr().unwrap()), Arc::clone(&count));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            counted.fetch_add(1, Ordering::Relaxed);
            tokio::spawn(relay(client));
        }
    });
    (url, count)
}

#[tokio::test]
async fn what_kubectl_and_the_go_controllers_accept_works_with_names_and_dates_still_checked() {
    // The Node lacks its labels, and only the cloud can tell their values.
    const CLOUD_WORKS: &str = "pve-1";
    const WORKS: &str = "Node vm-100";
    let k8s = TestCluster::start(vec![rbac::rule("*", "*", &["get", "list"])]).await;
    k8s.add(in_service(100)).await;
    let good = k8s.user.kubeconfig().to_str().unwrap();
    let with = async |config: &Value| {
        kubemoor(&["doctor"], &[("KUBECONFIG", k8s.write("edited", &config.to_string()).to_str().unwrap())])
            .await
    };

    assert_says(&kubemoor(&["doctor"], &[("KUBECONFIG", &format!("/missing:{good}:"))]).await, WORKS);
    let proxied = [("KUBECONFIG", good), ("HTTPS_PROXY", "http://127.0.0.1:1"), ("NO_PROXY", "127.0.0.1,")];
    assert_says(&kubemoor(&["doctor"], &proxied).await, WORKS);
    let broken = format!("{good}:{}", k8s.write("broken", "clusters: {").display());
    for (files, words) in [(&*broken, "broken is not a valid kubeconfig"), ("/missing", "none of the files")]
    {
        let in_pod = [
            ("KUBECONFIG", files),
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
            ("KUBERNETES_SERVICE_PORT", "1"),
        ];
        assert_says(&kubemoor(&["doctor"], &in_pod).await, words);
    }

    let (pve, (socks_url, connections)) = (sim([100]).await, socks().await);
    let cloud = async |url: &str, extra: &str, variables: &[(&str, &str)]| {
        let config = k8s.write("config", &(pve.cloud_config().replace(pve.url(), url) + extra));
        let args = [
            "doctor",
            "--kubeconfig",
            good,
            "--cloud-provider=proxmox",
            "--cloud-config",
            config.to_str().unwrap(),
        ];
        kubemoor(&args, variables).await
    };
    let (origin, path) = pve.url().split_at(pve.url().find("/api2").unwrap());
    type Adjust = fn(&mut rcgen::CertificateParams);
    let certificates: [(Adjust, &str, &str); 3] = [
        (|_| {}, WORKS, CLOUD_WORKS),
        (|params| params.not_after = rcgen::date_time_ymd(2020, 1, 1), "expired", "expired"),
        (
            |params| params.subject_alt_names[0] = rcgen::SanType::IpAddress([127, 0, 0, 2].into()),
            "not valid for",
            "not valid for",
        ),
    ];
    for (adjust, of_cluster, of_cloud) in certificates {
        let front = Proxy::with_certificate(&k8s.control_plane.url(), adjust).await;
        assert_says(&with(&front.kubeconfig(&k8s)).await, of_cluster);
        let front = Proxy::with_certificate(origin, adjust).await;
        let trusted = format!("    ca_file: {}\n", k8s.write("pve.crt", &front.certificate).display());
        assert_says(&cloud(&format!("{}{path}", front.url), &trusted, &[]).await, of_cloud);
    }

    let direct: Value = serde_json::from_slice(&std::fs::read(good).unwrap()).unwrap();
    let mut config = direct.clone();
    config["clusters"][0]["cluster"]["proxy-url"] = socks_url.as_str().into();
    assert_says(&with(&config).await, WORKS);
    assert!(connections.swap(0, Ordering::Relaxed) > 0);
    assert_says(&cloud(pve.url(), "", &[("HTTP_PROXY", &socks_url)]).await, CLOUD_WORKS);
    assert!(connections.load(Ordering::Relaxed) > 0);

    // The provider hands out a service account's token, which is a JWT that the API server accepts.
    let (provider, token) = (Proxy::to("http://127.0.0.1:1").await, &direct["users"][0]["user"]["token"]);
    provider.spoil(
        &["openid-configuration"],
        Spoil::Answer(json!({"token_endpoint": format!("{}/token", provider.url)})),
    );
    let rotated = json!({"id_token": token, "refresh_token": "the-second-refresh-token"});
    provider.spoil(
        &["POST /token", "refresh_token=the-first-refresh-token", "client_id=a"],
        Spoil::Answer(rotated),
    );
    let mut config = direct.clone();
    config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": provider.url, "idp-certificate-authority": k8s.write("idp.crt", &provider.certificate),
        "client-id": "a", "refresh-token": "the-first-refresh-token",
        "id-token": format!("e30.{}.e30", URL_SAFE_NO_PAD.encode(r#"{"exp":1000}"#)),
    }}});
    assert_says(&with(&config).await, WORKS);
    let saved: Value =
        serde_json::from_slice(&std::fs::read(k8s.control_plane.dir().path().join("edited")).unwrap())
            .unwrap();
    assert_eq!(
        saved["users"][0]["user"]["auth-provider"]["config"]["refresh-token"],
        "the-second-refresh-token"
    );
    assert_says(&with(&saved).await, WORKS);
    assert_eq!(provider.seen(&["POST"]).len(), 1);
}

#[tokio::test]
async fn a_secret_that_stands_where_a_path_belongs_is_never_printed() {
    let dir = ScratchDir::new().unwrap();
    let file = |text: &str| dir.write("file", text.replace('@', SECRET)).unwrap().display().to_string();
    let check = async |args: &[&str], variables: &[(&str, &str)], words: &str| {
        let ran = kubemoor(args, variables).await;
        assert_says(&ran, words);
        assert!(!ran.out.contains(SECRET) && !ran.err.contains(SECRET), "{ran:#?}");
    };
    let unreadable = "cannot read the file that it names";
    let pve = |keys: &str| format!("clusters: [{{region: r, url: 'http://127.0.0.1:1', {keys}}}]");
    let conf =
        |keys: &str| format!("[Global]\nauth-url = http://127.0.0.1:1\nuser-id = a\npassword = b\n{keys}\n");
    for (provider, config) in [
        ("proxmox", pve("token_id: 'a!b', token_secret_file: '@'")),
        ("proxmox", pve("token_id_file: '/@', token_secret: a")),
        ("proxmox", pve("token_id: 'a!b', token_secret: a, ca_file: '@/a'")),
        ("openstack", conf("ca-file = @")),
        ("openstack", conf("cert-file = @\nkey-file = @")),
        ("openstack", conf("use-clouds = true\nclouds-file = @")),
    ] {
        check(&["--cloud-provider", provider, "--cloud-config", &file(&config)], &[], unreadable).await;
    }
    for cloud in [
        "provider: hcloud, variables: {HCLOUD_TOKEN: {file: '@'}}",
        "provider: hcloud, variables: {HCLOUD_TOKEN_FILE: '@'}",
        "provider: proxmox, configFile: '@'",
    ] {
        let config =
            format!("apiVersion: kubemoor.dev/v1alpha1\nkind: Config\nclouds: [{{name: a, {cloud}}}]");
        check(&["--config", &file(&config)], &[], unreadable).await;
    }
    for name in ["HCLOUD_TOKEN_FILE", "ROBOT_USER_FILE", "ROBOT_PASSWORD_FILE"] {
        check(&["--cloud-provider=hcloud"], &[("ROBOT_ENABLED", "true"), (name, SECRET)], unreadable).await;
    }
    check(
        &["--cloud-provider=proxmox", "--cloud-config", &pve(&format!("token_secret: {SECRET}"))],
        &[],
        unreadable,
    )
    .await;

    check(&["doctor"], &[("KUBECONFIG", SECRET)], "none of the files").await;
    check(&["doctor", "--kubeconfig", SECRET], &[], "--kubeconfig names").await;
    let kubeconfig = |cluster: &str, user: &str| {
        file(&format!(
            "{{current-context: a, contexts: [{{name: a, context: {{cluster: a, user: a}}}}], users: [{{name: a, user: {{{user}}}}}], \
             clusters: [{{name: a, cluster: {{server: 'http://127.0.0.1:1', {cluster}}}}}]}}"
        ))
    };
    for (cluster, user, words) in [
        ("certificate-authority: '@'", "", "certificate-authority"),
        ("", "client-certificate: '@'", "client-certificate"),
        ("", "client-certificate-data: YQ==, client-key: '@'", "client-key"),
        ("", "tokenFile: '@'", "tokenFile"),
        ("", "exec: {command: /bin/sh, args: [-c, 'echo @; exit 3']}", "the credential plugin failed"),
        ("", "exec: {command: /bin/sh, args: [-c, 'echo [@']}", "the credential plugin printed"),
    ] {
        check(&["doctor", "--kubeconfig", &kubeconfig(cluster, user)], &[], words).await;
    }
    let key = format!("--tls-private-key-file=-----BEGIN KEY-----\n{SECRET}");
    let args =
        ["--cloud-provider=hcloud", "--kubeconfig", &kubeconfig("", ""), "--tls-cert-file=/dev/null", &key];
    check(
        &args,
        &[("HCLOUD_TOKEN", "a"), ("HCLOUD_ENDPOINT", "http://127.0.0.1:1")],
        "--tls-private-key-file",
    )
    .await;
}

#[tokio::test]
async fn a_wrong_proxmox_password_is_tried_once_until_it_changes() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    k8s.add(in_service(100)).await;
    let config = |password| {
        format!(
            "clusters: [{{url: '{}', region: lab, username: '{USERNAME}', password: '{password}'}}]",
            sim.url()
        )
    };
    let kubemoor = k8s.launch("proxmox", &config("wrong")).start();
    kubemoor.logs("to avoid a lockout").await;
    kubemoor.periods(5).await;
    assert_eq!(sim.calls().logins, 1);
    k8s.write("config", &config(PASSWORD));
    k8s.synced("vm-100").await;
}

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::release::Tarball;
use super::*;
use crate::hex;
use crate::host::architecture;

const PROGRAM: &[u8] = b"the bytes of a program";

fn ok(body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

fn kubectl_release(response: Vec<u8>) -> HashMap<String, Vec<u8>> {
    let path = format!("/v{KUBERNETES_VERSION}/bin/linux/{}/kubectl", architecture().unwrap());
    HashMap::from([(format!("{path}.sha256"), ok(hex::sha256(PROGRAM))), (path, response)])
}

fn releases_at(url: &str) -> Releases {
    Releases {
        kubernetes_url: url.to_owned(),
        etcd_url: url.to_owned(),
        helm_url: url.to_owned(),
        actionlint_url: url.to_owned(),
        prometheus_url: url.to_owned(),
        client: || reqwest::Client::builder().no_proxy().tls_certs_only([]),
    }
}

/// A toolbox with an empty cache, whose releases are raw responses from a loopback server.
struct Rig {
    toolbox: Toolbox,
    home: TempDir,
    requests: Arc<AtomicUsize>,
}

impl Rig {
    async fn serving(responses: HashMap<String, Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(AtomicUsize::new(0));
        tokio::spawn(serve(listener, responses, requests.clone()));

        let home = TempDir::new().unwrap();
        let toolbox = Toolbox {
            search_path: vec![home.path().to_owned()],
            cache: Cache::new(home.path().join("cache")),
            releases: releases_at(&url),
        };
        Self { toolbox, home, requests }
    }

    fn installed(&self, tool: Tool) -> Vec<u8> {
        fs::read(self.toolbox.locate(tool).unwrap()).unwrap()
    }

    fn cache_listing(&self) -> Vec<String> {
        let entries = fs::read_dir(self.home.path().join("cache")).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().display().to_string()).collect();
        names.sort();
        names
    }

    async fn failure(&self, tool: Tool) -> String {
        let error = self.toolbox.install(&[tool]).await.unwrap_err();
        assert_eq!(self.cache_listing(), [".lock"]);
        format!("{error:#}")
    }
}

async fn serve(listener: TcpListener, responses: HashMap<String, Vec<u8>>, requests: Arc<AtomicUsize>) {
    let not_found = b"HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n".to_vec();
    while let Ok((mut stream, _)) = listener.accept().await {
        let mut lines = BufReader::new(&mut stream).lines();
        let request = lines.next_line().await.unwrap().unwrap();
        while lines.next_line().await.unwrap().is_some_and(|header| !header.is_empty()) {}
        requests.fetch_add(1, Ordering::SeqCst);
        let path = request.split(' ').nth(1).unwrap();
        stream.write_all(responses.get(path).unwrap_or(&not_found)).await.unwrap();
    }
}

fn write_program(path: &Path, contents: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[tokio::test]
async fn a_download_with_the_published_checksum_is_installed() {
    let rig = Rig::serving(kubectl_release(ok(PROGRAM))).await;
    rig.toolbox.install(&[Tool::Kubectl]).await.unwrap();
    assert_eq!(rig.installed(Tool::Kubectl), PROGRAM);
}

#[tokio::test]
async fn a_download_with_another_checksum_is_discarded() {
    let rig = Rig::serving(kubectl_release(ok("something else"))).await;
    let error = rig.failure(Tool::Kubectl).await;
    assert!(error.contains(&format!("not the published {}", hex::sha256(PROGRAM))), "{error}");
}

#[tokio::test]
async fn a_truncated_download_is_discarded() {
    let mut response = ok(PROGRAM);
    response.truncate(response.len() - 5);
    let error = Rig::serving(kubectl_release(response)).await.failure(Tool::Kubectl).await;
    assert!(error.contains("was cut short"), "{error}");
}

#[tokio::test]
async fn a_missing_release_is_an_error_with_the_remedy() {
    let error = Rig::serving(HashMap::new()).await.failure(Tool::Kubelet).await;
    assert!(error.contains("404") && error.contains("KUBEBUILDER_ASSETS"), "{error}");
}

#[tokio::test]
async fn a_program_is_taken_from_its_tarball() {
    for tool in [Tool::Etcd, Tool::Helm, Tool::Actionlint, Tool::Prometheus] {
        let Tarball { release, name, checksums, program } = releases_at("").tarball(tool).unwrap().unwrap();
        let (source, other) = (TempDir::new().unwrap(), format!("{program}ctl"));
        write_program(&source.path().join(&program), PROGRAM);
        write_program(&source.path().join(&other), b"not wanted");
        let mut tar = Command::new("tar");
        let tarball = tar.args(["-czf", "-", &program, &other]).current_dir(&source).output().unwrap().stdout;
        let listing = format!("{}  other.zip\n{}  {name}\n", hex::sha256(""), hex::sha256(&tarball));
        let rig = Rig::serving(HashMap::from([
            (format!("{release}/{checksums}"), ok(listing)),
            (format!("{release}/{name}"), ok(tarball)),
        ]))
        .await;

        rig.toolbox.install(&[tool]).await.unwrap();

        assert_eq!(rig.installed(tool), PROGRAM);
        assert_eq!(fs::read_dir(rig.toolbox.cache.entry(tool.name())).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn concurrent_installs_download_once() {
    let rig = Rig::serving(kubectl_release(ok(PROGRAM))).await;
    let install = || rig.toolbox.install(&[Tool::Kubectl]);
    tokio::try_join!(install(), install(), install()).unwrap();
    assert_eq!(rig.requests.load(Ordering::SeqCst), 2, "one checksum and one program");
}

#[tokio::test]
async fn an_interrupted_install_is_replaced() {
    let rig = Rig::serving(kubectl_release(ok(PROGRAM))).await;
    write_program(&rig.toolbox.cache.entry(".partial-0").join("kubectl/kubectl"), b"the byt");
    rig.toolbox.install(&[Tool::Kubectl]).await.unwrap();
    assert_eq!(rig.installed(Tool::Kubectl), PROGRAM);
    assert_eq!(rig.cache_listing(), [".lock", "kubectl"]);
}

#[tokio::test]
async fn a_program_on_the_search_path_is_used_as_it_is() {
    let rig = Rig::serving(kubectl_release(ok(PROGRAM))).await;
    write_program(&rig.home.path().join("kubectl"), b"the user's own");
    rig.toolbox.install(&[Tool::Kubectl]).await.unwrap();
    assert_eq!(rig.installed(Tool::Kubectl), b"the user's own");
    assert_eq!(rig.requests.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_failing_conda_client_is_reported_and_not_worked_around() {
    let rig = Rig::serving(kubectl_release(ok(PROGRAM))).await;
    std::os::unix::fs::symlink(host::find_program("false").unwrap(), rig.home.path().join("mamba")).unwrap();
    let error = rig.failure(Tool::Kubectl).await;
    assert!(error.contains("mamba failed"), "{error}");
    assert_eq!(rig.requests.load(Ordering::SeqCst), 0);
}

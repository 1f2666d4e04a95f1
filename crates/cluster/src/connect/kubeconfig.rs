//! Finds and merges kubeconfigs as kubectl does.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig, KubeconfigError};
use kubemoor_core::abridged;
use kubemoor_tls::Trust;

use crate::ConnectOptions;

const MAX_BYTES: u64 = 16 << 20;

/// The kubeconfig files to use. The list is empty only if none was asked for. A missing or broken file must never fall
/// back to the pod's own cluster, which is a different cluster under a hosted control plane.
pub(super) fn files(options: &ConnectOptions) -> Result<Vec<PathBuf>, String> {
    // Errors do not quote a path that was not found, because people often pass a kubeconfig's contents, tokens
    // included, in place of its path.
    if let Some(path) = &options.kubeconfig {
        return match path.metadata() {
            Ok(_) => Ok(vec![path.clone()]),
            Err(error) => Err(format!("cannot read the file that --kubeconfig names: {error}")),
        };
    }
    let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> =
        std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
    if listed.is_empty() {
        let own = std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        return match own {
            None if options.context.is_some() => {
                Err("--context is given, but there is no kubeconfig".to_owned())
            }
            own => Ok(own.into_iter().collect()),
        };
    }
    let mut found = Vec::new();
    for (at, path) in listed.into_iter().enumerate() {
        match path.try_exists() {
            Ok(exists) => found.extend(exists.then_some(path)),
            Err(error) => return Err(format!("cannot read file {} in KUBECONFIG: {error}", at + 1)),
        }
    }
    if found.is_empty() {
        Err("none of the files that KUBECONFIG names exists; correct it, or unset it".to_owned())
    } else {
        Ok(found)
    }
}

/// Returns the context's settings, and its `proxy-url`.
pub(super) fn read(files: &[PathBuf], context: Option<&str>) -> Result<(Config, Option<String>), String> {
    let names = abridged(files.iter().map(|path| path.display()));
    let mut all = Kubeconfig::default();
    for path in files {
        all = all.merge(read_file(path)?).map_err(|error| format!("cannot use {names}: {error}"))?;
    }
    select(&all, context).map_err(|problem| format!("{names} {problem}"))
}

fn read_file(path: &Path) -> Result<Kubeconfig, String> {
    let name = path.display();
    // Check the size first, because kube reads a whole file however large it is. A pipe can be read only once, so it is
    // not checked.
    let is_pipe = path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo());
    let measure = |file: File| io::copy(&mut file.take(MAX_BYTES + 1), &mut io::sink());
    if !is_pipe && File::open(path).and_then(measure).is_ok_and(|bytes| bytes > MAX_BYTES) {
        return Err(format!(
            "{name} is larger than {} MiB; check that it is the kubeconfig",
            MAX_BYTES >> 20
        ));
    }
    Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(error, _) => format!("cannot read {name}: {error}"),
        // The parser's own message quotes the file, tokens and all.
        _ => format!("{name} is not a valid kubeconfig"),
    })
}

/// Builds the config for a context. kube's own code is not used because it also parses `NO_PROXY`, and fails on entries
/// that Go skips.
fn select(all: &Kubeconfig, context: Option<&str>) -> Result<(Config, Option<String>), String> {
    let current = all.current_context.as_deref().filter(|name| !name.is_empty());
    let name = context.or(current).ok_or("has no current-context")?;
    let context = all.contexts.iter().find(|one| one.name == name).and_then(|one| one.context.as_ref());
    let context = context.ok_or_else(|| {
        format!("has no context {name:?}; it has {}", abridged(all.contexts.iter().map(|one| &one.name)))
    })?;
    let cluster = all.clusters.iter().find(|one| one.name == context.cluster);
    let cluster = cluster.and_then(|one| one.cluster.as_ref());
    let cluster = cluster.ok_or_else(|| format!("has no cluster {:?}", context.cluster))?;
    let loaded = ExecAuthCluster::try_from(cluster)
        .map_err(|error| format!("cannot be used: {}", super::cause(&error)))?;

    let url = cluster.server.as_ref().and_then(|url| url.parse().ok());
    let mut config = Config::new(url.ok_or_else(|| format!("has no server URL for context {name:?}"))?);
    if let Some(namespace) = context.namespace.as_ref().filter(|namespace| !namespace.is_empty()) {
        config.default_namespace.clone_from(namespace);
    }
    if let Some(pem) = loaded.certificate_authority_data.as_ref().filter(|pem| !pem.is_empty()) {
        let trust = Trust::from_pem(pem).ok_or("has a certificate-authority that holds no certificate")?;
        config.root_cert = Some(trust.certificates().iter().map(|one| one.to_vec()).collect());
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = cluster.tls_server_name.clone().filter(|name| !name.is_empty());
    let user = all.auth_infos.iter().find(|one| Some(&one.name) == context.user.as_ref());
    config.auth_info = user.and_then(|one| one.auth_info.clone()).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(loaded);
    }
    Ok((config, cluster.proxy_url.clone().filter(|url| !url.is_empty())))
}

//! The parsers of the binary. No command line is ever run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use clap::{Args, FromArgMatches};
use kubemoor_core::groups::NodeGroupSpec;
use kubemoor_core::label;
use serde_json::Value;

use super::*;
use crate::configs::YAML_WORDS;

#[test]
fn go_flags() {
    let seeds = &[
        "ccm\n--cloud_provider=hcloud\n--controllers\n*,-route\n--controllers=service\n--vmodule\na=1\n--profiling",
        "ccm\n/bin/openstack-cloud-controller-manager\n--v=2\n--feature-gates=A=true\n--leader-elect=false",
        "proxmox-csi-node\n-v=5\n-csi-address=unix:///csi/csi.sock\n-logtostderr\n-node-id\na",
        "kubemoor\ndoctor\n--profiling\n-f\n-",
    ];
    Target { seeds, words: "run csi -- -h --help --controllers --webhooks", quick: 1000 }.fuzz(|input| {
        let given: Vec<_> =
            input.split(|&byte| byte == b'\n').map(|word| OsString::from_vec(word.into())).collect();
        let (kept, ignored) = compat::translate(given.clone());
        assert_eq!(kept[0], given[0]);
        if given.get(1).is_some_and(|command| command == "doctor")
            && !input.contains(&b'/')
            && !input.starts_with(b"proxmox-csi-")
        {
            assert_eq!(kept, given, "only a Go program's command line is translated");
        }
        for line in &ignored {
            let name = line.split(' ').next().unwrap();
            assert!(
                !kept[1..].iter().any(|word| word == name) || kept.contains(&"--controllers".into()),
                "{name} is kept"
            );
            assert_printable(line);
        }
        Ok(ignored.concat())
    });
}

#[test]
fn kops_files() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let command = import::KopsArgs::augment_args(clap::Command::new("kops"));
    let args = import::KopsArgs::from_arg_matches(&command.get_matches_from(["kops".as_ref(), file.path()]))
        .unwrap();
    let seeds = &[
        include_str!("../../../../crates/kubemoor/tests/e2e/groups/kops.yaml"),
        "kind: InstanceGroup\nmetadata: {name: a, labels: {kops.k8s.io/cluster: c}}\nspec:\n  role: Node\n  \
         nodeLabels: {a.io/b: c}\n  taints: ['k=v:NoExecute']\n  containerd: {nvidiaGPU: {enabled: true}}\n",
    ];
    Target { seeds, words: &format!("{YAML_WORDS} items APIServer gvisor y no 0x1f 1_0"), quick: 100 }.fuzz(
        |input| {
            std::fs::write(file.path(), input).unwrap();
            let (code, printed, noted) = (import::kops(&args), output::PRINTED.take(), output::NOTED.take());
            assert_printable(&noted);
            assert_eq!(printed.is_empty(), code != ExitCode::SUCCESS, "all is printed or nothing: {noted}");
            if printed.is_empty() {
                return Err(noted);
            }
            for document in printed.split("\n---\n") {
                let group: Value = serde_saphyr::from_str(document).unwrap();
                assert!(label::is_dns_subdomain(group["metadata"]["name"].as_str().unwrap()), "{document}");
                serde_json::from_value::<NodeGroupSpec>(group["spec"].clone()).unwrap().checked().unwrap();
            }
            Ok(noted)
        },
    );
}

//! `cargo xtask manifests`: the files that are made from others.

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kubemoor_testbed::tools::{self, Tool};
use tokio::process::Command;

use crate::release::{LOCAL_REPOSITORY, VERSION};
use crate::{cargo, output};

const CHART: &str = "charts/kubemoor";
const README_HEAD: &str = "<!-- `cargo xtask manifests` makes this file from values.yaml. -->
# Kubemoor

One cloud controller manager and CSI driver for Proxmox VE, Hetzner and OpenStack.

```sh
helm install kubemoor charts/kubemoor --namespace kube-system --set image.repository=$REGISTRY/kubemoor \\
  --set cloud=proxmox --set-file config=config.yaml
```

In Kubemoor's source, `docs/guides/install.md` has the steps for each cloud, and `docs/guides/moving.md` those for leaving a Go chart.

## Values

These are the defaults. An unknown value is refused.
";
/// Helm reads nothing outside the chart.
const COPIES: [(&str, &str); 2] =
    [("crates/cluster/src/nodegroups.yaml", "files/nodegroups.yaml"), ("LICENSE", "LICENSE")];
/// Each file of `deploy`, its values, and the key that it needs in the Secret.
const MANIFESTS: [(&str, &str, &str); 6] = [
    ("proxmox", "cloud=proxmox", "config.yaml"),
    ("proxmox-csi", "cloud=proxmox,csi.enabled=true", "config.yaml"),
    ("hcloud", "cloud=hcloud", "token"),
    ("hcloud-csi", "cloud=hcloud,csi.enabled=true", "token"),
    ("openstack", "cloud=openstack", "cloud.conf"),
    ("openstack-csi", "cloud=openstack,csi.enabled=true", "cloud.conf"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and fail if a file is out of date
    #[arg(long)]
    check: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    tools::install(&[Tool::Helm]).await?;
    let root = cargo::checkout();
    let read = |path: &str| fs::read_to_string(root.join(path)).with_context(|| format!("reading {path}"));
    let description = read(&format!("{CHART}/Chart.yaml"))?;
    for key in ["version", "appVersion"] {
        let line = format!("{key}: {VERSION}");
        ensure!(
            description.lines().any(|one| one == line),
            "{CHART}/Chart.yaml must have `{line}`, as Cargo.toml"
        );
    }

    let settle = |path: String, wanted: String| {
        if read(&path).ok().as_ref() != Some(&wanted) {
            ensure!(!args.check, "{path} is out of date: run `cargo xtask manifests`");
            fs::write(root.join(&path), wanted).with_context(|| format!("writing {path}"))?;
            output::print(format!("Wrote {path}"));
        }
        Ok(())
    };
    for (from, to) in COPIES {
        settle(format!("{CHART}/{to}"), read(from)?)?;
    }
    let values = read(&format!("{CHART}/values.yaml"))?;
    settle(format!("{CHART}/README.md"), format!("{README_HEAD}\n```yaml\n{values}```\n"))?;
    for (name, values, key) in MANIFESTS {
        settle(format!("deploy/{name}.yaml"), render(values, key).await?)?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn render(values: &str, key: &str) -> Result<String> {
    let mut helm = Command::new(tools::locate(Tool::Helm)?);
    helm.current_dir(cargo::checkout()).args(["template", "kubemoor", CHART, "--namespace=kube-system"]);
    helm.arg(format!("--kube-version={}", tools::KUBERNETES_VERSION));
    helm.arg(format!("--set={values},existingConfigSecret=kubemoor,image.repository={LOCAL_REPOSITORY}"));
    let rendered = output::of(&mut helm).await?;

    // Empty lines differ between Helm's versions.
    let is_kept = |line: &&str| {
        !line.trim().is_empty() && !line.starts_with("# Source: ") && !line.ends_with("/managed-by: Helm")
    };
    let head = [
        format!("# Rendered from {CHART} by `cargo xtask manifests`. Change the chart, not this file."),
        format!("# It needs the Secret kube-system/kubemoor with the key {key}, and your image in place of"),
        format!("# {LOCAL_REPOSITORY}. See docs/guides/install.md."),
    ];
    Ok(head
        .iter()
        .map(String::as_str)
        .chain(rendered.lines().filter(is_kept))
        .flat_map(|line| [line, "\n"])
        .collect())
}

//! Tells from a Go CSI driver's command line which cloud and which plugins it asks for.

use std::ffi::OsString;
use std::path::Path;

use kubemoor_core::parse_bool;

use super::compat::is_flag;

/// Puts `csi <plugin>` and the cloud in place of what says so in a Go driver's command line. Any other is unchanged.
///
/// An image's entry point is the same for every cloud, so the arguments count for more than the program's name.
pub(super) fn translate(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let name_at = |at: usize| Some(Path::new(arguments.get(at)?).file_name()?.to_str()?.to_owned());
    let (program, first) = (name_at(0).unwrap_or_default(), name_at(1).unwrap_or_default());
    let begins_with_flag = arguments.get(1).is_none_or(is_flag);
    let is_given = |flag| begins_with_flag && arguments.iter().any(|word| switch(word, flag).is_some());

    let (cloud, controller, node) = if first == "cinder-csi-plugin" || program == "cinder-csi-plugin" {
        if first == "cinder-csi-plugin" {
            arguments.remove(1);
        }
        let mut provides = |flag| take_switch(&mut arguments, flag).unwrap_or(true);
        ("openstack", provides("provide-controller-service"), provides("provide-node-service"))
    } else if program.starts_with("hcloud-csi-driver") || is_given("controller") || is_given("node") {
        let mut provides = |flag| {
            take_switch(&mut arguments, flag)
                .unwrap_or(program.strip_prefix("hcloud-csi-driver-") == Some(flag))
        };
        ("hcloud", provides("controller"), provides("node"))
    } else if let Some(plugin @ ("controller" | "node")) = program.strip_prefix("proxmox-csi-") {
        ("proxmox", plugin == "controller", plugin == "node")
    } else if is_given("csi-address") {
        ("proxmox", true, false)
    } else {
        return arguments;
    };
    let plugin = match (controller, node) {
        (true, true) => "all",
        (true, false) => "controller",
        (false, true) => "node",
        // The parser then asks for a plugin.
        (false, false) => return arguments.into_iter().take(1).chain(["csi".into()]).collect(),
    };
    arguments.splice(1..1, ["csi".into(), plugin.into(), format!("--cloud-provider={cloud}").into()]);
    arguments
}

/// What follows the `=`, if the word is this flag with one dash or two.
fn switch<'a>(word: &'a OsString, flag: &str) -> Option<Option<&'a str>> {
    let word = word.to_str()?.strip_prefix('-')?;
    match word.strip_prefix('-').unwrap_or(word).strip_prefix(flag)? {
        "" => Some(None),
        rest => rest.strip_prefix('=').map(Some),
    }
}

/// Removes a boolean flag, and returns its last value. One with a bad value stays, for the parser to refuse.
fn take_switch(arguments: &mut Vec<OsString>, flag: &str) -> Option<bool> {
    let mut last = None;
    arguments.retain(|word| {
        let value = switch(word, flag).and_then(|value| value.map_or(Some(true), parse_bool));
        last = value.or(last);
        value.is_none()
    });
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_go_manifest_selects_its_cloud_and_plugins_under_either_image() {
        for (line, expected) in [
            ("/bin/hcloud-csi-driver -controller", "csi controller --cloud-provider=hcloud"),
            ("/bin/proxmox-csi-node -node", "csi node --cloud-provider=hcloud"),
            ("kubemoor --controller -node=true", "csi all --cloud-provider=hcloud"),
            ("/bin/hcloud-csi-driver-node", "csi node --cloud-provider=hcloud"),
            ("/bin/hcloud-csi-driver", "csi"),
            ("/bin/cinder-csi-plugin --cluster=a", "csi all --cloud-provider=openstack --cluster=a"),
            (
                "/bin/proxmox-csi-node /bin/cinder-csi-plugin --provide-controller-service=false",
                "csi node --cloud-provider=openstack",
            ),
            (
                "kubemoor /bin/cinder-csi-plugin --provide-node-service=false",
                "csi controller --cloud-provider=openstack",
            ),
            ("/bin/proxmox-csi-node --node-id=a", "csi node --cloud-provider=proxmox --node-id=a"),
            ("kubemoor --csi-address=/a", "csi controller --cloud-provider=proxmox --csi-address=/a"),
            (
                "kubemoor --controllers=cloud-node --node-monitor-period=1s",
                "--controllers=cloud-node --node-monitor-period=1s",
            ),
            ("kubemoor csi node --csi-address=/a", "csi node --csi-address=/a"),
        ] {
            let words = translate(line.split(' ').map(Into::into).collect());
            assert_eq!(words[1..].join(" ".as_ref()), expected, "{line}");
        }
    }
}

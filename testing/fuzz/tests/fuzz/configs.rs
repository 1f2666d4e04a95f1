//! Each cloud's configuration, and the file for several.

use std::path::Path;

use kubemoor_hetzner::config as hetzner;
use kubemoor_openstack::config as openstack;
use kubemoor_proxmox::config as proxmox;
use kubemoor_support::config::Sources;
use kubemoor_support::config::clouds::{self, Schema};
use secrecy::ExposeSecret;

use super::*;

pub const YAML_WORDS: &str = "&a *a <<: --- ... | > |+ ! !!str ? ~ [] {} [[ - ``` %YAML \\u0000 \\x";
const FILE: &str = "config";
const LOGIN: &str = "[Global]\nauth-url = http://127.0.0.1:1\nusername = a\npassword = ";

/// What the reader has to say, and whether it yields a configuration.
fn report<T>(environment: Environment, read: impl Fn(&mut Sources) -> Option<T>) -> Outcome {
    let mut sources = Sources::new(environment);
    let config = read(&mut sources);
    let (errors, warnings, _) = sources.into_parts();
    assert!(config.is_some() || !errors.is_empty(), "it is refused with no reason");
    let said: String = errors.iter().chain(&warnings).map(|one| format!("{one}\n")).collect();
    assert_printable(&said);
    if errors.is_empty() { Ok(said) } else { Err(said) }
}

/// Whether the line is part of the text of a YAML key that ends in `>` or `|`.
fn is_in_block_scalar(lines: &[&str], at: usize) -> bool {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut above = lines[..at].iter().rev().filter(|line| !line.trim().is_empty());
    let parent = above.find(|line| indent(line) < indent(lines[at]));
    parent.is_some_and(|line| line.trim_end().trim_end_matches(['-', '+']).ends_with(['>', '|']))
}

/// `secret_line` is how the seeds give their credential. Moved to another key, it is no longer one.
fn check_file(input: &[u8], secret_line: &str, read: impl Fn(&[u8]) -> Outcome) -> Outcome {
    let outcome = read(input);
    let text = String::from_utf8_lossy(input);
    let (Ok(said) | Err(said)) = &outcome;
    let lines: Vec<_> = text.lines().collect();
    let is_credential =
        |at: usize| lines[at].trim_start().starts_with(secret_line) && !is_in_block_scalar(&lines, at);
    if (0..lines.len()).filter(|&at| lines[at].contains(SECRET)).all(is_credential) {
        assert!(!said.contains(SECRET), "{said}");
    }
    if let Some(text) = plain_text(input) {
        assert_eq!(read(&as_utf16(text)), outcome, "as UTF-16 with CRLF, it reads differently");
    }
    outcome
}

fn read_openstack(sources: &mut Sources) -> Option<openstack::OpenStackConfig> {
    openstack::OpenStackConfig::read(sources, Some(Path::new(FILE)))
}

fn read_proxmox(sources: &mut Sources) -> Option<proxmox::ProxmoxConfig> {
    proxmox::ProxmoxConfig::read(sources, Some(Path::new(FILE)))
}

#[test]
fn cloud_conf() {
    let words = "[Global] \\\n \\\" \\n [BlockStorage] token trust-id use-clouds ca-file cert-file project-id ~ !& 0x";
    Target { seeds: &[include_str!("seeds/cloud.conf")], words, quick: 150 }.fuzz(|input| {
        check_file(input, "password =", |file| report(with_files([(FILE, file)]), read_openstack))
    });
}

#[test]
fn clouds_yaml() {
    let seeds = &[
        "clouds:\n  a:\n    profile: p\n    region_name: One\n    interface: internal\n    verify: false\n    \
                   auth:\n      auth_url: http://127.0.0.1:1\n      username: u\n      password: hunter2\n      project_name: p\n",
    ];
    let conf = b"[Global]\nuse-clouds\nclouds-file = clouds.yaml\n";
    Target { seeds, words: &format!("{YAML_WORDS} cacert token application_credential_id"), quick: 150 }
        .fuzz(|input| {
            check_file(input, "password: ", |file| {
                report(with_files([(FILE, &conf[..]), ("clouds.yaml", file)]), read_openstack)
            })
        });
}

#[test]
fn proxmox_config() {
    let words = &format!("{YAML_WORDS} username password token_secret_file ca_file ip_sort_order_inverted");
    Target { seeds: &[include_str!("seeds/proxmox.yaml")], words, quick: 150 }.fuzz(|input| {
        check_file(input, "token_secret: ", |file| report(with_files([(FILE, file)]), read_proxmox))
    });
}

#[test]
fn several_clouds() {
    const KINDS: &[Schema] = &[Schema { names: &["hcloud"], has_file: false, variables: hetzner::variables }];
    let seeds = &["apiVersion: kubemoor.dev/v1alpha1\nkind: Config\ndefaultLoadBalancerCloud: a\nclouds:\n\
                   - name: a\n  provider: hcloud\n  variables:\n    HCLOUD_TOKEN: hunter2\n\
                   - {name: b, provider: hcloud, variables: {HCLOUD_TOKEN: {file: token}}}\n"];
    Target { seeds, words: &format!("{YAML_WORDS} configFile ROBOT_USER"), quick: 150 }.fuzz(|input| {
        check_file(input, "HCLOUD_TOKEN: ", |file| {
            let environment = with_files([(FILE, file), ("token", b"t")]);
            report(environment, |sources| clouds::CloudsConfig::read(sources, Path::new(FILE), KINDS))
        })
    });
}

#[test]
fn hetzner_variables() {
    let seeds = &[
        "HCLOUD_TOKEN=hunter2\nHCLOUD_ENDPOINT=http://127.0.0.1:1/v1\nHCLOUD_NETWORK=1\nROBOT_ENABLED=true\n\
                   ROBOT_USER=u\nROBOT_PASSWORD=hunter2\nROBOT_CACHE_TIMEOUT=5m\nHCLOUD_INSTANCES_ADDRESS_FAMILY=ipv6\n\
                   HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL=15s\nHCLOUD_LOAD_BALANCERS_PRIVATE_SUBNET_IP_RANGE=10.0.0.0/24",
    ];
    Target { seeds, words: &hetzner::variables().join(" "), quick: 200 }.fuzz_text(|text| {
        let variables = pairs(text);
        let is_a_name = variables.iter().any(|(name, _)| name.contains(SECRET));
        let outcome = report(
            Environment::from_iter(variables).confined_to(BTreeMap::new()),
            hetzner::HetznerConfig::read,
        );
        let (Ok(said) | Err(said)) = &outcome;
        assert!(is_a_name || !said.contains(SECRET), "{said}");
        outcome
    });
}

#[test]
fn quoted_passwords() {
    Target { seeds: &["a#b; \"c\" \\d", " 007 "], words: YAML_WORDS, quick: 200 }.fuzz_text(|password| {
        // A file's line ends are made uniform, and a password of spaces is unset.
        if password.contains('\r') || password.trim().is_empty() {
            return Err("no password".to_owned());
        }
        let sources = |file: String| Sources::new(with_files([(FILE, file.as_bytes())]));
        let escaped = password.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let config = read_openstack(&mut sources(format!("{LOGIN}\"{escaped}\"\n")));
        assert_eq!(config.is_none(), password.contains('\0'), "only a file that is not text is refused");
        let config = config.ok_or("not text")?;
        assert_eq!(config.login.secret().expose_secret(), password);

        let quoted = serde_json::to_string(password).unwrap();
        let file = format!(
            "clusters:\n- url: http://127.0.0.1:1\n  region: r\n  username: u\n  password: {quoted}\n"
        );
        let config = read_proxmox(&mut sources(file)).ok_or("YAML cannot hold it")?;
        let proxmox::ProxmoxLogin::Password { password: read, .. } = &config.clusters[0].login else {
            panic!("no password")
        };
        assert_eq!(read.expose_secret(), password.trim_end_matches('\n'));
        Ok(String::new())
    });
}

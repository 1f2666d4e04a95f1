use kubemoor_support::config::Environment;

use super::*;

const CLUSTER: &str = "clusters:
  - url: https://pve.example:8006/api2/json
    region: lab
    token_id: kubernetes@pve!ccm
    token_secret: s3cret-s3cret
";

/// The config, and each error and warning as `line: message. Fix: …`.
fn read(bytes: impl AsRef<[u8]>) -> (Option<ProxmoxConfig>, Vec<String>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut sources = Sources::new(Environment::default());
    let config = ProxmoxConfig::read(&mut sources, Some(file.path()));
    let (errors, warnings, _) = sources.into_parts();
    let prefix = format!("{}:", file.path().display());
    let said: Vec<_> =
        errors.iter().chain(&warnings).map(|said| said.to_string().replace(&prefix, "")).collect();
    assert!(said.iter().all(|line| !line.contains("s3cret")), "{said:?}");
    (config, said)
}

#[test]
fn both_shapes_of_the_network_settings_read_the_same() {
    let coded = "features:\n  network:\n    mode: qemu\n    ipv6_support_disabled: true\n    external_ip_cidrs: '203.0.113.7/24, !203.0.113.0/28'\n";
    let documented = "features:\n  network: auto\n  ipv6_support_disabled: yes\n  external_ip_cidrs: 203.0.113.0/24 !203.0.113.0/28\n";
    for features in [coded, documented] {
        let (config, said) = read(format!("{CLUSTER}{features}"));
        let features = config.unwrap().features;
        assert_eq!(said, [""; 0]);
        assert!(features.agent_addresses && features.ipv6_disabled);
        assert!(
            features.external.includes([203, 0, 113, 99].into())
                && !features.external.includes([203, 0, 113, 1].into())
        );
    }
}

#[test]
fn the_sort_order_is_held_back_until_a_side_is_chosen() {
    let with = |extra: &str| {
        let (config, said) =
            read(format!("{CLUSTER}features:\n  network: qemu\n  ip_sort_order: 192.0.2.0/24\n{extra}"));
        let (order, ip) = (config.unwrap().features.order, [192, 0, 2, 1].into());
        (order.includes(ip), order.excludes(ip), said.len())
    };
    assert_eq!(with(""), (false, false, 1));
    assert_eq!(with("  ip_sort_order_inverted: false\n"), (true, false, 0));
    assert_eq!(with("  ip_sort_order_inverted: true\n"), (false, true, 0));
}

#[test]
fn a_misspelt_key_is_named_with_its_line_beside_the_key_that_it_leaves_missing() {
    let (config, said) = read(CLUSTER.replace("token_secret", "token_secert"));
    assert!(config.is_none());
    assert!(said[0].starts_with("2: this cluster has no token_secret"), "{said:?}");
    assert_eq!(said[1], "5: unknown key \"token_secert\" is ignored. Fix: did you mean \"token_secret\"?");
}

#[test]
fn bad_entries_are_refused_with_their_line() {
    for (from, to, expected) in [
        ("    region: lab\n", "", "2: this cluster has no region"),
        ("region: lab", "region: a/b", "3: the region has a /"),
        ("https://", "https://root:s3cret@", "2: the url cannot be used"),
        ("!ccm", "!ccm=s3cret", "4: the token ID is not of the form"),
        ("token_secret: ", "token_secret: #", "5: this cluster has no token_secret"),
        (
            "token_secret: s3cret-s3cret",
            "token_secret_file: /nonexistent",
            "5: cannot read the file that it names",
        ),
        ("region: lab", "region: lab\n    username: a\n    password: s3cret", "2: this cluster has both"),
        ("region: lab", "region: lab\n    insecure: maybe", "4: insecure is not a boolean"),
        (CLUSTER, "", "1: no cluster is listed"),
    ] {
        let (config, said) = read(CLUSTER.replace(from, to));
        assert!(config.is_none() && said[0].starts_with(expected), "{expected}: {said:?}");
    }
}

#[test]
fn several_urls_keep_their_order_and_a_bare_host_gets_the_api_path() {
    let (config, _) =
        read(format!("{CLUSTER}    urls: [https://b.example:8006/, https://c.example/pve/api2/json]\n"));
    let endpoints: Vec<_> = config.unwrap().clusters[0].endpoints.iter().map(Endpoint::to_string).collect();
    assert_eq!(
        endpoints,
        [
            "https://pve.example:8006/api2/json",
            "https://b.example:8006/api2/json",
            "https://c.example/pve/api2/json"
        ]
    );
}

#[test]
fn a_repeated_region_keeps_its_last_entry_and_says_so() {
    let (config, said) =
        read(format!("{CLUSTER}{}", CLUSTER.replace("clusters:\n", "").replace("pve.example", "b.example")));
    let clusters = config.unwrap().clusters;
    assert!(clusters.len() == 1 && clusters[0].endpoints[0].to_string().contains("b.example"));
    assert!(said[0].starts_with("2: region \"lab\" comes again"), "{said:?}");
}

#[test]
fn a_file_from_powershell_with_other_case_and_stray_spaces_reads_like_a_clean_one() {
    let text =
        format!("\u{feff}{}", CLUSTER.replace("region: lab", "Region:  \"lab \" ").replace('\n', "\r\n"));
    let (config, said) = read(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let cluster = config.unwrap().clusters.remove(0);
    assert!(said.is_empty() && cluster.region == "lab");
    assert!(
        matches!(cluster.login, ProxmoxLogin::Token { secret, .. } if secret.expose_secret() == "s3cret-s3cret")
    );
}

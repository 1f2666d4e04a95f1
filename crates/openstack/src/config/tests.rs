use secrecy::ExposeSecret;

use super::*;

const GLOBAL: &str = "[Global]
auth-url = https://keystone.example/v3
username = demo
password = s3cret
tenant-name = shop
domain-name = Default
";

/// Reads the first of `files` as cloud.conf, with `DIR` standing for their folder.
fn read_files(files: &[(&str, &str)]) -> (Option<OpenStackConfig>, Vec<String>) {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().to_str().unwrap();
    for (name, text) in files {
        std::fs::write(dir.path().join(name), text.replace("DIR", folder)).unwrap();
    }
    let mut sources = Sources::new([("HOME", folder)].into_iter().collect());
    let config = OpenStackConfig::read(&mut sources, Some(&dir.path().join(files[0].0)));
    let (errors, warnings, _) = sources.into_parts();
    let said: Vec<_> = errors
        .iter()
        .chain(&warnings)
        .map(|said| said.to_string().replace(&format!("{folder}/"), ""))
        .collect();
    assert!(said.iter().all(|line| !line.contains("s3c")), "{said:?}");
    (config, said)
}

fn read(text: &str) -> (Option<OpenStackConfig>, Vec<String>) {
    read_files(&[("cloud.conf", text)])
}

fn in_domain(name: &str, domain: &str) -> KeystoneName {
    KeystoneName::Name { name: name.into(), domain: Domain::Name(domain.into()) }
}

#[test]
fn a_file_as_the_chart_and_kops_write_it_raises_nothing() {
    let (config, said) = read(&format!(
        "\u{feff}{GLOBAL}tenant-id=\"\"\nREGION = \"One\"\r\n[Networking]\nipv6-support-disabled\npublic-network-name=a\n\
         public-network-name\npublic-network-name=b\npublic-network-name=c\n[LoadBalancer]\nenabled = \"true\"\n\
         use-octavia=true\n[LoadBalancerClass \"x\"]\nsubnet-id=1\n[BlockStorage]\nbs-version=v3\n[Route]\n"
    ));
    let config = config.unwrap();
    assert_eq!(said, [""; 0]);
    assert_eq!(config.login.scope, Some(TokenScope::Project(in_domain("shop", "Default"))));
    assert_eq!(
        (config.regions, config.networking.public_networks),
        (vec!["One".into()], vec!["b".into(), "c".into()])
    );
    assert!(config.networking.ipv6_disabled);
}

#[test]
fn slips_are_named_with_file_and_line() {
    for (from, to, is_usable, expected) in [
        ("s3cret", "s3c#ret", true, "cloud.conf:4: password is cut short where a # or ; begins a comment"),
        ("s3cret", "'s3cret'", true, "cloud.conf:4: the single quotes around password"),
        ("s3cret", "s3c\ns3cret", true, "cloud.conf:5: a word with no value is ignored"),
        ("s3cret", "s3c\\ret", false, "cloud.conf:4: a backslash stands outside quotes"),
        (
            "tenant-name",
            "project-name",
            true,
            "cloud.conf:5: unknown key \"project-name\" is ignored. Fix: did you mean \"tenant-name\"?",
        ),
        (
            "password",
            "pasword",
            false,
            "cloud.conf:4: unknown key \"pasword\" is ignored. Fix: did you mean \"password\"?",
        ),
        ("password", "pasword", false, "cloud.conf:1: there is no password or application credential"),
        ("auth-url", ";", false, "cloud.conf:1: there is no auth-url"),
        (
            "Default\n",
            "Default\n[Router]\nrouter-id=1\n",
            true,
            "cloud.conf:7: unknown section \"router\" is ignored. Fix: did you mean \"route\"?",
        ),
        (
            "Default\n",
            "Default\nrouter-id=1\n",
            true,
            "cloud.conf:7: unknown key \"router-id\" is ignored. Fix: move it to section [route]",
        ),
        ("Default\n", "Default\ntls-insecure=True\n", true, "cloud.conf:7: certificates are still checked"),
        (
            "Default\n",
            "Default\n[Metadata]\nrequest-timeout=5\n",
            false,
            "cloud.conf:8: request-timeout cannot be used",
        ),
    ] {
        let (config, said) = read(&GLOBAL.replace(from, to));
        assert!(said.iter().any(|line| line.starts_with(expected)), "{expected}: {said:?}");
        assert_eq!(config.is_some(), is_usable, "{expected}");
    }
}

#[test]
fn a_token_wins_over_a_password_and_a_password_over_an_application_credential() {
    let credential = "application-credential-id=1\napplication-credential-secret=x\n";
    let login = |text: &str| read(text).0.unwrap().login;
    assert!(matches!(login(&format!("{GLOBAL}{credential}token=t\n")).method, AuthMethod::Token(_)));
    assert!(matches!(login(&format!("{GLOBAL}{credential}")).method, AuthMethod::Password { .. }));
    let KeystoneLogin { method, scope } = login(&format!("{GLOBAL}{credential}password=\n"));
    assert!(matches!(method, AuthMethod::ApplicationCredential { .. }) && scope.is_none());
}

#[test]
fn cloud_conf_wins_over_secure_yaml_over_clouds_yaml_over_the_profile() {
    let (config, said) = read_files(&[
        ("cloud.conf", "[Global]\nuse-clouds=true\nclouds-file=DIR/my.yaml\ncloud=b\nusername=conf\n"),
        (
            "my.yaml",
            "clouds:\n  a: {}\n  b:\n    profile: p\n    region_name: Two\n    auth: {username: yaml, password: old, user_domain_name: D, project_name: shop}\n",
        ),
        ("secure.yaml", "clouds:\n  b:\n    auth:\n      password: 007\n"),
        (
            "clouds-public.yaml",
            "public-clouds:\n  p:\n    region_name: One\n    interface: internal\n    auth: {auth_url: 'https://keystone.example'}\n",
        ),
    ]);
    assert_eq!(said, [""; 0]);
    let config = config.unwrap();
    assert_eq!((config.regions, config.interface), (vec!["Two".to_owned()], "internal"));
    assert_eq!(config.login.scope, Some(TokenScope::Project(in_domain("shop", "D"))));
    let AuthMethod::Password { user, password } = config.login.method else { panic!("not a password login") };
    assert_eq!((user, password.expose_secret()), (in_domain("conf", "D"), "007"));
}

#[test]
fn an_unchosen_cloud_is_an_error_that_lists_the_choices() {
    let conf = "[Global]\nuse-clouds\nclouds-file=DIR/clouds.yaml\n";
    let (config, said) =
        read_files(&[("cloud.conf", conf), ("clouds.yaml", "\nclouds:\n  a: {}\n  b: {}\n")]);
    assert!(
        config.is_none()
            && said[0].starts_with("clouds.yaml:2: no cloud is chosen")
            && said[0].ends_with("[\"a\", \"b\"]"),
        "{said:?}"
    );
}

#[test]
fn a_mistake_in_clouds_yaml_is_told_with_its_own_line_and_key() {
    let conf = "[Global]\nuse-clouds\nclouds-file=DIR/clouds.yaml\n";
    let yaml = "clouds:\n  a:\n    interface: outer\n    auth: {application_credential_id: x}\n";
    let (_, said) = read_files(&[("cloud.conf", conf), ("clouds.yaml", yaml)]);
    let expected = [
        "clouds.yaml:2: there is no auth_url. Fix: set it under `auth:` to Keystone's URL",
        "clouds.yaml:2: there is no application_credential_secret. Fix: set it under `auth:`",
        "clouds.yaml:3: interface cannot be used: expected public, internal or admin. Fix: correct the value",
    ];
    assert_eq!(said, expected);
}

#[test]
fn regions_adds_to_region_while_a_repeated_region_replaces_it() {
    let (config, _) = read(&format!("{GLOBAL}region=A\nregion=B\nregions=C, B\nregions=D\n"));
    assert_eq!(config.unwrap().regions, ["B", "C", "D"]);
}

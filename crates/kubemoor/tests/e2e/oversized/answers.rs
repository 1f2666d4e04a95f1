//! Answers that no simulator would give, from a server that is only a function of the path.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use super::*;

const EMPTY: &str = r#"{"data": []}"#;
const VM: &str = r#"{"type": "qemu", "vmid": 10@@, "node": "h", "status": "running"},"#;

enum Body {
    Text(String),
    /// With one more header line.
    Headed(&'static str, &'static [u8]),
    Endless,
}

impl<T: Into<String>> From<T> for Body {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

/// Serves until the test's process ends, and returns the URL. `answer` gets that and the request line.
fn serve(answer: impl Fn(&str, &str) -> Body + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let own = url.clone();
    let answer = Arc::new(move |request: &str| answer(&own, request));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = Arc::clone(&answer);
            thread::spawn(move || respond(&stream, &*answer));
        }
    });
    url
}

/// Fails when the client hangs up.
fn respond(mut stream: &TcpStream, answer: &dyn Fn(&str) -> Body) -> io::Result<()> {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    reader.read_line(&mut request)?;
    let headers: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = headers.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    io::copy(&mut reader.take(length.unwrap_or(0)), &mut io::sink())?;
    let head = "HTTP/1.1 200 OK\r\nconnection: close\r\nx-subject-token: t\r\n";
    match answer(&request) {
        Body::Text(text) => {
            stream.write_all(format!("{head}content-length: {}\r\n\r\n{text}", text.len()).as_bytes())
        }
        Body::Headed(header, bytes) => {
            stream.write_all(&[format!("{head}{header}\r\n\r\n").as_bytes(), bytes].concat())
        }
        Body::Endless => {
            write!(stream, "{head}transfer-encoding: chunked\r\n\r\n")?;
            let chunk = format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB));
            // Twice the cap is as good as endless.
            (0..1024).try_for_each(|_| stream.write_all(chunk.as_bytes()))
        }
    }
}

/// The number after `key` in a request line.
fn position(request: &str, key: &str) -> u64 {
    request.split(['?', '&', ' ']).find_map(|part| part.strip_prefix(key)?.parse().ok()).unwrap_or(0)
}

async fn proxmox_says(words: &str, answer: impl Fn(&str) -> Body + Send + Sync + 'static) {
    let url = serve(move |_, request| if request.contains("/ha/") { EMPTY.into() } else { answer(request) });
    let config = format!("clusters: [{{region: r, url: '{url}', {TOKEN}}}]\nfeatures: {{network: qemu}}");
    assert_says(PROXMOX, &config, words).await;
}

async fn hetzner_says(words: &str, answer: impl Fn(u64) -> Body + Send + Sync + 'static) {
    let url = serve(move |_, request| answer(position(request, "page=")));
    let cloud =
        format!("{{name: a, provider: hcloud, variables: {{HCLOUD_TOKEN: t, HCLOUD_ENDPOINT: '{url}'}}}}");
    assert_says(SEVERAL, &several(&cloud), words).await;
}

/// `service` is one more entry of the catalog.
async fn nova_says(words: &str, service: String, answer: impl Fn(u64) -> Body + Send + Sync + 'static) {
    let url = serve(move |url, request| match () {
        () if request.starts_with("POST") => {
            let compute = format!(r#"{{"type": "compute", "endpoints": [{{"publicURL": "{url}"}}]}}"#);
            format!(r#"{{"token": {{"catalog": [{compute}, {service}]}}}}"#).into()
        }
        () if request.contains("/servers") => answer(position(request, "marker=")),
        () => "{}".into(),
    });
    assert_says(OPENSTACK, &cloud_conf(&url), words).await;
}

#[tokio::test]
async fn a_body_that_is_endless_huge_or_compressed_is_refused() {
    proxmox_says("more than 32 MiB", |_| Body::Endless).await;
    nova_says("more than 32 MiB", "{}".into(), |_| Body::Endless).await;
    hetzner_says("more than 32 MiB", |_| Body::Endless).await;
    hetzner_says("more than 32 MiB", |_| Body::Headed("content-length: 1152921504606846976", b"{}")).await;
    // `{}` in gzip. None is asked for, so none is unpacked.
    let packed = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0";
    hetzner_says("it is not JSON", |_| Body::Headed("content-encoding: gzip", packed)).await;
}

#[tokio::test]
async fn an_answer_cannot_grow_without_bound_as_it_is_decoded() {
    let named =
        |name: String| format!(r#"{{"data": [{{"type": "qemu", "id": "odd", "name": {name}}}]}}"#).into();
    proxmox_says("more than 400000 objects and arrays", move |_| {
        named(format!("[{}0]", r#"{"a":0},"#.repeat(MIB)))
    })
    .await;
    proxmox_says("more than 2000000 values", |_| {
        format!(r#"{{"data": [{}0]}}"#, "0,".repeat(2 * MIB)).into()
    })
    .await;
    proxmox_says("deeper than 128 levels", move |_| named("[".repeat(100_000) + &"]".repeat(100_000))).await;
    let unreadable = format!(r#"{{"data": [{}0]}}"#, numbered(r#"{"id": @@},"#, 5000));
    proxmox_says("more than 100 entries cannot be read", move |_| unreadable.clone().into()).await;

    let service = format!(
        r#"{{"type": "{}", "endpoints": [{}0]}}"#,
        "x".repeat(MIB),
        r#"{"publicURL": ""},"#.repeat(1000)
    );
    nova_says("its list of servers is missing", service, |_| "{}".into()).await;
}

#[tokio::test]
async fn guests_cannot_fill_the_memory() {
    let of_vms = |count, about_one: fn(&str) -> Body| {
        move |request: &str| {
            if request.contains("/resources") {
                format!(r#"{{"data": [{} {{"type": "sdn"}}]}}"#, numbered(VM, count)).into()
            } else {
                about_one(request)
            }
        }
    };
    proxmox_says("more than 32 MiB", of_vms(24, |_| Body::Endless)).await;
    let addresses = |request: &str| {
        if request.contains("/agent/") {
            let all = r#"{"ip-address": "192.0.2.1"},"#.repeat(10_001);
            format!(r#"{{"data": {{"result": [{{"ip-addresses": [{all} {{}}]}}]}}}}"#).into()
        } else {
            r#"{"data": {}}"#.into()
        }
    };
    proxmox_says("more than 10000 addresses", of_vms(1, addresses)).await;
}

#[tokio::test]
async fn pages_that_do_not_end_are_given_up() {
    let hetzner = |next: u64, padding: &str| {
        let meta = format!(r#"{{"pagination": {{"next_page": {next}, "total_entries": {}}}}}"#, u64::MAX);
        format!(r#"{{"servers": [], "padding": [{padding}0], "meta": {meta}}}"#).into()
    };
    let nova = |next: u64, padding: &str| {
        let links = format!(r#"[{{"rel": "next", "href": "?marker={next}"}}]"#);
        format!(r#"{{"servers": [{{"id": "a"}}], "padding": [{padding}0], "servers_links": {links}}}"#).into()
    };
    let too_large = "its pages have more than 800000 objects and arrays";
    hetzner_says("they go back", move |page| hetzner(3 - page, "")).await;
    hetzner_says("on past 2000", move |_| hetzner(u32::MAX.into(), "")).await;
    hetzner_says(too_large, move |page| hetzner(page + 1, &"[],".repeat(100_000))).await;
    nova_says("does not advance", "{}".into(), move |_| nova(1, "")).await;
    nova_says("more than 1000 pages", "{}".into(), move |marker| nova(1 + marker % 2, "")).await;
    nova_says(too_large, "{}".into(), move |marker| nova(marker + 1, &"[],".repeat(100_000))).await;
}

//! A proxy on loopback that passes requests on to a real server, and spoils the answers that a test names.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::ensure;
use futures::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use kubemoor_testbed::eventually;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{PATIENCE, TestCluster};

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// It serves HTTPS with a certificate such as a plain `openssl req -x509` makes: self-signed, and marked as a CA.
pub struct Proxy {
    pub url: String,
    pub certificate: String,
    state: Arc<State>,
}

#[derive(Clone)]
pub enum Spoil {
    /// A `Status` with this code, and perhaps a `Retry-After`.
    Status(u16, Option<u32>),
    /// 200 with this body.
    Answer(Value),
    Hang,
}

#[derive(Clone, Copy)]
enum Fate {
    Ended,
    Silent,
}

struct State {
    upstream: String,
    client: reqwest::Client,
    /// The words that a request must have, and what happens to the next one that has them.
    spoils: Mutex<Vec<(Vec<String>, Spoil)>>,
    replacements: Mutex<Vec<(String, String)>>,
    seen: Mutex<Vec<(Instant, String)>>,
    /// What becomes of the answers that are under way.
    fate: watch::Sender<Fate>,
}

fn has_all(line: &str, words: &[impl AsRef<str>]) -> bool {
    words.iter().all(|word| line.contains(word.as_ref()))
}

impl Proxy {
    pub async fn to(upstream: &str) -> Self {
        Self::with_certificate(upstream, |_| {}).await
    }

    pub async fn with_certificate(upstream: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let (mut params, key) =
            (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        adjust(&mut params);
        let certificate = params.self_signed(&key).unwrap();
        let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            );
        let client =
            reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        let fate = watch::Sender::new(Fate::Ended);
        let state = Arc::new(State {
            upstream: upstream.to_owned(),
            client,
            spoils: Default::default(),
            replacements: Default::default(),
            seen: Default::default(),
            fate,
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        tokio::spawn(serve(listener, Arc::new(tls.unwrap()).into(), Arc::clone(&state)));
        Self { url, certificate: certificate.pem(), state }
    }

    /// The bed's user's kubeconfig, but through this proxy.
    pub fn kubeconfig(&self, k8s: &TestCluster) -> Value {
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(k8s.user.kubeconfig()).unwrap()).unwrap();
        let port = self.url.rsplit(':').next().unwrap();
        let certificate = k8s.write(&format!("proxy-{port}.crt"), &self.certificate);
        config["clusters"][0]["cluster"] = json!({"server": self.url, "certificate-authority": certificate});
        config
    }

    /// Puts a proxy between the API server and whatever is started as the bed's user from now on.
    pub async fn before(k8s: &TestCluster) -> Self {
        let proxy = Self::to(&k8s.control_plane.url()).await;
        std::fs::write(k8s.user.kubeconfig(), proxy.kubeconfig(k8s).to_string()).unwrap();
        proxy
    }

    /// Spoils the next request whose method, URL and body have all of `words`.
    pub fn spoil(&self, words: &[&str], spoil: Spoil) {
        self.state.spoils.lock().unwrap().push((words.iter().map(|&word| word.to_owned()).collect(), spoil));
    }

    pub async fn until_all_is_spoiled(&self) {
        let check = async || {
            ensure!(self.state.spoils.lock().unwrap().is_empty(), "a request is yet to come");
            Ok(())
        };
        eventually("the spoiled requests", PATIENCE, check).await;
    }

    /// Edits every later answer. Requests from now on are answered in JSON.
    pub fn replace(&self, from: &str, to: &str) {
        self.state.replacements.lock().unwrap().push((from.to_owned(), to.to_owned()));
    }

    pub fn end_watches(&self) {
        self.state.fate.send_replace(Fate::Ended);
    }

    /// The open watches stay open, and never send another byte.
    pub fn silence_watches(&self) {
        self.state.fate.send_replace(Fate::Silent);
    }

    /// When each request with all of `words` came.
    pub fn seen(&self, words: &[&str]) -> Vec<Instant> {
        let seen = self.state.seen.lock().unwrap();
        seen.iter().filter(|(_, line)| has_all(line, words)).map(|(at, _)| *at).collect()
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (handshake, state) = (tls.accept(stream), Arc::clone(&state));
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| answer(Arc::clone(&state), request));
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
        });
    }
}

async fn answer(state: Arc<State>, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let line = format!("{} {} {}", head.method, head.uri, String::from_utf8_lossy(&body));
    state.seen.lock().unwrap().push((Instant::now(), line.clone()));
    let spoil = state.spoils.lock().unwrap().extract_if(.., |(words, _)| has_all(&line, words)).next();
    let whole = |body: Value| Full::new(format!("{body}\n").into()).boxed_unsync();
    match spoil.map(|(_, spoil)| spoil) {
        Some(Spoil::Hang) => return std::future::pending().await,
        Some(Spoil::Answer(body)) => return Ok(Response::new(whole(body))),
        Some(Spoil::Status(code, wait)) => {
            let response = wait
                .into_iter()
                .fold(Response::builder(), |response, wait| response.header("retry-after", wait));
            return Ok(response
                .status(code)
                .body(whole(json!({"kind": "Status", "code": code, "message": "spoiled"})))?);
        }
        None => {}
    }

    head.headers.remove("host");
    if !state.replacements.lock().unwrap().is_empty() {
        head.headers.remove("accept");
    }
    let fate = state.fate.subscribe();
    let url = format!("{}{}", state.upstream, head.uri);
    let upstream = state.client.request(head.method, url).headers(head.headers).body(body).send().await?;
    let mut response = Response::builder().status(upstream.status());
    if let Some(kind) = upstream.headers().get("content-type") {
        response = response.header("content-type", kind);
    }
    if !line.contains("watch=true") {
        return Ok(response.body(Full::new(state.edited(upstream.bytes().await?)).boxed_unsync())?);
    }
    // The API server flushes each event, so a small one comes in one piece.
    let events = stream::unfold((state, upstream, fate), async |(state, mut upstream, mut fate)| {
        let chunk = tokio::select! {
            biased;
            _ = fate.changed() => None,
            chunk = upstream.chunk() => Some(chunk.ok()??),
        };
        let is_silent = matches!(*fate.borrow(), Fate::Silent);
        if chunk.is_none() && is_silent {
            std::future::pending::<()>().await;
        }
        Some((Ok(Frame::data(state.edited(chunk?))), (state, upstream, fate)))
    });
    Ok(response.body(StreamBody::new(events).boxed_unsync())?)
}

impl State {
    fn edited(&self, bytes: Bytes) -> Bytes {
        self.replacements.lock().unwrap().iter().fold(bytes, |bytes, (from, to)| {
            match str::from_utf8(&bytes) {
                Ok(text) => text.replace(from, to).into(),
                Err(_) => bytes,
            }
        })
    }
}

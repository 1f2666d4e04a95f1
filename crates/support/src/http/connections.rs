//! Keeps the calls that get long answers on a few connections of their own.
//!
//! A long answer grows a connection's read buffer to 400 KiB, and the buffer does not shrink while the connection is
//! idle. A busy account has a hundred connections, and all of them would otherwise grow to that size.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use reqwest::{Client, ClientBuilder};

use super::transport_error::root_cause;

const LONG_ANSWER_BYTES: usize = 32 << 10;
const IDLE_FOR_LONG_ANSWERS: usize = 3;

pub(super) struct Connections {
    pools: Mutex<Pools>,
    builder: Box<dyn Fn() -> Result<ClientBuilder, rustls::Error> + Send + Sync>,
}

struct Pools {
    ordinary: Client,
    /// Made when it is first needed, as it has its own copy of the trusted roots.
    for_long_answers: Option<Client>,
    long_operations: BTreeSet<&'static str>,
}

impl Connections {
    pub fn new(
        builder: impl Fn() -> Result<ClientBuilder, rustls::Error> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let ordinary =
            builder().map_err(|error| error.to_string())?.build().map_err(|error| root_cause(&error))?;
        let pools = Pools { ordinary, for_long_answers: None, long_operations: BTreeSet::new() };
        Ok(Self { pools: Mutex::new(pools), builder: Box::new(builder) })
    }

    pub fn ordinary(&self) -> Client {
        self.pools().ordinary.clone()
    }

    pub fn client_for(&self, operation: &str) -> Client {
        let pools = self.pools();
        let apart = pools.for_long_answers.as_ref().filter(|_| pools.long_operations.contains(operation));
        apart.unwrap_or(&pools.ordinary).clone()
    }

    /// Records that an operation has long answers. The first one grew the buffer of an ordinary connection, so the
    /// ordinary pool is replaced.
    pub fn note_answer(&self, operation: &'static str, bytes: usize) {
        let mut pools = self.pools();
        if bytes <= LONG_ANSWER_BYTES || !pools.long_operations.insert(operation) {
            return;
        }
        if let Ok(Ok(ordinary)) = (self.builder)().map(ClientBuilder::build) {
            pools.ordinary = ordinary;
        }
        if pools.for_long_answers.is_none() {
            let builder =
                (self.builder)().map(|builder| builder.pool_max_idle_per_host(IDLE_FOR_LONG_ANSWERS));
            pools.for_long_answers = builder.ok().and_then(|builder| builder.build().ok());
        }
    }

    fn pools(&self) -> MutexGuard<'_, Pools> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use crate::http::{Http, HttpOptions, Method, Tls};
    use kubemoor_core::cloud::{Observer, Unobserved};

    /// Answers with as many bytes as the path says, and the number of the connection.
    async fn serve(listener: TcpListener) {
        for number in 0.. {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            tokio::spawn(async move {
                while let Ok(Some(first)) = lines.next_line().await {
                    while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                    let bytes: usize = first.split(['/', ' ']).nth(2).unwrap().parse().unwrap();
                    let head =
                        format!("HTTP/1.1 200 OK\r\nconnection-number: {number}\r\ncontent-length: {bytes}");
                    let answer = format!("{head}\r\n\r\n{}", " ".repeat(bytes));
                    lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
                }
            });
        }
    }

    #[tokio::test]
    async fn a_connection_that_has_had_a_long_answer_serves_no_ordinary_call() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener));
        let (timeout, tls) = (Duration::from_secs(60), Tls::for_scheme(false));
        let options = HttpOptions { account: String::new(), timeout, tls, secrets: Vec::new() };
        let http = Http::new(options, &(Arc::new(Unobserved) as Arc<dyn Observer>)).unwrap();
        let connection = async |operation, bytes: usize| {
            let request = http.request(Method::GET, format!("http://{address}/{bytes}").parse().unwrap());
            http.send(operation, request).await.unwrap().header("connection-number").unwrap().to_owned()
        };
        let (mut long, mut short) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..10 {
            long.insert(connection("list", LONG_ANSWER_BYTES + 1).await);
            short.insert(connection("get", LONG_ANSWER_BYTES).await);
        }
        assert!(long.is_disjoint(&short) && long.len() + short.len() < 10, "{long:?} {short:?}");
    }
}

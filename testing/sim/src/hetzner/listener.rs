//! A load balancer's listener, which the API calls a service.

/// A listener. Its port is its key in [`LoadBalancer::listeners`](super::LoadBalancer::listeners).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// `tcp`, `http` or `https`.
    pub protocol: String,
    /// The port on the targets.
    pub destination_port: u16,
    /// Whether it speaks the PROXY protocol to the targets.
    pub proxyprotocol: bool,
    /// Shown unless the protocol is `tcp`.
    pub http: HttpOptions,
    /// How it checks the targets.
    pub health_check: HealthCheck,
}

/// The options of an `http` or `https` listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpOptions {
    /// The IDs of its certificates.
    pub certificates: Vec<u64>,
    /// Whether port 80 redirects to it.
    pub redirect_http: bool,
    /// Whether a cookie ties a client to a target.
    pub sticky_sessions: bool,
    /// That cookie's name; `HCLBSTICKY`.
    pub cookie_name: String,
    /// That cookie's lifetime in seconds; 300.
    pub cookie_lifetime: u32,
    /// Seconds until an idle connection is closed; 50.
    pub timeout_idle: u32,
}

/// A listener's health check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    /// `tcp` or `http`.
    pub protocol: String,
    /// The port on the targets.
    pub port: u16,
    /// Seconds between checks; 15.
    pub interval: u32,
    /// Seconds until a check fails; 10.
    pub timeout: u32,
    /// How many checks change a target's health; 3.
    pub retries: u32,
    /// Shown unless the protocol is `tcp`.
    pub http: HttpCheck,
}

/// The options of an `http` health check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpCheck {
    /// The `Host` header.
    pub domain: Option<String>,
    /// The path; `/`.
    pub path: String,
    /// Text that the answer must contain.
    pub response: String,
    /// The statuses that pass; `2??` and `3??`.
    pub status_codes: Vec<String>,
    /// Whether the check uses HTTPS.
    pub tls: bool,
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self {
            certificates: Vec::new(),
            redirect_http: false,
            sticky_sessions: false,
            cookie_name: "HCLBSTICKY".into(),
            cookie_lifetime: 300,
            timeout_idle: 50,
        }
    }
}

impl Default for HttpCheck {
    fn default() -> Self {
        let status_codes = vec!["2??".into(), "3??".into()];
        Self { domain: None, path: "/".into(), response: String::new(), status_codes, tls: false }
    }
}

impl Listener {
    /// A `tcp` listener with a TCP check of its destination, as the Go controller makes by default.
    pub fn tcp(destination_port: u16) -> Self {
        Self {
            protocol: "tcp".into(),
            destination_port,
            proxyprotocol: false,
            http: HttpOptions::default(),
            health_check: HealthCheck {
                protocol: "tcp".into(),
                port: destination_port,
                interval: 15,
                timeout: 10,
                retries: 3,
                http: HttpCheck::default(),
            },
        }
    }

    /// An `http` listener with a TCP check of its destination.
    pub fn http(destination_port: u16) -> Self {
        Self { protocol: "http".into(), ..Self::tcp(destination_port) }
    }

    /// An `https` listener with a TCP check of its destination.
    pub fn https(destination_port: u16, certificates: &[u64]) -> Self {
        let http = HttpOptions { certificates: certificates.into(), ..HttpOptions::default() };
        Self { protocol: "https".into(), http, ..Self::tcp(destination_port) }
    }

    /// Turns the PROXY protocol on.
    pub fn proxyprotocol(self) -> Self {
        Self { proxyprotocol: true, ..self }
    }

    /// Checks health with a `GET` of `path` on `port`.
    pub fn http_check(mut self, port: u16, path: &str) -> Self {
        self.health_check.protocol = "http".into();
        self.health_check.port = port;
        self.health_check.http.path = path.into();
        self
    }
}

//! Errors, whose text Proxmox puts in the status line.

use serde_json::{Value, json};

use crate::http::{Reply, status_text};
use crate::json::Object;
use crate::proxmox::{Cluster, Version};

pub(super) const CONTENT_TYPE: &str = "application/json;charset=UTF-8";

pub(super) struct Error {
    status: u16,
    message: String,
    body: Body,
}

/// The body depends on how far into the server the request got.
enum Body {
    /// Refused at authentication, or lost in the relay to another host.
    Empty,
    /// Refused by the web server.
    Plain,
    /// Raised by a handler, perhaps about parameters.
    Json(Vec<(String, String)>),
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::died(&message)
    }
}

impl Error {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), body: Body::Json(Vec::new()) }
    }

    pub fn plain(status: u16, message: String) -> Self {
        Self { status, message, body: Body::Plain }
    }

    pub fn bodiless(status: u16, message: &str) -> Self {
        Self { status, message: message.into(), body: Body::Empty }
    }

    /// A handler's `die`, whose text ends in a line break.
    pub fn died(message: &str) -> Self {
        Self::new(500, format!("{message}\n"))
    }

    pub fn parameter(name: &str, problem: impl Into<String>) -> Self {
        Self::parameters(vec![(name.into(), problem.into())])
    }

    pub fn parameters(problems: Vec<(String, String)>) -> Self {
        Self { status: 400, message: "Parameter verification failed.\n".into(), body: Body::Json(problems) }
    }

    /// The error as a task reports it, on one line.
    pub fn into_exit_status(self) -> String {
        let mut text =
            if self.status == 500 { self.message } else { format!("{} {}", self.status, self.message) };
        if let Body::Json(problems) = self.body {
            text.extend(problems.iter().map(|(name, problem)| format!("{name}: {}\n", problem.trim_end())));
        }
        text.trim_end().replace('\n', " ")
    }

    pub fn forbidden(path: &str, privileges: &str) -> Self {
        Self::new(403, format!("Permission check failed ({path}, {privileges})\n"))
    }

    pub fn authentication_failed() -> Self {
        Self::bodiless(401, "Authentication failed!")
    }

    pub fn host_unreachable() -> Self {
        Self::bodiless(595, "No route to host")
    }

    pub fn no_cluster_file_system() -> Self {
        let cause = "Unable to load access control list: Connection refused";
        Self::bodiless(500, &format!("RPCEnvironment init request failed: {cause}"))
    }

    pub fn typical(status: u16) -> Self {
        match status {
            400 => Self::new(400, "Parameter verification failed.\n"),
            401 => Self::authentication_failed(),
            403 => Self::new(403, "Permission check failed\n"),
            500 => Self::died("got timeout"),
            595 => Self::host_unreachable(),
            596..=599 => Self::bodiless(status, "Connection timed out"),
            _ => Self::new(status, status_text(status)),
        }
    }

    pub fn into_reply(self, cluster: &Cluster) -> Reply {
        let reason = self.message.lines().next().map(str::to_owned);
        let mut reply = match self.body {
            Body::Empty => Reply::empty(self.status),
            Body::Plain => Reply::text(self.status, self.message),
            Body::Json(problems) => {
                let mut body = json!({"data": null});
                body.set_some("errors", (!problems.is_empty()).then(|| Value::from_iter(problems)));
                body.set_some("message", (cluster.version > Version::Pve8Early).then_some(self.message));
                Reply::json(self.status, body).header("content-type", CONTENT_TYPE)
            }
        };
        reply.reason = reason;
        if self.status == 401 {
            reply.delay = cluster.unauthorized_delay;
        }
        reply.header("connection", "close")
    }
}

//! Errors, whose text Proxmox puts in the status line.

use serde_json::json;

use crate::http::{Reply, status_text};
use crate::json::{Object, wrap};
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
    /// Raised by a handler, perhaps about one parameter.
    Json(Option<(String, String)>),
}

impl Error {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), body: Body::Json(None) }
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
        let body = Body::Json(Some((name.into(), problem.into())));
        Self { status: 400, message: "Parameter verification failed.\n".into(), body }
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
            Body::Json(parameter) => {
                let mut body = json!({"data": null});
                body.set_some("errors", parameter.map(|(name, problem)| wrap(&name, problem)));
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

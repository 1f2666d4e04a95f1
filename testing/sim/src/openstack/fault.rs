//! Nova's and Cinder's errors, whose one key depends on the status.

use serde_json::json;

use crate::http::{Reply, status_text};
use crate::json::wrap;

pub(super) struct Fault {
    pub status: u16,
    message: String,
}

impl Fault {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn typical(status: u16) -> Self {
        let message = match status {
            403 => "Policy doesn't allow this request to be performed.",
            404 => "The resource could not be found.",
            500 => "Unexpected API Error.\n<class 'nova.exception.NovaException'>",
            _ => status_text(status),
        };
        Self::new(status, message)
    }

    pub fn into_reply(self) -> Reply {
        let key = match self.status {
            400 => "badRequest",
            403 => "forbidden",
            404 => "itemNotFound",
            405 => "badMethod",
            409 => "conflictingRequest",
            413 | 429 => "overLimit",
            415 => "badMediaType",
            501 => "notImplemented",
            503 => "serviceUnavailable",
            _ => "computeFault",
        };
        let mut fault = json!({"code": self.status, "message": self.message});
        if self.status == 413 {
            fault["retryAfter"] = json!("0");
        }
        Reply::json(self.status, wrap(key, fault)).header("content-type", "application/json; charset=UTF-8")
    }
}

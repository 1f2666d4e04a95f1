//! The Cloud API's errors.

use serde_json::{Value, json};

use crate::http::Reply;

pub(super) struct Error {
    status: u16,
    code: &'static str,
    message: String,
    details: Value,
}

impl Error {
    pub fn not_found(message: &str) -> Self {
        Self { message: message.into(), ..Self::typical(404) }
    }

    pub fn invalid_input(field: &str, problem: &str) -> Self {
        Self {
            message: format!("invalid input in field '{field}'"),
            details: json!({"fields": [{"name": field, "messages": [problem]}]}),
            ..Self::typical(422)
        }
    }

    pub fn typical(status: u16) -> Self {
        let (code, message) = match status {
            400 => ("json_error", "invalid JSON"),
            401 => ("unauthorized", "unable to authenticate"),
            403 => ("forbidden", "insufficient permissions"),
            404 => ("not_found", "not found"),
            405 => ("method_not_allowed", "method not allowed"),
            409 => ("conflict", "the resource changed during the request"),
            410 => ("deprecated_api_endpoint", "this endpoint was removed"),
            412 => ("resource_unavailable", "the resource is unavailable"),
            422 => ("invalid_input", "invalid input"),
            423 => ("locked", "another action is running"),
            429 => ("rate_limit_exceeded", "limit of requests per hour reached"),
            502 => ("bad_gateway", "bad gateway"),
            503 => ("unavailable", "service unavailable"),
            504 => ("timeout", "the request timed out"),
            _ => ("server_error", "internal server error"),
        };
        Self { status, code, message: message.into(), details: Value::Null }
    }

    pub fn into_reply(self) -> Reply {
        let error = json!({"code": self.code, "message": self.message, "details": self.details});
        Reply::json(self.status, json!({"error": error}))
    }
}

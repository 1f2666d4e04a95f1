//! The Cloud API's errors.

use serde_json::{Value, json};

use crate::http::Reply;

pub(super) struct Error {
    status: u16,
    code: &'static str,
    message: String,
    details: Value,
    is_plain_text: bool,
}

impl Error {
    pub fn new(status: u16, code: &'static str, message: &str) -> Self {
        Self { status, code, message: message.into(), details: Value::Null, is_plain_text: false }
    }

    /// A well-formed request that the state of things rules out.
    pub fn refused(code: &'static str, message: &str) -> Self {
        Self::new(422, code, message)
    }

    pub fn name_taken() -> Self {
        let details = json!({"fields": [{"name": "name"}]});
        Self { details, ..Self::new(409, "uniqueness_error", "name is already used") }
    }

    pub fn limit_exceeded(limit: &str) -> Self {
        let message = format!("{} limit exceeded", limit.replace('_', " "));
        Self {
            details: json!({"limits": [{"name": limit}]}),
            ..Self::new(403, "resource_limit_exceeded", &message)
        }
    }

    /// The one error that is not JSON.
    pub fn unknown_action() -> Self {
        Self { is_plain_text: true, ..Self::not_found("404 page not found\n") }
    }

    pub fn saying(self, message: &str) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn not_found(message: &str) -> Self {
        Self { message: message.into(), ..Self::typical(404) }
    }

    pub fn invalid_input(field: &str, problem: &str) -> Self {
        let outermost = field.split(['.', '[']).next().unwrap_or(field);
        Self {
            message: format!("invalid input in field '{outermost}'"),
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
        Self::new(status, code, message)
    }

    pub fn into_reply(self) -> Reply {
        if self.is_plain_text {
            return Reply::text(self.status, self.message)
                .header("content-type", "text/plain; charset=utf-8");
        }
        let error = json!({"code": self.code, "message": self.message, "details": self.details});
        Reply::json(self.status, json!({"error": error}))
    }
}

//! Faults that a test injects between a client and the cloud.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::http::Request;
use crate::lock::Lock;

/// A way for calls to go wrong. It hits every call until cleared, unless narrowed with
/// [`method`](Self::method), [`path`](Self::path), [`after`](Self::after) or [`times`](Self::times).
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    effect: Effect,
    method: Option<String>,
    path: String,
    to_spare: u32,
    to_hit: Option<u32>,
    hits: Arc<AtomicU64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    Status(u16),
    ProxyPage(u16),
    EmptyList,
    PartialList(usize),
    TruncatedBody,
    Delay(Duration),
    Hang,
    DroppedConnection,
    LostAnswer,
    Rewrite(Rewrite),
}

type RewriteFn = dyn Fn(&str, String) -> String + Send + Sync;

#[derive(Clone)]
pub(crate) struct Rewrite(pub Arc<RewriteFn>);

impl std::fmt::Debug for Rewrite {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Rewrite")
    }
}

impl Fault {
    /// Answers `status` in the vendor's own error shape, without handling the call.
    pub fn status(status: u16) -> Self {
        Self::new(Effect::Status(status))
    }

    /// Answers `status` with an HTML page, as a proxy in front of the API would.
    pub fn html(status: u16) -> Self {
        Self::new(Effect::ProxyPage(status))
    }

    /// Answers a list call with no entries. Other calls are answered as usual.
    pub fn empty_list() -> Self {
        Self::new(Effect::EmptyList)
    }

    /// Leaves every `nth` entry out of each page of a list, without a word. Proxmox leaves out only what belongs to
    /// a VM, as it does for an ACL. Other calls are answered as usual.
    pub fn partial_list(nth: usize) -> Self {
        Self::new(Effect::PartialList(nth))
    }

    /// Replaces each JSON answer with what `rewrite` makes of the request's path and that answer.
    pub fn rewrite(rewrite: impl Fn(&str, String) -> String + Send + Sync + 'static) -> Self {
        Self::new(Effect::Rewrite(Rewrite(Arc::new(rewrite))))
    }

    /// Announces the whole answer, sends half of it and closes the connection.
    pub fn truncated_body() -> Self {
        Self::new(Effect::TruncatedBody)
    }

    /// Handles the call at once and answers `delay` later, when the answer may be out of date.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// Keeps the connection open and never answers.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Closes the connection without handling the call.
    pub fn dropped_connection() -> Self {
        Self::new(Effect::DroppedConnection)
    }

    /// Handles the call, then closes the connection instead of answering.
    pub fn lost_answer() -> Self {
        Self::new(Effect::LostAnswer)
    }

    /// Only calls with this HTTP method.
    pub fn method(self, method: &str) -> Self {
        Self { method: Some(method.to_ascii_uppercase()), ..self }
    }

    /// Only calls whose path and query contain `part`.
    pub fn path(self, part: &str) -> Self {
        Self { path: part.into(), ..self }
    }

    /// Lets this many matching calls through first.
    pub fn after(self, calls: u32) -> Self {
        Self { to_spare: calls, ..self }
    }

    /// Ends after hitting this many calls.
    pub fn times(self, calls: u32) -> Self {
        Self { to_hit: Some(calls), ..self }
    }

    /// How many calls this fault and its clones have selected.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    fn new(effect: Effect) -> Self {
        Self { effect, method: None, path: String::new(), to_spare: 0, to_hit: None, hits: Arc::default() }
    }

    fn strike(&mut self, request: &Request) -> Option<Effect> {
        let selected = self.method.as_ref().is_none_or(|method| method == request.method())
            && request.target().contains(&self.path);
        if !selected {
            return None;
        }
        if self.to_spare > 0 {
            self.to_spare -= 1;
            return None;
        }
        if let Some(left) = &mut self.to_hit {
            *left = left.checked_sub(1)?;
        }
        self.hits.fetch_add(1, Ordering::Relaxed);
        Some(self.effect.clone())
    }
}

/// Injected faults. The oldest one that selects a call decides its fate.
#[derive(Debug, Default)]
pub(crate) struct Faults(Lock<Vec<Fault>>);

impl Faults {
    pub fn add(&self, fault: Fault) {
        self.0.lock().push(fault);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn strike(&self, request: &Request) -> Option<Effect> {
        self.0.lock().iter_mut().find_map(|fault| fault.strike(request))
    }
}

//! Control planes that one test leaves to the next. Starting one costs more CPU than most tests do.

use std::sync::{Mutex, PoisonError};

use super::ControlPlaneBuilder;
use super::servers::Backend;

/// An idle API server still uses memory and a little CPU.
const MOST_IDLE: usize = 8;

/// Longest idle first.
static IDLE: Mutex<Vec<Backend>> = Mutex::new(Vec::new());

/// An idle backend that was started as `options` would start it. It still holds what its last test left.
pub(super) fn take(options: &ControlPlaneBuilder) -> Option<Backend> {
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    let at = idle.iter().position(|backend| backend.servers.options.starts_like(options))?;
    Some(idle.remove(at))
}

pub(super) fn give_back(backend: Backend) {
    let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
    if idle.len() == MOST_IDLE {
        idle.remove(0);
    }
    idle.push(backend);
}

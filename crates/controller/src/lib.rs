//! The loop: what wakes it, the executor, health and metrics.

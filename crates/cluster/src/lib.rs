//! Kubernetes: watches reduced to the model, writes, Events and the Lease.

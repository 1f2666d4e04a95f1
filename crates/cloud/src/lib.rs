//! What a provider offers, and the HTTP and config reading that providers share.

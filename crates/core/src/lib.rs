//! The model, Findings and the pure planners.

//! The sizes of load balancers.

use std::collections::BTreeMap;

use jiff::Timestamp;

/// A type. Its name is its key in [`Hetzner::load_balancer_types`](super::Hetzner::load_balancer_types).
#[derive(Clone, Debug)]
pub struct LoadBalancerType {
    /// Its ID.
    pub id: u64,
    /// How many listeners a balancer may have.
    pub max_services: usize,
    /// How many targets a balancer may have. A selector counts as the servers that it selects.
    pub max_targets: usize,
    /// How many certificates a balancer may use.
    pub max_assigned_certificates: usize,
    /// Its end, if that has been announced.
    pub deprecation: Option<Deprecation>,
}

/// The announced end of a type.
#[derive(Clone, Copy, Debug)]
pub struct Deprecation {
    /// When it was announced.
    pub announced: Timestamp,
    /// After this, no balancer can be made of the type or changed to it.
    pub unavailable_after: Timestamp,
}

impl LoadBalancerType {
    /// A type with these limits.
    pub const fn new(id: u64, max_services: usize, max_targets: usize, max_certificates: usize) -> Self {
        Self { id, max_services, max_targets, max_assigned_certificates: max_certificates, deprecation: None }
    }

    /// Announces its end, which may lie in the past.
    pub fn deprecate(&mut self, unavailable_after: Timestamp) {
        let announced = Timestamp::now().min(unavailable_after);
        self.deprecation = Some(Deprecation { announced, unavailable_after });
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        self.deprecation.is_some_and(|deprecation| deprecation.unavailable_after < Timestamp::now())
    }

    /// Stands in for a type that a balancer names and the catalogue lacks.
    pub(super) const SMALLEST: Self = Self::new(1, 5, 25, 10);

    pub(super) fn catalogue() -> BTreeMap<String, Self> {
        [("lb11", Self::SMALLEST), ("lb21", Self::new(2, 15, 75, 25)), ("lb31", Self::new(3, 30, 150, 50))]
            .map(|(name, limits)| (name.into(), limits))
            .into()
    }
}

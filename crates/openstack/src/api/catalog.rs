use std::collections::BTreeSet;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatalogService {
    Compute,
    Network,
    LoadBalancer,
    KeyManager,
    BlockStorage,
}

impl CatalogService {
    /// Its type in the catalog, and the version that a URL without one gets.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Compute => ("compute", "v2.1"),
            Self::Network => ("network", "v2.0"),
            Self::LoadBalancer => ("load-balancer", "v2.0"),
            Self::KeyManager => ("key-manager", "v1"),
            Self::BlockStorage => ("block-storage", "v3"),
        }
    }

    fn is_served_as(self, kind: &str) -> bool {
        kind == self.names().0 || (self == Self::BlockStorage && kind == "volumev3")
    }
}

pub struct Catalog(pub Vec<CatalogEntry>);

pub struct CatalogEntry {
    pub kind: String,
    pub interface: String,
    /// The region's name and its ID, as far as they are given.
    pub regions: Vec<String>,
    pub url: String,
}

/// Whether a path segment is like `v2` or `v2.1`.
pub(super) fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|number| number.split('.').all(|part| part.parse::<u8>().is_ok()))
}

impl Catalog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn offers(&self, service: CatalogService) -> bool {
        self.0.iter().any(|entry| service.is_served_as(&entry.kind))
    }

    pub fn endpoint(
        &self,
        service: CatalogService,
        interface: &str,
        region: Option<&str>,
    ) -> Result<Endpoint, CloudError> {
        let (kind, version) = service.names();
        let entries = || self.0.iter().filter(|entry| service.is_served_as(&entry.kind));
        let is_in_region = |entry: &CatalogEntry| {
            region.is_none_or(|region| entry.regions.iter().any(|name| name == region))
        };
        let Some(entry) = entries().find(|entry| entry.interface == interface && is_in_region(entry)) else {
            let offered: BTreeSet<_> = entries()
                .map(|entry| {
                    format!("{} in {}", entry.interface, entry.regions.first().map_or("", |name| name))
                })
                .collect();
            let detail = format!(
                "the catalog has no {interface} {kind} endpoint in region {}; it has {offered:?}",
                region.unwrap_or("(any)")
            );
            let fix = "correct region and os-endpoint-type, and check that the login names a project";
            return Err(CloudError::new(ErrorKind::Misconfigured, detail).with_fix(fix));
        };
        let endpoint: Endpoint = entry.url.parse().map_err(|problem| {
            CloudError::new(
                ErrorKind::BadAnswer,
                format!("the catalog's {kind} endpoint cannot be used: {problem}"),
            )
        })?;
        Ok(if endpoint.segments().any(is_version) { endpoint } else { endpoint.join(&[version]) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(kind: &str, url: &str) -> Catalog {
        Catalog(vec![CatalogEntry {
            kind: kind.into(),
            interface: "public".into(),
            regions: vec!["One".into()],
            url: url.into(),
        }])
    }

    #[test]
    fn a_version_is_added_only_where_the_url_has_none() {
        for (service, url, expected) in [
            (
                CatalogService::Compute,
                "https://c.example/compute/v2.1/4bd1",
                "https://c.example/compute/v2.1/4bd1",
            ),
            (CatalogService::Compute, "https://c.example:8774", "https://c.example:8774/v2.1"),
            (CatalogService::Network, "https://c.example/networking/", "https://c.example/networking/v2.0"),
            (CatalogService::Network, "https://c.example/v2.0/", "https://c.example/v2.0"),
        ] {
            assert_eq!(
                catalog(service.names().0, url).endpoint(service, "public", None).unwrap().to_string(),
                expected
            );
        }
    }

    #[test]
    fn a_wrong_region_is_answered_with_those_that_exist() {
        let error = catalog("compute", "https://c.example")
            .endpoint(CatalogService::Compute, "public", Some("one"))
            .unwrap_err();
        assert!(error.kind == ErrorKind::Misconfigured && error.detail.contains("public in One"), "{error}");
    }
}

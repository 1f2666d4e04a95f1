//! `[BlockStorage]`, which concerns the Cinder driver.

use std::path::Path;

use kubemoor_support::config::{Place, Sources};

use super::settings::CloudConf;

const MOST_ATTACHMENTS: i64 = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct BlockStorage {
    /// 0 is no limit.
    pub attach_limit: i64,
    /// A volume's topology is that of the request, whatever its zone.
    pub ignores_zone: bool,
    /// The cloud is too old for microversions.
    pub ignores_microversions: bool,
}

impl BlockStorage {
    /// For the node plugin, which needs no credentials and so does without a file.
    pub fn read(sources: &mut Sources, paths: &[&Path]) -> Option<Self> {
        let present: Vec<_> = paths.iter().copied().filter(|path| sources.exists(path)).collect();
        let settings = CloudConf::read(sources, &present, None, &Place::named("--cloud-config"))?;
        Some(Self::of(sources, &settings))
    }

    pub(super) fn of(sources: &mut Sources, settings: &CloudConf) -> Self {
        let limit = settings.parsed(sources, "node-volume-attach-limit", |text| {
            text.parse().map_err(|_| "expected a number")
        });
        let is_possible = |limit: &i64| (0..=MOST_ATTACHMENTS).contains(limit);
        Self {
            attach_limit: Some(limit.unwrap_or(0)).filter(is_possible).unwrap_or(MOST_ATTACHMENTS),
            ignores_zone: settings.flag(sources, "ignore-volume-az"),
            ignores_microversions: settings.flag(sources, "ignore-volume-microversion"),
        }
    }
}

//! Who runs in a race.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use kubemoor_testbed::{Peer, Program, User};

use crate::bench::Args;
use crate::bench::cloud::Cloud;
use crate::bench::fixture::{Fixture, LEADER_LINE};
use crate::bench::fleet::Fleet;

/// As many workers as Kubemoor has writes under way, and a rate limit that is never reached.
const TUNING: [&str; 4] = [
    "--concurrent-node-syncs=32",
    "--concurrent-service-syncs=32",
    "--kube-api-qps=5000",
    "--kube-api-burst=5000",
];

/// The value of `--peer`.
#[derive(Clone, Debug)]
pub struct PeerPath {
    peer: Peer,
    binary: PathBuf,
}

impl FromStr for PeerPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, path) = text.split_once('=').context("write NAME=PATH, as in hcloud=./hcloud-ccm")?;
        let (peer, binary) = (name.parse()?, std::path::absolute(path)?);
        ensure!(binary.is_file(), "{} is not a file", binary.display());
        Ok(Self { peer, binary })
    }
}

impl Args {
    pub(super) fn peer(&self, peer: Peer) -> Option<&Path> {
        self.peers.iter().rfind(|given| given.peer == peer).map(|given| given.binary.as_path())
    }

    /// The chosen clouds whose peer was given.
    pub(super) fn courses(&self) -> impl Iterator<Item = Course<'_>> {
        self.clouds().filter_map(|cloud| Some(Course { cloud, binary: self.peer(cloud.peer())? }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entrant {
    /// With its default flags.
    Kubemoor,
    /// The peer, with its chart's flags.
    Chart,
    /// The peer, with [`TUNING`] too.
    Tuned,
}

impl Entrant {
    /// All of them, `runs` times over.
    pub fn turns(runs: u16) -> impl Iterator<Item = Self> {
        (0..runs).flat_map(|_| [Self::Kubemoor, Self::Chart, Self::Tuned])
    }

    /// What it logs when it begins to work.
    pub fn ready_line(self) -> &'static str {
        match self {
            Self::Kubemoor => LEADER_LINE,
            Self::Chart | Self::Tuned => r#"Started "cloud-node-controller""#,
        }
    }
}

impl fmt::Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kubemoor => "Kubemoor",
            Self::Chart => "the peer",
            Self::Tuned => "the tuned peer",
        })
    }
}

/// A cloud, and the binary of its Go controller.
#[derive(Clone, Copy)]
pub struct Course<'a> {
    pub cloud: Cloud,
    binary: &'a Path,
}

/// A cluster in which any entrant can be started.
pub struct Track<'a> {
    pub fixture: Fixture,
    course: Course<'a>,
    peer_user: User,
}

impl<'a> Track<'a> {
    pub async fn new(course: Course<'a>, fixture: Fixture) -> Result<Self> {
        Ok(Self { peer_user: course.cloud.peer().user(&fixture.cluster).await?, course, fixture })
    }

    pub fn program(&self, entrant: Entrant, fleet: &Fleet) -> Result<Program> {
        if entrant == Entrant::Kubemoor {
            // Nor do the peers serve a port, so several can run at once.
            return Ok(self.fixture.kubemoor_on(fleet)?.arg("--secure-port=0"));
        }
        let program = self.course.cloud.peer().program(self.course.binary, &self.peer_user)?;
        let program = if entrant == Entrant::Tuned { program.args(TUNING) } else { program };
        fleet.configure(program, self.fixture.cluster.dir())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_needs_a_known_name_and_a_file() {
        let error = |text: &str| text.parse::<PeerPath>().unwrap_err().to_string();
        assert_eq!("Proxmox-CSI=Cargo.toml".parse::<PeerPath>().unwrap().peer, Peer::ProxmoxCsi);
        assert!(error("hcloud").contains("NAME=PATH"));
        assert!(error("aws=Cargo.toml").contains("use proxmox, hcloud, openstack, proxmox-csi"));
        assert!(error("hcloud=src").ends_with("src is not a file"));
    }
}

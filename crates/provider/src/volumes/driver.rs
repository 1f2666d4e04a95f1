//! How a cloud's CSI plugins are made from flags, files and variables.

use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_core::cloud::Observer;

use super::{Backends, DeviceLocator, VolumeContext};
use crate::ProcessOptions;

type ReadBackends<Sources> = fn(&DriverOptions, &mut Sources, &Arc<dyn Observer>) -> Option<Backends>;
type ReadLocator<Sources> =
    fn(&DriverOptions, &GuestIdentity, &mut Sources) -> Option<Arc<dyn DeviceLocator>>;

/// No function calls the cloud. Each reports its problems to `Sources`.
pub struct DriverParts<Sources> {
    pub process: fn(&mut Sources) -> DriverProcess,
    /// It is called again whenever a file that it read has changed.
    pub backends: ReadBackends<Sources>,
    pub locator: ReadLocator<Sources>,
}

/// What the Go driver's variables say about the process.
#[derive(Default)]
pub struct DriverProcess {
    /// The socket, unless a flag names one.
    pub csi_address: Option<String>,
    pub options: ProcessOptions,
}

/// The flags that concern the cloud. Apart from the files, they are those of Cinder's Go driver.
#[derive(Clone, Debug)]
pub struct DriverOptions {
    /// Later files win.
    pub cloud_configs: Vec<PathBuf>,
    pub cloud_names: Vec<String>,
    pub cluster: String,
    pub with_topology: bool,
    pub additional_topology: VolumeContext,
    pub reads_claim_annotations: bool,
}

/// What a node plugin knows of its machine without asking anyone.
#[derive(Clone, Debug, Default)]
pub struct GuestIdentity {
    /// The Node's name, from a flag or a variable.
    pub node_id: Option<String>,
    /// From SMBIOS, and empty if that cannot be read.
    pub vendor: String,
    pub serial: String,
    pub uuid: String,
}

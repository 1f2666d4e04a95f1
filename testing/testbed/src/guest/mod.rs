//! A virtual machine with real SCSI hot-plug and a device mapper, which runs this machine's programs.

mod kernel;
mod monitor;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub use self::monitor::ScsiDisk;
use crate::{Process, Program, ScratchDir, host};

const QEMU: &str = "qemu-system-x86_64";
/// The processor is emulated, and may be shared with other tests.
const TIMEOUT: Duration = Duration::from_secs(600);
/// Without `norandmaps`, QEMU translates the libraries anew for each program that starts.
const KERNEL_OPTIONS: &str =
    "console=ttyS0 quiet panic=-1 mitigations=off norandmaps no_timer_check cryptomgr.notests";
const SHELL_PORT: u16 = 23;
const MONITOR: &str = "qmp.sock";
/// A monitor serves one client at a time.
const OWN_MONITOR: &str = "own-qmp.sock";

/// The options of a [`Guest`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GuestBuilder {
    smbios: String,
    has_kubelet: bool,
    reached: Vec<u16>,
    exposed: Vec<u16>,
}

impl GuestBuilder {
    /// Sets a field of the SMBIOS system table, such as `uuid` or `serial`.
    pub fn smbios(mut self, field: &str, value: &str) -> Self {
        self.smbios += &format!(",{field}={}", value.replace(',', ",,"));
        self
    }

    /// Gives it the memory that [`KubeletBuilder::start_in`](crate::KubeletBuilder::start_in) needs.
    pub fn for_kubelet(mut self) -> Self {
        self.has_kubelet = true;
        self
    }

    /// Makes this port of 127.0.0.1 in the guest lead to the same one here.
    pub fn reach(mut self, port: u16) -> Self {
        self.reached.push(port);
        self
    }

    /// Makes this port of the guest available at [`Guest::address`].
    pub fn expose(mut self, port: u16) -> Self {
        self.exposed.push(port);
        self
    }

    /// Boots the guest, and waits for its shell.
    pub async fn start(self) -> Result<Guest> {
        // Its shell asks for no password, and can read all that this user can.
        ensure!(
            host::is_loopback_only(),
            "a guest needs a network with only loopback: use `cargo xtask test --all`"
        );
        ensure!(
            host::architecture()? == "amd64",
            "the guest runs this machine's programs, which must be x86-64"
        );
        let (kernel, dir) = (kernel::locate()?, ScratchDir::new()?);
        let initramfs = kernel::initramfs(&kernel, &dir).await?;

        let mut network = "user,model=virtio-net-pci,restrict=on,ipv6=off,net=192.0.2.0/24".to_owned();
        for port in self.exposed.iter().chain([&SHELL_PORT]) {
            network += &format!(",hostfwd=tcp:127.0.0.1:0-192.0.2.15:{port}");
        }
        let mut reached = String::new();
        for port in self.reached {
            network += &format!(",guestfwd=tcp:192.0.2.100:{port}-cmd:./busybox nc 127.0.0.1 {port}");
            reached += &format!("{port},");
        }
        // Never KVM, so that a test takes the same course on every machine.
        let process = Program::new(QEMU)
            .name("the guest")
            .args(["-accel", "tcg", "-cpu", "Nehalem", "-nodefaults", "-no-reboot"])
            .args(["-m", if self.has_kubelet { "1536" } else { "512" }])
            .args(["-display", "none", "-serial", "stdio", "-nic", &network])
            .args(["-device", "virtio-scsi-pci,id=scsihw0", "-smbios", &format!("type=1{}", self.smbios)])
            .args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"])
            .args(
                [MONITOR, OWN_MONITOR]
                    .map(|socket| ["-qmp".into(), format!("unix:{socket},server,nowait")])
                    .concat(),
            )
            .arg("-kernel")
            .arg(kernel.join("vmlinuz"))
            .arg("-initrd")
            .arg(initramfs)
            .arg("-append")
            .arg(format!("{KERNEL_OPTIONS} REACH={reached}"))
            .current_dir(dir.path())
            .spawn(dir.path().join("console.log"))?;
        let guest = Guest { process, dir };

        let is_up =
            async || guest.console().contains("The guest is up").then_some(()).context("it is booting");
        guest.process.wait_until("the guest to boot", TIMEOUT, is_up).await?;
        guest.process.wait_until("the guest's shell", TIMEOUT, async || guest.sh("true").await).await?;
        Ok(guest)
    }
}

/// A QEMU guest with Debian's kernel and no udev.
///
/// Its root is this machine's, read-only; a file that it has read must not change. Only `/run` is writable.
#[derive(Debug)]
pub struct Guest {
    process: Process,
    dir: ScratchDir,
}

impl Guest {
    /// The programs that a guest and its volumes need from the system, each with the Debian package that has it.
    pub const SYSTEM_PROGRAMS: &[(&str, &str)] = &[
        (QEMU, "qemu-system-x86"),
        ("cryptsetup", "cryptsetup-bin"),
        ("mkfs.ext4", "e2fsprogs"),
        ("mkfs.xfs", "xfsprogs"),
        ("mkfs.btrfs", "btrfs-progs"),
        ("genisoimage", "genisoimage"),
        ("socat", "socat"),
    ];

    /// Unpacks the kernel into the cache, if it is not there. Needs root, for `apt-get update`.
    pub async fn install() -> Result<()> {
        kernel::install().await
    }

    /// Describes a guest.
    pub fn builder() -> GuestBuilder {
        GuestBuilder::default()
    }

    /// Kills QEMU, so that whatever the guest has not synced is lost.
    pub fn cut_power(&self) {
        self.process.kill();
    }

    /// A QMP socket. The SCSI controller's id is `scsihw0`.
    pub fn monitor(&self) -> PathBuf {
        self.dir.path().join(MONITOR)
    }

    /// A directory for disk images and the like, which goes with the guest.
    pub fn dir(&self) -> &ScratchDir {
        &self.dir
    }

    /// Everything that has been written to the guest's `/dev/console`.
    pub fn console(&self) -> String {
        self.process.log()
    }

    /// Where an exposed port of the guest is reached.
    pub async fn address(&self, port: u16) -> Result<SocketAddr> {
        let table = self.command("human-monitor-command", json!({"command-line": "info usernet"})).await?;
        let here = table.as_str().unwrap_or_default().lines().find_map(|line| {
            let ["TCP[HOST_FORWARD]", _, _, here, _, there, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                return None;
            };
            here.parse().ok().filter(|_| there.parse() == Ok(port))
        });
        Ok((Ipv4Addr::LOCALHOST, here.with_context(|| format!("port {port} is not exposed"))?).into())
    }

    /// Runs a script under `set -e`, and returns its output and errors, trimmed.
    ///
    /// What it leaves running must write elsewhere.
    pub async fn sh(&self, script: &str) -> Result<String> {
        let exchange = async {
            let (mut shell, mut answer) =
                (TcpStream::connect(self.address(SHELL_PORT).await?).await?, Vec::new());
            let wrapped = format!("(set -e\n{script}\n) </dev/null 2>&1; printf '\\n%s' $?; exit\n");
            shell.write_all(wrapped.as_bytes()).await?;
            shell.read_to_end(&mut answer).await?;
            anyhow::Ok(String::from_utf8_lossy(&answer).into_owned())
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange).await??;
        let (output, status) = answer.rsplit_once('\n').context("the guest's shell hung up")?;
        ensure!(status == "0", "`{script}` ended with {status}: {output}");
        Ok(output.trim().to_owned())
    }
}

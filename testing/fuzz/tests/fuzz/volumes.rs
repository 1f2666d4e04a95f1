//! Proxmox's property strings, and what the CSI driver is told.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use kubemoor_csi::capability::{Capability, VolumeAccess};
use kubemoor_csi::node::parse_mountinfo;
use kubemoor_csi::proto::VolumeCapability;
use kubemoor_csi::proto::volume_capability::{AccessMode, AccessType, MountVolume, access_mode};
use kubemoor_csi::server::SocketAddress;
use kubemoor_provider::volumes::SizeRange;
use kubemoor_proxmox::api::{Setting, VmConfig};
use kubemoor_proxmox::driver::NodeId;
use kubemoor_proxmox::volumes::{Drive, Handle, Hardware, Parameters, SIZE_STEP, Size, class_context};
use serde_json::json;

use super::*;

#[test]
fn volume_handles() {
    let seeds = &["r1/pve1/local-lvm/vm-9999-pvc-1", "my region//nfs/9999/vm-9999-pvc-1.qcow2"];
    Target { seeds, words: "../ %2F ,backup=1 file= .raw base-1", quick: 2000 }.fuzz_text(|text| {
        let handle: Handle = text.parse().map_err(|_| "no handle")?;
        assert_eq!(handle.to_string(), text);
        let path = Path::new(handle.host.as_deref().unwrap_or("h")).join(&handle.storage).join(&handle.disk);
        assert!(
            path.components().all(|part| matches!(part, Component::Normal(_))),
            "{path:?} leaves its storage"
        );
        let drive = Drive::new(&handle, 1, &Parameters::of_volume(&BTreeMap::new()), false);
        assert_eq!(Drive::parse(&drive.to_string()), drive, "it sets an option of the disk");
        assert_eq!(handle.volume_id().split_once(':'), Some((&*handle.storage, &*handle.disk)));
        assert!(Handle::is_a_serial(&handle.serial()));
        Ok(format!("{} {}", handle.owner().is_some(), handle.stem().is_some()))
    });
}

#[test]
fn property_strings() {
    let seeds = &[
        "zfs:vm-9999-a,size=1.5G,wwn=0x5056432d49443031,ro=1",
        "uuid=5f0c1e2a-0000-4000-8000-0000000000e1,sku=YzEubGFyZ2U=,base64=1",
        "current=4096",
    ];
    Target { seeds, words: "file= volume= inf T K disk", quick: 1000 }.fuzz_text(|text| {
        let drive = Drive::parse(text);
        assert_eq!(Drive::parse(&drive.to_string()), drive, "written back, it is another disk");
        let config = json!({"smbios1": text, "memory": text, "cores": text, "sockets": text});
        let config: VmConfig = serde_json::from_value(config).unwrap();
        let settings = ["smbios1", "scsi1", "hotplug", text].map(|key| json!({"key": key, "value": text}));
        let hardware = Hardware::new(&settings.map(|one| serde_json::from_value::<Setting>(one).unwrap()));
        assert_eq!(hardware.uuid, config.uuid(), "the controller and the driver see different machines");
        assert!(hardware.slot_of(&drive.volume_id).is_some());
        let numbers = [drive.size().unwrap_or(0), config.cpus().into(), config.memory_bytes()];
        Ok(format!(
            "{:?} {:?}",
            numbers.map(|number| number > 0),
            [config.sku().is_some(), drive.is_the_driver_s()]
        ))
    });
}

#[test]
fn class_parameters() {
    let seeds = &["storage=zfs\ncache=writeback\naio=native\nssd=True\ndiskIOPS=400\nblockSize=4096\n\
                   replicate=1\nreplicateZones=a, b\nreplicateSchedule=*/15\ncsi.storage.k8s.io/fstype=xfs"];
    let handle: Handle = "r/h/s/d".parse().unwrap();
    Target { seeds, words: ",file=/dev/sda storageFormat qcow2 diskMBps iops_rd", quick: 500 }.fuzz_text(
        |text| {
            // A PersistentVolume's context is never checked.
            let drive = Drive::new(&handle, 1, &Parameters::of_volume(&pairs(text)), false);
            assert_eq!(Drive::parse(&drive.to_string()), drive, "a value sets another option");
            let context = class_context(&pairs(text)).map_err(|error| error.cause)?;
            let again = class_context(&context).unwrap();
            assert_eq!(Parameters::of_volume(&again), Parameters::of_volume(&context));
            Ok(context.into_keys().collect())
        },
    );
}

#[test]
fn sizes() {
    Target { seeds: &["1 0", "0 1073741825"], words: "536870912 536870911 9223372036317904896", quick: 1000 }
        .fuzz_text(|text| {
            let numbers =
                text.split_once(' ').and_then(|(a, b)| a.parse::<i64>().ok().zip(b.parse::<i64>().ok()));
            let (required, limit) = numbers.ok_or("no range")?;
            let size = SizeRange::new(required, limit).and_then(Size::new).map_err(|error| error.cause)?;
            let bytes = i64::try_from(size.bytes).unwrap();
            assert!(
                size.bytes.is_multiple_of(SIZE_STEP)
                    && bytes >= required.max(1)
                    && (limit == 0 || bytes <= limit)
            );
            Ok(String::new())
        });
}

#[test]
fn node_ids() {
    Target { seeds: &["web-1/120 h=a;i=7", "web.example i=7"], words: "i= ../", quick: 1000 }.fuzz_text(
        |text| {
            let (flag, serial) = text.split_once(' ').unwrap_or((text, ""));
            let id = flag.parse::<NodeId>()?.with_serial(serial);
            assert_eq!(id.to_string().parse().as_ref(), Ok(&id));
            assert!(id.name.chars().all(kubemoor_core::label::is_value_char) && !id.name.starts_with('.'));
            Ok(id.vmid.is_some().to_string())
        },
    );
}

#[test]
fn socket_addresses() {
    Target { seeds: &["unix:///csi/csi.sock", "tcp://:9", "./a:b"], words: "unix: tcp: //", quick: 1000 }
        .fuzz_text(|text| match text.parse()? {
            SocketAddress::Unix(path) => {
                assert!(path.is_absolute() || path == Path::new(text.trim()), "{path:?}");
                Ok("a path".to_owned())
            }
            SocketAddress::Tcp(address) => {
                assert!(text.trim().to_ascii_lowercase().starts_with("tcp:") && !address.is_empty());
                Ok("a port".to_owned())
            }
        });
}

#[test]
fn mount_options() {
    let seeds = &["noatime,discard\ncontext=\"system_u:object_r:t:s0:c1,c2\"\npassword=hunter2"];
    Target { seeds, words: "bind remount logdev= X-mount.subdir fscontext=\"", quick: 1000 }.fuzz_text(
        |text| {
            let mount = MountVolume {
                mount_flags: text.split('\n').map(str::to_owned).collect(),
                ..MountVolume::default()
            };
            let capability = VolumeCapability {
                access_type: Some(AccessType::Mount(mount)),
                access_mode: Some(AccessMode { mode: access_mode::Mode::SingleNodeWriter.into() }),
            };
            let read = Capability::read(Some(&capability), false).map_err(|error| error.to_string());
            assert!(!format!("{read:?}").contains(SECRET));
            let VolumeAccess::Mount { flags, .. } = read?.access else { panic!("it is no mount") };
            // SELinux takes its own out, and the filesystem splits the rest at each comma.
            let data = flags
                .iter()
                .filter(|flag| !flag.split('=').next().unwrap().ends_with("context") || !flag.ends_with('"'));
            for option in data.flat_map(|flag| flag.split(',')) {
                let name = option.split('=').next().unwrap();
                assert!(
                    !["bind", "remount", "logdev"].contains(&name) && !option.contains(['/', '"']),
                    "{option}"
                );
            }
            Ok(String::new())
        },
    );
}

#[test]
fn mountinfo() {
    let seeds = &[
        "31 20 8:16 / /a\\040b ro,noatime shared:3 - ext4 /dev/sdb rw\n32 20 0:5 /sdc /pod rw - devtmpfs udev ro",
    ];
    Target { seeds, words: "\\134 \\777 \\0", quick: 500 }.fuzz(|input| {
        // Any bytes can be a mount point too, and the kernel would write them so.
        let escape =
            |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into() } else { vec![byte] };
        let point: Vec<u8> = input.iter().flat_map(escape).collect();
        let mounts = parse_mountinfo(&[b"1 2 8:0 / ", &point[..], b" rw - xfs /dev/sda rw\n"].concat());
        assert_eq!(Vec::from_iter(mounts.iter().map(|mount| mount.point.as_os_str().as_bytes())), [input]);
        parse_mountinfo(input)
            .pop()
            .map(|mount| mount.is_read_only().to_string())
            .ok_or("no mount".to_owned())
    });
}

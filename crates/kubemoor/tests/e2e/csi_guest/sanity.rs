//! Kubernetes' own conformance suite for CSI drivers, run in the guest.

use std::collections::BTreeMap;

use kubemoor_csi::proto::ControllerGetCapabilitiesRequest;
use kubemoor_csi::proto::controller_client::ControllerClient;
use kubemoor_csi::proto::controller_service_capability::rpc::Type;
use kubemoor_csi::proto::controller_service_capability::{self, Rpc};
use kubemoor_testbed::host;
use serde_json::Value;
use tonic::transport::Channel;

use super::clouds::CloudDriver;
use super::driver::Driver;
use super::{MIB, Node, PORT};
use crate::harness::say;
use crate::volumes::{Kind, SIZE, on_both};

/// The only reasons to skip, each with the capability that the controller must then lack. Groups are a service.
const EXCUSES: &[(&str, Option<Type>)] = &[
    ("ListSnapshots not supported", Some(Type::ListSnapshots)),
    ("GetSnapshot not supported", Some(Type::GetSnapshot)),
    ("ControllerPublishVolume.readonly field not supported", Some(Type::PublishReadonly)),
    ("GetCapacity not supported", Some(Type::GetCapacity)),
    ("CreateSnapshot not supported", Some(Type::CreateDeleteSnapshot)),
    ("DeleteSnapshot not supported", Some(Type::CreateDeleteSnapshot)),
    ("Snapshot not supported", Some(Type::CreateDeleteSnapshot)),
    ("Volume Cloning not supported", Some(Type::CloneVolume)),
    ("Modify volume not supported", Some(Type::ModifyVolume)),
    ("Modify Volume not supported", Some(Type::ModifyVolume)),
    ("ControllerModifyVolume not supported", Some(Type::ModifyVolume)),
    ("GroupControllerService not supported", None),
];

#[tokio::test]
#[ignore = "needs root, and the program in KUBEMOOR_CSI_SANITY"]
async fn csi_sanity_passes() {
    let driver = Driver::start().await;
    let flags = format!(
        "--csi.testvolumeparameters=class --csi.testvolumemutableparameters=attributes --csi.testvolumesize={} \
         --csi.testnodevolumeattachlimit",
        512 * MIB
    );
    run("Proxmox", &driver.node, driver.fixture.client(), driver.port, &flags).await;
}

on_both! {
    #[ignore = "needs root, and the program in KUBEMOOR_CSI_SANITY"]
    async fn csi_sanity_passes_too(kind) {
        let mut driver = CloudDriver::start(kind).await;
        // The suite names no topology.
        driver.rig.restart_with(|program| program.env("HCLOUD_VOLUME_DEFAULT_LOCATION", "fsn1")).await;
        // By default, Cinder's plugin reports no limit.
        let flags = format!("--csi.testvolumesize={SIZE} {}", kind.pick("--csi.testnodevolumeattachlimit", ""));
        run(kind.provider(), &driver.node, driver.rig.client.clone(), driver.port, &flags).await;
    }
}

async fn run(cloud: &str, node: &Node, mut controller: ControllerClient<Channel>, port: u16, flags: &str) {
    let program = host::required_path("KUBEMOOR_CSI_SANITY").unwrap();
    let advertised = controller.controller_get_capabilities(ControllerGetCapabilitiesRequest {}).await;
    let advertised: Vec<_> =
        advertised.unwrap().into_inner().capabilities.iter().filter_map(|one| one.r#type).collect();
    let lacks = |kind: Type| {
        !advertised.contains(&controller_service_capability::Type::Rpc(Rpc { r#type: kind.into() }))
    };

    for access in ["mount", "block"] {
        let script = format!(
            "cd /run; rm -f report; echo 'storage: local-lvm' >class; echo 'diskIOPS: \"500\"' >attributes
             '{}' --csi.endpoint=dns:///127.0.0.1:{PORT} --csi.controllerendpoint=dns:///127.0.0.1:{port} \
                 --csi.testvolumeaccesstype={access} {flags} \
                 --ginkgo.no-color --ginkgo.seed=1 --ginkgo.json-report=report >output 2>&1 || true
             cat report || cat output",
            program.display(),
        );
        let output = node.sh(&script).await;
        let report: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
        let (mut counts, mut faults) = (BTreeMap::new(), Vec::new());
        for spec in report[0]["SpecReports"].as_array().unwrap() {
            let (state, reason) =
                (spec["State"].as_str().unwrap(), spec["Failure"]["Message"].as_str().unwrap_or_default());
            let is_excused = EXCUSES.iter().any(|(excuse, kind)| reason == *excuse && kind.is_none_or(lacks))
                || (!node.stages
                    && matches!(reason, "NodeStageVolume not supported" | "NodeUnstageVolume not supported"))
                || (!flags.contains("attachlimit")
                    && reason.contains("testnodevolumeattachlimit not enabled"));
            // "Pending" is the suite's word for a spec that it has switched off itself.
            if !(matches!(state, "passed" | "pending") || state == "skipped" && is_excused) {
                faults.push(format!(
                    "{state}: {} {}: {reason}",
                    spec["ContainerHierarchyTexts"], spec["LeafNodeText"]
                ));
            }
            if spec["LeafNodeType"] == "It" {
                *counts.entry(state).or_insert(0) += 1;
            }
        }
        say(&format!("csi-sanity on {cloud}, access type {access}: {counts:?}"));
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        assert!(report[0]["SuiteSucceeded"] == true && counts.contains_key("passed"));
    }
}

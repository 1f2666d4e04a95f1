//! The same fields of a Node, by their numbers in Kubernetes' Protobuf.

use kubemoor_core::cluster::Taint;
use serde::de::IgnoredAny;

use super::{AttachedVolume, WireAddress, WireNode, WireNodeMeta, WireNodeSpec, WireNodeStatus};
use crate::patches::in_seconds;
use crate::protobuf::{Malformed, Message, ProtoField};
use crate::wire::time::time_in;

impl Message for WireNode {
    fn take(&mut self, field: ProtoField<'_>) -> Result<(), Malformed> {
        match field.number {
            1 => self.metadata = field.message()?,
            2 => self.spec = field.message()?,
            3 => self.status = field.message()?,
            _ => {}
        }
        Ok(())
    }
}

impl Message for WireNodeMeta {
    fn take(&mut self, field: ProtoField<'_>) -> Result<(), Malformed> {
        match field.number {
            1 => self.name = field.text(),
            5 => self.uid = field.text(),
            6 => self.resource_version = field.text(),
            8 => self.creation_timestamp = time_in(field)?,
            9 => self.deletion_timestamp = (!field.bytes.is_empty()).then_some(IgnoredAny),
            11 => self.labels.extend([field.pair()?]),
            12 => self.annotations.extend([field.pair()?]),
            17 => self.managed_fields.add(field)?,
            _ => {}
        }
        Ok(())
    }
}

impl Message for WireNodeSpec {
    fn take(&mut self, field: ProtoField<'_>) -> Result<(), Malformed> {
        match field.number {
            3 => self.provider_id = field.text(),
            5 => {
                let ((key, value), effect) = (field.pair()?, field.part(3)?.text());
                let time_added = time_in(field.part(4)?)?.map(in_seconds);
                self.taints.push(Taint { key, value, effect, time_added });
            }
            7 => self.pod_cidrs.push(field.text()),
            _ => {}
        }
        Ok(())
    }
}

impl Message for WireNodeStatus {
    fn take(&mut self, field: ProtoField<'_>) -> Result<(), Malformed> {
        match field.number {
            4 => self.conditions.push(field.message()?),
            5 => self.addresses.push(field.pair().map(|(kind, address)| WireAddress { kind, address })?),
            7 => self.node_info.system_uuid = field.part(2)?.text(),
            9 => self.volumes_in_use.push(field.text()),
            10 => self.volumes_attached.push(AttachedVolume { name: field.part(1)?.text() }),
            _ => {}
        }
        Ok(())
    }
}

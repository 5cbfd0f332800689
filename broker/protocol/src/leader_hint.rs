//! Where a partition's leader has gone, which saves a client a round of Metadata (KIP-951).

use std::collections::BTreeMap;

use crate::wire::Writer;
use crate::{Address, LeaderEpoch, NodeId};

const ENDPOINTS_TAG: u32 = 0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderHint {
    pub id: NodeId,
    pub epoch: LeaderEpoch,
    pub address: Address,
    pub rack: Option<String>,
}

impl LeaderHint {
    /// As a tagged field of a partition's answer.
    pub(crate) fn write(&self, writer: &mut Writer<'_>, tag: u32) {
        writer.tag(tag, |field| {
            field.i32(self.id.0);
            field.i32(self.epoch.0);
            field.tags(0);
        });
    }
}

/// The tagged fields that end a response: the address of each leader that it names.
pub(crate) fn write_endpoints<'a>(writer: &mut Writer<'_>, hints: impl Iterator<Item = &'a LeaderHint>) {
    let by_id: BTreeMap<_, _> = hints.map(|hint| (hint.id, hint)).collect();
    writer.tags((!by_id.is_empty()).into());
    if !by_id.is_empty() {
        writer.tag(ENDPOINTS_TAG, |field| {
            field.count(by_id.len());
            for hint in by_id.values() {
                field.i32(hint.id.0);
                field.string(&hint.address.host);
                field.i32(hint.address.port.into());
                field.nullable_string(hint.rack.as_deref());
                field.tags(0);
            }
        });
    }
}

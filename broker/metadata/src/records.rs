//! The records of the metadata log, with Kafka's names for them and their fields.

use bytes::{Bytes, BytesMut};
use ottla_protocol::schema::Field;
use ottla_protocol::wire::{Reader, WireError, Writer};
use ottla_protocol::{
    Address, BrokerEpoch, DirectoryId, IncarnationId, LeaderEpoch, NodeId, PartitionEpoch, ProducerId, Timestamp,
    TopicId, Uuid, schema,
};

use crate::MetadataVersion;
use crate::features::METADATA_VERSION;

/// The first varint of each record, ahead of its type and version.
const FRAME_VERSION: u32 = 1;

macro_rules! records {
    ($($type_id:literal $variant:ident($record:ident) up to $version_max:literal;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum MetadataRecord {
            $($variant($record),)*
        }

        $(impl From<$record> for MetadataRecord {
            fn from(record: $record) -> Self {
                Self::$variant(record)
            }
        })*

        impl MetadataRecord {
            fn read(type_id: u32, version: u32, reader: &mut Reader<'_>) -> Result<Self, WireError> {
                match (type_id, version) {
                    $(($type_id, ..=$version_max) => $record::read(reader, version as i16).map(Self::$variant),)*
                    _ => Err(WireError::Invalid(format!("unknown metadata record: type {type_id}, version {version}"))),
                }
            }

            fn write(&self, version: i16, writer: &mut Writer<'_>) {
                match self {
                    $(Self::$variant(record) => {
                        writer.uvarint($type_id);
                        writer.uvarint(version as u32);
                        record.write(writer, version);
                    })*
                }
            }
        }
    };
}

records! {
    0 RegisterBroker(RegisterBrokerRecord) up to 4;
    1 UnregisterBroker(UnregisterBrokerRecord) up to 0;
    2 Topic(TopicRecord) up to 0;
    3 Partition(PartitionRecord) up to 2;
    4 Config(ConfigRecord) up to 0;
    5 PartitionChange(PartitionChangeRecord) up to 2;
    7 FenceBroker(FenceBrokerRecord) up to 0;
    8 UnfenceBroker(UnfenceBrokerRecord) up to 0;
    9 RemoveTopic(RemoveTopicRecord) up to 0;
    10 DelegationToken(DelegationTokenRecord) up to 0;
    11 UserScramCredential(UserScramCredentialRecord) up to 0;
    12 FeatureLevel(FeatureLevelRecord) up to 0;
    14 ClientQuota(ClientQuotaRecord) up to 0;
    15 ProducerIds(ProducerIdsRecord) up to 0;
    17 BrokerRegistrationChange(BrokerRegistrationChangeRecord) up to 3;
    18 AccessControlEntry(AccessControlEntryRecord) up to 0;
    19 RemoveAccessControlEntry(RemoveAccessControlEntryRecord) up to 0;
    20 NoOp(NoOpRecord) up to 0;
    21 ZkMigrationState(ZkMigrationStateRecord) up to 0;
    22 RemoveUserScramCredential(RemoveUserScramCredentialRecord) up to 0;
    23 BeginTransaction(BeginTransactionRecord) up to 0;
    24 EndTransaction(EndTransactionRecord) up to 0;
    25 AbortTransaction(AbortTransactionRecord) up to 0;
    26 RemoveDelegationToken(RemoveDelegationTokenRecord) up to 0;
    27 RegisterController(RegisterControllerRecord) up to 0;
    28 ClearElr(ClearElrRecord) up to 0;
    29 UnregisterController(UnregisterControllerRecord) up to 0;
}

impl MetadataRecord {
    /// Reads the value of a record in the metadata log or in a snapshot.
    pub fn decode(value: &[u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(value, true);
        let frame_version = reader.uvarint()?;
        if frame_version != FRAME_VERSION {
            return Err(WireError::Invalid(format!("unknown metadata frame version {frame_version}")));
        }
        let record = Self::read(reader.uvarint()?, reader.uvarint()?, &mut reader)?;
        match reader.rest().len() {
            0 => Ok(record),
            left => Err(WireError::Invalid(format!("{left} bytes follow a metadata record"))),
        }
    }

    /// The record's value, in the newest version that every node of a cluster at `metadata_version` can read.
    pub fn encode(&self, metadata_version: MetadataVersion) -> Bytes {
        let cordons = i16::from(metadata_version >= MetadataVersion::CORDONED_DIRECTORIES);
        let version = match self {
            Self::RegisterBroker(_) => 3 + cordons,
            Self::BrokerRegistrationChange(_) => 2 + cordons,
            Self::Partition(_) | Self::PartitionChange(_) => 1 + i16::from(metadata_version >= MetadataVersion::ELR),
            _ => 0,
        };
        let mut out = BytesMut::new();
        let mut writer = Writer::new(&mut out, true);
        writer.uvarint(FRAME_VERSION);
        self.write(version, &mut writer);
        out.freeze()
    }
}

// Nodes.
schema! {
    #[derive(Eq)]
    pub struct Endpoint {
        /// The listener's name.
        name: String;
        host: String;
        port: u16;
        /// Zero is PLAINTEXT.
        security_protocol: i16;
    }

    #[derive(Eq)]
    pub struct FeatureRange {
        name: String;
        min: i16;
        max: i16;
    }

    #[derive(Eq)]
    pub struct RegisterBrokerRecord {
        id: NodeId;
        is_migrating_zk_broker: bool, versions 2..;
        incarnation: IncarnationId;
        epoch: BrokerEpoch;
        endpoints: Vec<Endpoint>;
        features: Vec<FeatureRange>;
        rack: Option<String>;
        fenced: bool = true;
        in_controlled_shutdown: bool, versions 1..;
        log_dirs: Vec<DirectoryId>, versions 3.., tag 0;
        cordoned_log_dirs: Option<Vec<DirectoryId>>, versions 4.., tag 1;
    }

    pub struct UnregisterBrokerRecord {
        id: NodeId;
        epoch: BrokerEpoch;
    }

    pub struct FenceBrokerRecord {
        id: NodeId;
        epoch: BrokerEpoch;
    }

    pub struct UnfenceBrokerRecord {
        id: NodeId;
        epoch: BrokerEpoch;
    }

    pub struct BrokerRegistrationChangeRecord {
        id: NodeId;
        epoch: BrokerEpoch;
        fenced: Switch, tag 0;
        /// Only a new registration ends a controlled shutdown, so this is never `Off`.
        in_controlled_shutdown: Switch, versions 1.., tag 1;
        /// The directories that are still online. Empty means no change.
        log_dirs: Vec<DirectoryId>, versions 2.., tag 2;
        cordoned_log_dirs: Option<Vec<DirectoryId>>, versions 3.., tag 3;
    }

    #[derive(Eq)]
    pub struct RegisterControllerRecord {
        id: NodeId;
        incarnation: IncarnationId;
        zk_migration_ready: bool;
        endpoints: Vec<Endpoint>;
        features: Vec<FeatureRange>;
    }

    pub struct UnregisterControllerRecord {
        id: NodeId;
    }
}

// Topics.
schema! {
    pub struct TopicRecord {
        name: String;
        topic_id: TopicId;
    }

    pub struct RemoveTopicRecord {
        topic_id: TopicId;
    }

    pub struct PartitionRecord {
        index: i32;
        topic_id: TopicId;
        replicas: Vec<NodeId>;
        isr: Vec<NodeId>;
        removing_replicas: Vec<NodeId>;
        adding_replicas: Vec<NodeId>;
        leader: Option<NodeId>;
        leader_recovery_state: i8, tag 0;
        leader_epoch: LeaderEpoch;
        partition_epoch: PartitionEpoch;
        directories: Vec<DirectoryId>, versions 1..;
        eligible_leader_replicas: Option<Vec<NodeId>>, versions 2.., tag 1;
        last_known_elr: Option<Vec<NodeId>>, versions 2.., tag 2;
    }

    /// A field at its default stays as it was.
    pub struct PartitionChangeRecord {
        index: i32;
        topic_id: TopicId;
        isr: Option<Vec<NodeId>>, tag 0;
        leader: LeaderChange, tag 1;
        replicas: Option<Vec<NodeId>>, tag 2;
        removing_replicas: Option<Vec<NodeId>>, tag 3;
        adding_replicas: Option<Vec<NodeId>>, tag 4;
        leader_recovery_state: i8 = -1, tag 5;
        eligible_leader_replicas: Option<Vec<NodeId>>, versions 2.., tag 6;
        last_known_elr: Option<Vec<NodeId>>, versions 2.., tag 7;
        directories: Option<Vec<DirectoryId>>, versions 1.., tag 8;
    }

    pub struct ClearElrRecord {
        /// Empty means every topic.
        topic_name: String;
    }
}

// Settings.
schema! {
    pub struct ConfigRecord {
        resource_type: i8;
        resource_name: String;
        name: String;
        /// None removes the setting.
        value: Option<String>;
    }

    pub struct FeatureLevelRecord {
        name: String;
        level: i16;
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct QuotaEntity {
        entity_type: String;
        entity_name: Option<String>;
    }

    pub struct ClientQuotaRecord {
        entity: Vec<QuotaEntity>;
        key: String;
        value: f64;
        remove: bool;
    }

    pub struct ProducerIdsRecord {
        broker: Option<NodeId>;
        broker_epoch: Option<BrokerEpoch>;
        next_producer_id: ProducerId;
    }
}

// Security.
schema! {
    pub struct AccessControlEntryRecord {
        id: Uuid;
        resource_type: i8;
        resource_name: String;
        pattern_type: i8;
        principal: String;
        host: String;
        operation: i8;
        permission_type: i8;
    }

    pub struct RemoveAccessControlEntryRecord {
        id: Uuid;
    }

    pub struct UserScramCredentialRecord {
        name: String;
        mechanism: i8;
        salt: Bytes;
        stored_key: Bytes;
        server_key: Bytes;
        iterations: i32;
    }

    pub struct RemoveUserScramCredentialRecord {
        name: String;
        mechanism: i8;
    }

    pub struct DelegationTokenRecord {
        owner: String;
        requester: String;
        renewers: Vec<String>;
        issue_timestamp: Timestamp;
        max_timestamp: Timestamp;
        expiration_timestamp: Timestamp;
        token_id: String;
    }

    pub struct RemoveDelegationTokenRecord {
        token_id: String;
    }
}

// The log's own upkeep.
schema! {
    pub struct NoOpRecord {}

    pub struct ZkMigrationStateRecord {
        state: i8;
    }

    pub struct BeginTransactionRecord {
        name: Option<String>, tag 0;
    }

    pub struct EndTransactionRecord {}

    pub struct AbortTransactionRecord {
        reason: Option<String>, tag 0;
    }
}

impl FeatureRange {
    /// Whether a node that announces `ranges` is Apache Kafka, which alone can run on metadata older than ours.
    pub fn are_kafkas(ranges: &[Self]) -> bool {
        ranges.iter().any(|range| range.name == METADATA_VERSION && range.min < MetadataVersion::MIN.0)
    }

    /// Whether a node that announces `ranges` can run with `feature` at `level`. What it leaves out can only be off.
    pub fn admit(ranges: &[Self], feature: &str, level: i16) -> bool {
        ranges.iter().find(|range| range.name == feature).map_or(0..=0, |range| range.min..=range.max).contains(&level)
    }
}

impl Endpoint {
    pub fn address(&self) -> Address {
        Address::new(&self.host, self.port)
    }
}

/// What a record does to a flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Switch {
    Off = -1,
    #[default]
    Keep = 0,
    On = 1,
}

impl Switch {
    pub(crate) fn apply(self, flag: &mut bool) {
        if self != Self::Keep {
            *flag = self == Self::On;
        }
    }
}

impl Field for Switch {
    fn read(reader: &mut Reader<'_>, _: i16) -> Result<Self, WireError> {
        match reader.i8()? {
            -1 => Ok(Self::Off),
            0 => Ok(Self::Keep),
            1 => Ok(Self::On),
            other => Err(WireError::Invalid(format!("{other} is no change of a flag"))),
        }
    }

    fn write(&self, writer: &mut Writer<'_>, _: i16) {
        writer.i8(*self as i8);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LeaderChange {
    #[default]
    Keep,
    /// Starts a new leader epoch, even if the leader is the same.
    To(Option<NodeId>),
}

impl Field for LeaderChange {
    fn read(reader: &mut Reader<'_>, _: i16) -> Result<Self, WireError> {
        reader.i32().map(|id| if id == -2 { Self::Keep } else { Self::To(NodeId::from_wire(id)) })
    }

    fn write(&self, writer: &mut Writer<'_>, _: i16) {
        writer.i32(match *self {
            Self::Keep => -2,
            Self::To(leader) => NodeId::to_wire(leader),
        });
    }
}

//! Reading the other replicas of a partition, to repair ours or to compare it with theirs.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_client::Connection;
use ottla_protocol::fetch::{FetchRequest, FetchResponse, Fetched, NO_SESSION, Position};
use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, TopicKey};
use ottla_records::{Batch, BatchHeader, batches};
use ottla_replication::LogEnd;
use tokio::time::timeout;

use super::{Replicas, peers};

const FETCH_BYTES: i32 = 4 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// What a replica has from some offset on.
#[derive(Default)]
pub(super) struct PeerBatches {
    pub(super) log_start_offset: Offset,
    pub(super) bytes: Vec<u8>,
}

/// Each method returns `None` if the peer gives no answer.
pub(super) struct PeerReader<'a> {
    replicas: &'a Replicas,
    /// `None` for a peer that has failed, so that it costs one timeout.
    connections: BTreeMap<NodeId, Option<Connection>>,
}

impl<'a> PeerReader<'a> {
    pub(super) fn new(replicas: &'a Replicas) -> Self {
        Self { replicas, connections: BTreeMap::new() }
    }

    /// The other replicas, but for those whose broker has been unregistered.
    pub(super) fn list_peers(&self, id: PartitionId) -> Vec<NodeId> {
        let image = &self.replicas.hosted.load().image;
        let replicas = image.partition(id).into_iter().flat_map(|described| described.replicas.iter().copied());
        replicas.filter(|&peer| peer != self.replicas.settings.node_id && image.broker(peer).is_some()).collect()
    }

    /// The peer's intact batches from `offset` on, whether or not they are committed.
    pub(super) async fn read_intact(&mut self, peer: NodeId, id: PartitionId, offset: Offset) -> Option<PeerBatches> {
        match self.fetch(peer, id, offset, None, true).await? {
            Ok(Fetched { log_start_offset, records, .. }) => {
                Some(PeerBatches { log_start_offset, bytes: records.unwrap_or_default() })
            }
            Err(ErrorCode::OffsetOutOfRange) => Some(PeerBatches::default()),
            Err(_) => None,
        }
    }

    /// The largest epoch in the peer's log that is not above `epoch`, and where it ends.
    pub(super) async fn find_epoch_end(&mut self, peer: NodeId, id: PartitionId, epoch: LeaderEpoch) -> Option<LogEnd> {
        let fetched = self.fetch(peer, id, Offset(i64::MAX), Some(epoch), true).await?.ok()?;
        Some(match fetched.diverging {
            Some(EpochEnd { epoch, offset }) => LogEnd { epoch: Some(epoch), offset },
            None => LogEnd { epoch: None, offset: fetched.log_start_offset },
        })
    }

    /// Whether the peer can serve a consumer all of its log.
    pub(super) async fn can_serve_all(&mut self, peer: NodeId, id: PartitionId) -> Option<bool> {
        let Fetched { log_start_offset: mut offset, high_watermark, .. } =
            self.fetch(peer, id, Offset(i64::MAX), None, true).await?.ok()?;
        while offset < high_watermark {
            let records = match self.fetch(peer, id, offset, None, false).await? {
                Ok(fetched) => fetched.records.unwrap_or_default(),
                Err(ErrorCode::KafkaStorageError | ErrorCode::CorruptMessage) => return Some(false),
                Err(_) => return None,
            };
            offset = parse_headers(&records).last()?.end_offset();
        }
        Some(true)
    }

    async fn fetch(
        &mut self,
        peer: NodeId,
        id: PartitionId,
        offset: Offset,
        last_epoch: Option<LeaderEpoch>,
        is_repair: bool,
    ) -> Option<Result<Fetched<Vec<u8>>, ErrorCode>> {
        self.replicas.hosted.load().image.broker(peer).filter(|broker| !broker.fenced)?;
        let max_bytes = FETCH_BYTES;
        let position = Position { leader_epoch: None, offset, last_epoch, log_start_offset: None, max_bytes };
        let partitions = vec![(TopicKey::Id(id.topic), id.index, position)];
        let request =
            FetchRequest { is_repair, max_bytes, session_epoch: NO_SESSION, partitions, ..Default::default() };
        let known = self.connections.insert(peer, None);
        let exchange = async {
            let mut connection = match known {
                Some(connection) => connection?,
                None => peers::connect(self.replicas, peer).await.ok()?,
            };
            Some((peers::fetch(&mut connection, &request).await.ok()?, connection))
        };
        let (body, connection) = timeout(REQUEST_TIMEOUT, exchange).await.ok()??;
        self.connections.insert(peer, Some(connection));
        Some(FetchResponse::decode(&body).ok()?.answers.pop()?.outcome.map(|fetched| Fetched {
            high_watermark: fetched.high_watermark,
            last_stable_offset: fetched.last_stable_offset,
            log_start_offset: fetched.log_start_offset,
            aborted: fetched.aborted,
            diverging: fetched.diverging,
            preferred_replica: fetched.preferred_replica,
            records: fetched.records.map(<[u8]>::to_vec),
        }))
    }
}

/// The headers of the leading batches whose CRC is valid.
pub(super) fn parse_headers(bytes: &[u8]) -> impl Iterator<Item = BatchHeader> {
    batches(bytes).map_while(|batch| Some(batch.and_then(Batch::verify).ok()?.header))
}

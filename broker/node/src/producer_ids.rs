//! Producer ids, from blocks that the controller hands out.

use std::ops::Range;
use std::time::Duration;

use ottla_protocol::messages::AllocateProducerIdsRequest;
use ottla_protocol::{BrokerEpoch, ErrorCode, NodeId, ProducerId};
use parking_lot::Mutex;

use crate::controller_channel::ControllerChannel;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct ProducerIds {
    channel: ControllerChannel,
    /// Held while it is being sent.
    request: tokio::sync::Mutex<AllocateProducerIdsRequest>,
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub(crate) fn new(channel: ControllerChannel, broker: NodeId, epoch: BrokerEpoch) -> Self {
        let request = AllocateProducerIdsRequest::default().with_broker_id(broker.into()).with_broker_epoch(epoch.0);
        Self { channel, request: request.into(), block: Mutex::new(0..0) }
    }

    /// An id that no producer of this cluster has had, if one is in stock.
    pub(crate) fn take(&self) -> Result<ProducerId, ErrorCode> {
        // Every client tries again after this error.
        self.block.lock().next().map(ProducerId).ok_or(ErrorCode::CoordinatorLoadInProgress)
    }

    /// Tries to get another block, if the last is used up.
    pub(crate) async fn stock(&self) {
        let stock = async {
            let request = self.request.lock().await;
            if self.block.lock().is_empty()
                && let Some(granted) = self.channel.send(&*request, TIMEOUT).await.ok().filter(|it| it.error_code == 0)
            {
                let start = granted.producer_id_start.0;
                *self.block.lock() = start..start + i64::from(granted.producer_id_len);
            }
        };
        let _ = tokio::time::timeout(TIMEOUT, stock).await;
    }
}

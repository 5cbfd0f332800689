//! Where partitions begin and end, as their leader says.

use ottla_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_protocol::messages::{BrokerId, ListOffsetsRequest};
use ottla_protocol::{Offset, Timestamp, TopicPartition};

use super::{Outcome, by_topic, check, in_order, partition_of};
use crate::Connection;

const CONSUMER: BrokerId = BrokerId(-1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Start,
    End(Isolation),
    /// The first record that is no older.
    Time(Timestamp),
}

/// How far a consumer may read. The numbers are the wire's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

impl Connection {
    /// Only a search by time can find nothing.
    pub async fn list_offsets(
        &mut self,
        partitions: &[TopicPartition],
        query: OffsetQuery,
    ) -> Outcome<Vec<Outcome<Option<Offset>>>> {
        let (timestamp, isolation) = match query {
            OffsetQuery::Start => (-2, Isolation::Uncommitted),
            OffsetQuery::End(isolation) => (-1, isolation),
            OffsetQuery::Time(time) => (time.0.max(0), Isolation::Uncommitted),
        };
        let asked = partitions.iter().map(|partition| {
            (partition, ListOffsetsPartition::default().with_partition_index(partition.index).with_timestamp(timestamp))
        });
        let topics =
            by_topic(asked).map(|(name, all)| ListOffsetsTopic::default().with_name(name).with_partitions(all));
        let request = ListOffsetsRequest::default()
            .with_replica_id(CONSUMER)
            .with_isolation_level(isolation as i8)
            .with_timeout_ms(self.allowance_ms())
            .with_topics(topics.collect());
        let response = self.send(&request).await?;
        let outcomes = response.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|found| {
                let outcome = check(found.error_code, &None).map(|()| Offset::from_wire(found.offset));
                (partition_of(&topic.name, found.partition_index), outcome)
            })
        });
        Ok(in_order(partitions.iter().cloned(), outcomes))
    }
}

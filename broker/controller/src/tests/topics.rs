use std::collections::BTreeSet;

use expect_test::expect;
use ottla_protocol::{NodeId, ProducerId};

use super::{Cluster, check};

#[test]
fn bad_topics_are_refused() {
    check(
        "",
        "start 1,2; create a default; create a 0x1; create a 1x0; create a 10001x1; create a,b 6000x1;
         create a 1x1; create c,c 1x1; create .. 1x1; create a/b 1x1; create __cluster_metadata 1x1;
         create x.y,x_y 1x1; create x_y 1x1; create c 1,9; create c 1,1; create c 1,2/1; create c 1x1 retention=1;
         create c 1x1 retention.ms=soon; create c 1x1 remote.storage.enable=true; kill 1,2; create c 1x1;
         create c 1",
        expect![[r#"
            start 1,2
            create a default         InvalidReplicationFactor: A replication factor of 3 needs 3 brokers, but the cluster has only 2.
            create a 0x1             InvalidPartitions: A topic needs at least 1 partition, not 0.
            create a 1x0             InvalidReplicationFactor: The replication factor must be at least 1, not 0.
            create a 10001x1         PolicyViolation: One request can create at most 10000 partitions.
            create a,b 6000x1        PolicyViolation: One request can create at most 10000 partitions.
            create a 1x1             TopicAlreadyExists: Topic 'a' already exists.
            create c,c 1x1           InvalidRequest: The request names topic 'c' more than once.
            create .. 1x1            InvalidTopicException: Topic name ".." is not allowed: it must be more than nothing, '.' or '..'.
            create a/b 1x1           InvalidTopicException: Topic name "a/b" is not allowed: use only ASCII letters, digits, '.', '_' and '-'.
            create __cluster_metadata 1x1 InvalidRequest: That name belongs to the metadata log.
            create x.y,x_y 1x1       InvalidTopicException: Topic name "x_y" is not allowed: it differs from topic 'x.y' only in '.' and '_', which metrics write alike.
            create x_y 1x1           InvalidTopicException: Topic name "x_y" is not allowed: it differs from topic 'x.y' only in '.' and '_', which metrics write alike.
            create c 1,9             InvalidReplicaAssignment: The replica assignment is invalid: broker 9 is not registered.
            create c 1,1             InvalidReplicaAssignment: The replica assignment is invalid: broker 1 has two replicas of one partition.
            create c 1,2/1           InvalidReplicaAssignment: The replica assignment is invalid: one partition has 1 replicas, and another 2.
            create c 1x1 retention=1 InvalidConfig: unknown setting retention; the nearest known one is retention.ms
            create c 1x1 retention.ms=soon InvalidConfig: invalid value "soon" for retention.ms: expected a whole number of at least -1
            create c 1x1 remote.storage.enable=true InvalidConfig: remote.storage.enable asks for tiered storage, which Ottla does not have
            kill 1,2
            create c 1x1             InvalidReplicationFactor: No broker is running that could lead a new partition.
            create c 1               InvalidReplicaAssignment: The replica assignment is invalid: a partition has no replica on a running broker.
        "#]],
    );
}

#[test]
fn topics_grow_and_go() {
    check(
        "",
        "start 1,2; create t 1,2; grow t 1; grow u 2; grow t 3 1,2; grow t 2 1; grow t 4; load; delete t,t;
         delete t; delete t; load",
        expect![[r#"
            start 1,2
            create t 1,2             leader=1 epoch=0 isr=1,2
            grow t 1                 InvalidPartitions: The topic has 1 partitions and can only gain more, so 1 is too few.
            grow u 2                 UnknownTopicOrPartition: Topic 'u' does not exist.
            grow t 3 1,2             InvalidReplicaAssignment: The replica assignment is invalid: it has 1 partitions, and 2 are added.
            grow t 2 1               InvalidReplicaAssignment: The replica assignment is invalid: one partition has 1 replicas, and another 2.
            grow t 4
            load                     2/4 2/4
            delete t,t               InvalidRequest: The request names topic 't' more than once.
            delete t
            delete t                 UnknownTopicOrPartition: Topic 't' does not exist.
            load                     0/0 0/0
        "#]],
    );
    check(
        "delete.topic.enable=false",
        "start 1; create a 1x1; delete a",
        expect![[r#"
            start 1
            create a 1x1
            delete a                 TopicDeletionDisabled: Topics cannot be deleted while delete.topic.enable is false.
        "#]],
    );
}

#[test]
fn load_is_spread_within_topics_and_across_them() {
    check(
        "",
        "start 1,2,3,4; create a 8x3; load; create b,c,d,e 1x1; load",
        expect![[r#"
            start 1,2,3,4
            create a 8x3
            load                     2/6 2/6 2/6 2/6
            create b,c,d,e 1x1
            load                     3/7 3/7 3/7 3/7
        "#]],
    );
}

#[test]
fn a_topic_can_be_created_while_a_broker_is_down() {
    check(
        "",
        "start 1,2,3; kill 1,2; create t 1x3",
        expect![[r#"
            start 1,2,3
            kill 1,2
            create t 1x3             leader=3 epoch=0 isr=3
        "#]],
    );
}

#[test]
fn settings_are_checked_and_stored_as_kafka_spells_them() {
    check(
        "",
        "start 1; create a 1x1 retention.ms=5; set a cleanup.policy+=COMPACT;
         set a cleanup.policy-=delete retention.ms; set a retention.ms+=1; set a segment.ms=1 segment.bytes=1;
         replace a flush.ms=7; set b flush.ms=7; set 1 log.retention.ms=1; set 1 log.dirs=/a;
         set 9 log.retention.ms=1; set 1 min.insync.replicas=1; set cluster min.insync.replicas;
         replace cluster message.max.bytes=9",
        expect![[r#"
            start 1
            create a 1x1 retention.ms=5
            set a cleanup.policy+=COMPACT {"cleanup.policy": "delete,compact", "retention.ms": "5"}
            set a cleanup.policy-=delete retention.ms {"cleanup.policy": "compact"}
            set a retention.ms+=1    InvalidConfig: retention.ms: only a list can be added to or taken from
            set a segment.ms=1 segment.bytes=1 InvalidConfig: invalid value "1" for segment.bytes: expected a whole number from 1048576 to 2147483647
            replace a flush.ms=7     {"flush.ms": "7"}
            set b flush.ms=7         UnknownTopicOrPartition: Topic 'b' does not exist.
            set 1 log.retention.ms=1 {"log.retention.ms": "1"}
            set 1 log.dirs=/a        InvalidRequest: log.dirs cannot be changed while the cluster runs: set it in the node's properties file
            set 9 log.retention.ms=1 BrokerIdNotRegistered: Broker 9 is not registered.
            set 1 min.insync.replicas=1 InvalidConfig: min.insync.replicas: with eligible leader replicas it has one value for all brokers, which cannot be deleted
            set cluster min.insync.replicas InvalidConfig: min.insync.replicas: with eligible leader replicas it has one value for all brokers, which cannot be deleted
            replace cluster message.max.bytes=9 {"message.max.bytes": "9", "min.insync.replicas": "2"}
        "#]],
    );
}

#[test]
fn every_partition_spans_the_racks_however_uneven() {
    let mut cluster = Cluster::new("");
    for command in ["start 1,2,3,4 rack=a", "start 5,6 rack=b", "start 7 rack=c", "kill 7", "create t 60x3"] {
        cluster.run(command).unwrap();
    }
    let image = &cluster.standby;
    assert_eq!(image.partitions().len(), 60);
    for (_, partition) in image.partitions() {
        let racks: BTreeSet<_> = partition.replicas.iter().map(|&id| &image.broker(id).unwrap().rack).collect();
        assert_eq!(racks.len(), 3, "{partition:?}");
    }
}

#[test]
fn producer_ids_are_never_given_twice() {
    let mut cluster = Cluster::new("");
    cluster.run("start 1").unwrap();
    for expected in [0, 1000] {
        let decision = cluster.controller.allocate_producer_ids(NodeId(1), cluster.epoch(NodeId(1))).unwrap();
        assert_eq!(cluster.commit(decision), ProducerId(expected));
        cluster.run("failover").unwrap();
    }
}

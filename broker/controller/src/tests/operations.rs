//! What administrators ask for: reassignments, elections, feature levels and forgetting nodes.

use expect_test::expect;

use super::check;

#[test]
fn a_move_ends_when_the_new_replicas_are_in_sync() {
    check(
        "",
        "start 1,2,3,4,5; create t 1,2,3; move 4,5,3; move 4,5,3; isr 1,2,3,4; isr 1,2,3,4,5; load",
        expect![[r#"
            start 1,2,3,4,5
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            move 4,5,3               leader=1 epoch=0 isr=1,2,3 adding=4,5 removing=1,2
            move 4,5,3
            isr 1,2,3,4              leader=1 epoch=0 isr=1,2,3,4 adding=4,5 removing=1,2
            isr 1,2,3,4,5            NewLeaderElected: The change was made, and another broker now leads. leader=4 epoch=1 isr=3,4,5
            load                     0/0 0/0 0/1 1/1 0/1
        "#]],
    );
}

#[test]
fn a_move_waits_rather_than_end_below_min_isr() {
    check(
        "",
        "start 1,2,3,4; create t 1,2,3; isr 1,2; move 4,3; isr 1,2,4; isr 1,2,3,4",
        expect![[r#"
        start 1,2,3,4
        create t 1,2,3           leader=1 epoch=0 isr=1,2,3
        isr 1,2                  leader=1 epoch=0 isr=1,2
        move 4,3                 leader=1 epoch=0 isr=1,2 adding=4 removing=1,2
        isr 1,2,4                leader=1 epoch=0 isr=1,2,4 adding=4 removing=1,2
        isr 1,2,3,4              NewLeaderElected: The change was made, and another broker now leads. leader=4 epoch=1 isr=3,4
    "#]],
    );
}

#[test]
fn a_new_target_drops_what_was_being_added_in_vain() {
    check(
        "",
        "start 1,2,3,4; create t 1,2; move 1,3; move 1,4; cancel; cancel; load",
        expect![[r#"
        start 1,2,3,4
        create t 1,2             leader=1 epoch=0 isr=1,2
        move 1,3                 leader=1 epoch=0 isr=1,2 adding=3 removing=2
        move 1,4                 leader=1 epoch=1 isr=1,2 adding=4 removing=2
        cancel                   leader=1 epoch=2 isr=1,2
        cancel                   NoReassignmentInProgress: The partition is not being reassigned.
        load                     1/1 0/1 0/0 0/0
    "#]],
    );
}

#[test]
fn cancelling_never_drops_the_only_complete_replica() {
    check(
        "min.insync.replicas=1",
        "start 1,2,3; create t 1; move 2,3; isr 1,2; kill 1; cancel; start 1; isr 2,1; cancel",
        expect![[r#"
            start 1,2,3
            create t 1               leader=1 epoch=0 isr=1
            move 2,3                 leader=1 epoch=0 isr=1 adding=2,3 removing=1
            isr 1,2                  leader=1 epoch=0 isr=1,2 adding=2,3 removing=1
            kill 1                   leader=2 epoch=1 isr=2 adding=2,3 removing=1
            cancel                   InvalidReplicaAssignment: The replica assignment is invalid: only the new replicas hold all records, so going back would lose some.
            start 1
            isr 2,1                  leader=2 epoch=1 isr=2,1 adding=2,3 removing=1
            cancel                   leader=1 epoch=2 isr=1
        "#]],
    );
}

#[test]
fn a_bad_target_changes_nothing() {
    check(
        "",
        "start 1,2,3; move 1; create t 1,2; move 1,9; move 1,1; move ,; move-only 1,2,3; move-only 2,1; elect preferred",
        expect![[r#"
            start 1,2,3
            move 1                   UnknownTopicOrPartition: Topic 't' does not exist.
            create t 1,2             leader=1 epoch=0 isr=1,2
            move 1,9                 InvalidReplicaAssignment: The replica assignment is invalid: broker 9 is not registered.
            move 1,1                 InvalidReplicaAssignment: The replica assignment is invalid: broker 1 has two replicas of one partition.
            move ,                   InvalidReplicaAssignment: The replica assignment is invalid: a partition has no replicas.
            move-only 1,2,3          InvalidReplicationFactor: The replication factor would change from 2 to 3.
            move-only 2,1
            elect preferred          leader=2 epoch=1 isr=1,2
        "#]],
    );
}

#[test]
fn elections_on_request() {
    check(
        "auto.leader.rebalance.enable=false",
        "start 1,2; create t 1,2 min.insync.replicas=1; elect preferred; elect unclean; kill 1; elect preferred; kill 2; elect unclean; start 1; elect unclean",
        expect![[r#"
            start 1,2
            create t 1,2 min.insync.replicas=1 leader=1 epoch=0 isr=1,2
            elect preferred          ElectionNotNeeded: The partition has the leader that this election would give it.
            elect unclean            ElectionNotNeeded: The partition has the leader that this election would give it.
            kill 1                   leader=2 epoch=1 isr=2
            elect preferred          PreferredLeaderNotAvailable: The preferred replica is not running, or not in sync.
            kill 2                   leader=none epoch=2 isr= elr=2 last=2
            elect unclean            EligibleLeadersNotAvailable: No replica of the partition is running.
            start 1
            elect unclean            leader=1 epoch=3 isr=1 recovering
        "#]],
    );
}

#[test]
fn nothing_waits_for_an_unregistered_broker() {
    check(
        "",
        "start 1,2; create t 1,2; kill 2; unregister 2; unregister 2; start 2 blank; isr 1,2",
        expect![[r#"
        start 1,2
        create t 1,2             leader=1 epoch=0 isr=1,2
        kill 2                   leader=1 epoch=0 isr=1 elr=2
        unregister 2             leader=1 epoch=0 isr=1
        unregister 2             BrokerIdNotRegistered: Broker 2 is not registered.
        start 2 blank
        isr 1,2                  leader=1 epoch=0 isr=1,2
    "#]],
    );
}

#[test]
fn feature_levels_rise_only_with_every_node() {
    check(
        "elr=0",
        "start 1; start 2 old; upgrade elr=1; upgrade elr=1 metadata.version=25; set cluster; upgrade metadata.version=33; unregister 2; upgrade metadata.version=31; upgrade metadata.version=30; downgrade metadata.version=30; downgrade metadata.version=29; downgrade kraft.version=0; upgrade share.version=1",
        expect![[r#"
            start 1
            start 2 old
            upgrade elr=1            InvalidUpdateVersion: eligible.leader.replicas.version cannot be set to 1: eligible.leader.replicas.version 1 needs release version 4.0-IV1 or later.
            upgrade elr=1 metadata.version=25
            set cluster              {"min.insync.replicas": "2"}
            upgrade metadata.version=33 InvalidUpdateVersion: metadata.version cannot be set to 33: broker 2 does not support it; upgrade or unregister that node.
            unregister 2
            upgrade metadata.version=31
            upgrade metadata.version=30 InvalidUpdateVersion: metadata.version cannot be set to 30: it is at 31, so ask for a downgrade.
            downgrade metadata.version=30
            downgrade metadata.version=29 InvalidUpdateVersion: metadata.version cannot be set to 29: levels below 30 cannot hold what the cluster has stored.
            downgrade kraft.version=0 InvalidUpdateVersion: kraft.version cannot be set to 0: levels below 1 cannot hold what the cluster has stored.
            upgrade share.version=1  InvalidUpdateVersion: share.version cannot be set to 1: share.version 1 is not supported: the levels are 0 to 0.
        "#]],
    );
}

#[test]
fn turning_the_elr_off_forgets_no_complete_replica() {
    check(
        "",
        "start 1,2; create t 1,2; kill 1,2; downgrade elr=0; failover; start 2",
        expect![[r#"
        start 1,2
        create t 1,2             leader=1 epoch=0 isr=1,2
        kill 1,2                 leader=none epoch=1 isr= elr=1,2 last=1
        downgrade elr=0
        failover                 leader=none epoch=1 isr=1,2 last=1
        start 2                  leader=2 epoch=2 isr=2
    "#]],
    );
}

use expect_test::expect;

use super::check;

#[test]
fn a_stale_replica_leads_only_by_setting() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 3; kill 2; kill 1; start 3; wait 20000;
         set t unclean.leader.election.enable=true; start 1; isr 3,1",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 3                   leader=1 epoch=0 isr=1,2
            kill 2                   leader=1 epoch=0 isr=1 elr=2
            kill 1                   leader=none epoch=1 isr= elr=1,2 last=1
            start 3
            wait 20000
            set t unclean.leader.election.enable=true {"unclean.leader.election.enable": "true"} leader=3 epoch=2 isr=3 recovering
            start 1
            isr 3,1                  leader=3 epoch=2 isr=3,1
        "#]],
    );
}

#[test]
fn an_eligible_replica_leads_when_the_last_leader_has_lost_records() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 3; kill 2; kill 1; start 1 unclean; start 2",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 3                   leader=1 epoch=0 isr=1,2
            kill 2                   leader=1 epoch=0 isr=1 elr=2
            kill 1                   leader=none epoch=1 isr= elr=1,2 last=1
            start 1 unclean          leader=none epoch=1 isr= elr=2 last=1
            start 2                  leader=2 epoch=2 isr=2
        "#]],
    );
}

#[test]
fn without_an_elr_a_blank_broker_still_waits_for_an_intact_one() {
    check(
        "elr=0",
        "start 1,2,3; create t 1,2,3; kill 1,2,3; start 1 blank; start 2",
        expect![[r#"
        start 1,2,3
        create t 1,2,3           leader=1 epoch=0 isr=1,2,3
        kill 1,2,3               leader=none epoch=1 isr=1,2,3
        start 1 blank            leader=none epoch=1 isr=2,3
        start 2                  leader=2 epoch=2 isr=2
    "#]],
    );
}

#[test]
fn brokers_that_die_together_all_stay_eligible() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 1,2,3; start 3",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 1,2,3               leader=none epoch=1 isr= elr=1,2,3 last=1
            start 3                  leader=3 epoch=2 isr=3 elr=1,2
        "#]],
    );
    check(
        "elr=0",
        "start 1,2,3; create t 1,2,3; kill 1,2,3; start 3",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 1,2,3               leader=none epoch=1 isr=1,2,3
            start 3                  leader=3 epoch=2 isr=3
        "#]],
    );
}

#[test]
fn without_an_elr_the_last_member_of_the_isr_is_awaited() {
    check(
        "elr=0",
        "start 1,2,3; create t 1,2,3; kill 3; kill 2; kill 1; start 2; start 1",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 3                   leader=1 epoch=0 isr=1,2
            kill 2                   leader=1 epoch=0 isr=1
            kill 1                   leader=none epoch=1 isr=1
            start 2
            start 1                  leader=1 epoch=2 isr=1
        "#]],
    );
}

#[test]
fn with_no_complete_replica_the_last_leader_returns_unless_its_disk_is_blank() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 1,2,3; start 2,3 unclean; start 1 unclean",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 1,2,3               leader=none epoch=1 isr= elr=1,2,3 last=1
            start 2,3 unclean        leader=none epoch=1 isr= elr=1 last=1
            start 1 unclean          leader=1 epoch=2 isr=1 recovering
        "#]],
    );
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 1,2,3; start 2,3 unclean; start 1 blank",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 1,2,3               leader=none epoch=1 isr= elr=1,2,3 last=1
            start 2,3 unclean        leader=none epoch=1 isr= elr=1 last=1
            start 1 blank            leader=none epoch=1 isr=
        "#]],
    );
    check(
        "",
        "start 1; create t 1; kill 1; start 1 blank",
        expect![[r#"
            start 1
            create t 1               leader=1 epoch=0 isr=1
            kill 1                   leader=none epoch=1 isr= elr=1 last=1
            start 1 blank            leader=1 epoch=2 isr=1 recovering
        "#]],
    );
}

#[test]
fn a_new_minimum_clears_the_elr_where_a_leader_could_commit_without_it() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 3; kill 2; set t min.insync.replicas=1; kill 1;
         set t min.insync.replicas=2; start 1",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 3                   leader=1 epoch=0 isr=1,2
            kill 2                   leader=1 epoch=0 isr=1 elr=2
            set t min.insync.replicas=1 {"min.insync.replicas": "1"} leader=1 epoch=0 isr=1
            kill 1                   leader=none epoch=1 isr= elr=1 last=1
            set t min.insync.replicas=2 {"min.insync.replicas": "2"}
            start 1                  leader=1 epoch=2 isr=1
        "#]],
    );
}

#[test]
fn an_isr_change_is_a_compare_and_set() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; isr 1,2; isr 1,2,3 old-leader; isr 1,2,3 old-leader-epoch;
         isr 1,2,3 old-partition-epoch; isr 1,2,3 new-partition-epoch; isr 2,3; isr 1,2,2; isr 1,2,3",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            isr 1,2                  leader=1 epoch=0 isr=1,2
            isr 1,2,3 old-leader     StaleBrokerEpoch: Broker 1 is not registered in epoch 4.
            isr 1,2,3 old-leader-epoch FencedLeaderEpoch: The leader epoch has passed.
            isr 1,2,3 old-partition-epoch InvalidUpdateVersion: The partition epoch has passed.
            isr 1,2,3 new-partition-epoch NotController: This node is not the active controller.
            isr 2,3                  InvalidRequest: An ISR is the leader and other replicas, each once.
            isr 1,2,2                InvalidRequest: An ISR is the leader and other replicas, each once.
            isr 1,2,3                leader=1 epoch=0 isr=1,2,3
        "#]],
    );
}

#[test]
fn a_fenced_or_stopping_broker_neither_joins_the_isr_nor_leads() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 2; isr 1,2,3; stop 3; isr 1,3; kill 1",
        expect![[r#"
        start 1,2,3
        create t 1,2,3           leader=1 epoch=0 isr=1,2,3
        kill 2                   leader=1 epoch=0 isr=1,3
        isr 1,2,3                IneligibleReplica: Broker 2 is fenced, is stopping or has restarted.
        stop 3                   wait leader=1 epoch=0 isr=1 elr=3
        isr 1,3                  IneligibleReplica: Broker 3 is fenced, is stopping or has restarted.
        kill 1                   leader=none epoch=1 isr= elr=1,3 last=1
    "#]],
    );
}

#[test]
fn a_proposal_from_before_a_restart_is_refused() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 3; start 3 unclean; isr 1,2,3 old-follower; isr 1,2,3",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 3                   leader=1 epoch=0 isr=1,2
            start 3 unclean
            isr 1,2,3 old-follower   IneligibleReplica: Broker 1 is fenced, is stopping or has restarted.
            isr 1,2,3                leader=1 epoch=0 isr=1,2,3
        "#]],
    );
}

#[test]
fn silence_fences_quickly_only_with_evidence() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; mute 1; wait 2500; wait 500",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            mute 1
            wait 2500
            wait 500                 leader=2 epoch=1 isr=2,3
        "#]],
    );
    check(
        "",
        "start 1,2,3; create t 1,2,3; mute 1,2; wait 8500; wait 500",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            mute 1,2
            wait 8500
            wait 500                 leader=3 epoch=1 isr=3 elr=1,2
        "#]],
    );
    check(
        "",
        "start 1 java; start 2,3; create t 1,2,3; mute 1; wait 8500; wait 500",
        expect![[r#"
            start 1 java
            start 2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            mute 1
            wait 8500
            wait 500                 leader=2 epoch=1 isr=2,3
        "#]],
    );
    check(
        "broker.session.timeout.ms=1000",
        "start 1,2,3; create t 1,2,3; mute 1,2; wait 500; wait 500",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            mute 1,2
            wait 500
            wait 500                 leader=3 epoch=1 isr=3 elr=1,2
        "#]],
    );
}

#[test]
fn a_pause_of_the_controller_fences_nobody() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; freeze 5000; wait 5000",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            freeze 5000
            wait 5000
        "#]],
    );
}

#[test]
fn a_new_process_waits_for_the_old_one_to_be_gone() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; start 1; failover; start 1 blank; start 1; start 4 copy; start 4 old",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            start 1                  DuplicateBrokerRegistration: Another process is alive as broker 1.
            failover
            start 1 blank            DuplicateBrokerRegistration: Another process is alive as broker 1.
            start 1                  leader=2 epoch=1 isr=2,3
            start 4 copy             InvalidRegistration: The data directory is a copy of broker 1's.
            start 4 old              UnsupportedVersion: The cluster has metadata.version at level 33, which the broker does not support.
        "#]],
    );
}

#[test]
fn a_broker_stays_fenced_until_it_has_seen_its_registration() {
    check(
        "",
        "start 1; create t 1; kill 1; stall 1; start 1; wait 1000; resume; wait 500",
        expect![[r#"
            start 1
            create t 1               leader=1 epoch=0 isr=1
            kill 1                   leader=none epoch=1 isr= elr=1 last=1
            stall 1
            start 1
            wait 1000
            resume
            wait 500                 leader=1 epoch=2 isr=1
        "#]],
    );
}

#[test]
fn a_controlled_shutdown_ends_when_all_have_seen_the_new_leaders() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; stall 3; stop 1; wait 500; stop 1; failover; resume; stop 1; wait 500; stop 1",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            stall 3
            stop 1                   wait leader=2 epoch=1 isr=2,3
            wait 500
            stop 1                   wait
            failover
            resume
            stop 1                   wait
            wait 500
            stop 1                   go
        "#]],
    );
}

#[test]
fn leadership_returns_to_the_preferred_replica() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 1; start 1; wait 2000; isr 2,3,1; wait 1000",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 1                   leader=2 epoch=1 isr=2,3
            start 1
            wait 2000
            isr 2,3,1                leader=2 epoch=1 isr=2,3,1
            wait 1000                leader=1 epoch=2 isr=2,3,1
        "#]],
    );
    check(
        "auto.leader.rebalance.enable=false",
        "start 1,2,3; create t 1,2,3; kill 1; start 1; isr 2,3,1; wait 5000",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 1                   leader=2 epoch=1 isr=2,3
            start 1
            isr 2,3,1                leader=2 epoch=1 isr=2,3,1
            wait 5000
        "#]],
    );
}

#[test]
fn a_lost_replica_leaves_the_isr_and_the_elr() {
    check(
        "",
        "start 1,2,3; create t 1,2,3; kill 3; report 1 lost; kill 2; nominate 1 1; report 1 online; start 2",
        expect![[r#"
        start 1,2,3
        create t 1,2,3           leader=1 epoch=0 isr=1,2,3
        kill 3                   leader=1 epoch=0 isr=1,2
        report 1 lost            leader=2 epoch=1 isr=2
        kill 2                   leader=none epoch=2 isr= elr=2 last=2
        nominate 1 1             InvalidRequest: A nomination names one replica, and only while none is complete.
        report 1 online
        start 2                  leader=2 epoch=3 isr=2
    "#]],
    );
}

#[test]
fn without_an_elr_the_lost_last_member_of_the_isr_nominates_its_successor() {
    check(
        "elr=0",
        "start 1,2,3; create t 1,2,3; kill 3; kill 2; kill 1; start 1 blank lost; start 3; nominate 3 3; nominate 1 2;
         start 2; nominate 1 2",
        expect![[r#"
            start 1,2,3
            create t 1,2,3           leader=1 epoch=0 isr=1,2,3
            kill 3                   leader=1 epoch=0 isr=1,2
            kill 2                   leader=1 epoch=0 isr=1
            kill 1                   leader=none epoch=1 isr=1
            start 1 blank lost
            start 3
            nominate 3 3             InvalidRequest: Only the leader can change the ISR.
            nominate 1 2             IneligibleReplica: Broker 2 is fenced, is stopping or has restarted.
            start 2
            nominate 1 2             leader=2 epoch=2 isr=2 recovering
        "#]],
    );
}

#[test]
fn a_lost_replica_leads_once_it_reports_a_directory_or_by_an_unclean_election() {
    let script = "start 1,2; create t 1,2; kill 1,2; start 2 unclean; kill 2; start 1 lost";
    check(
        "",
        &format!("{script}; report 1 online"),
        expect![[r#"
        start 1,2
        create t 1,2             leader=1 epoch=0 isr=1,2
        kill 1,2                 leader=none epoch=1 isr= elr=1,2 last=1
        start 2 unclean          leader=none epoch=1 isr= elr=1 last=1
        kill 2
        start 1 lost             leader=none epoch=1 isr= last=1
        report 1 online          leader=1 epoch=2 isr=1 recovering
    "#]],
    );
    check(
        "elr=0",
        &format!("{script}; elect unclean"),
        expect![[r#"
        start 1,2
        create t 1,2             leader=1 epoch=0 isr=1,2
        kill 1,2                 leader=none epoch=1 isr=1,2
        start 2 unclean          leader=none epoch=1 isr=1
        kill 2
        start 1 lost
        elect unclean            leader=1 epoch=2 isr=1 recovering
    "#]],
    );
}

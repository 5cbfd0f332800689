//! What most stories begin and end with: topic `t`, of one partition.

use ottla_protocol::{NodeId, Offset};
use ottla_sim::{Shown, Sim};

pub(crate) async fn shown(sim: &Sim, what: &str, holds: impl Fn(&Shown) -> bool) -> Shown {
    let (mut client, mut last) = (sim.client(), None);
    sim.until(what, async || {
        last = client.describe("t", 0).await.ok().filter(&holds);
        last.is_some()
    })
    .await;
    last.unwrap()
}

/// Makes topic `t` with one record, and returns its leader and followers.
pub(crate) async fn topic(sim: &Sim) -> [NodeId; 3] {
    sim.client().create_topic("t", 1, &[]).await;
    sim.client().write("t", "on all").await;
    shown(sim, "the preferred leader", |t| t.leader == Some(t.replicas[0])).await.replicas.try_into().unwrap()
}

pub(crate) fn log_of(sim: &Sim, broker: NodeId) -> Vec<u8> {
    let mut bytes = Vec::new();
    sim.node(broker, |node| {
        node.visit_replicas(|replica| {
            if &*replica.name.topic == "t" {
                bytes = replica.log.read(Offset(0), usize::MAX).unwrap();
            }
        });
    });
    bytes
}

pub(crate) fn assert_replicas_equal(sim: &Sim) {
    let [first, second, third] = [1, 2, 3].map(|id| log_of(sim, NodeId(id)));
    assert!(!first.is_empty() && first == second && first == third);
}

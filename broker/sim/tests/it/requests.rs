//! Whatever a client sends, the node goes on serving others.

use bytes::BytesMut;
use ottla_protocol::{ApiKey, NodeId};
use ottla_sim::Plan;

use crate::scene::*;

/// Bytes that are mostly small counts, names that exist and extreme numbers, so that many get past the decoder.
fn body(dice: &mut fastrand::Rng, out: &mut BytesMut) {
    const PIECES: [&[u8]; 12] = [
        &[0],
        &[1],
        &[2],
        b"\x02t",
        b"\0\x01t",
        &[0; 4],
        &[0, 0, 0, 1],
        &[0; 8],
        &[255; 2],
        &[255; 4],
        &[127, 255, 255, 255],
        &[128, 0, 0, 0],
    ];
    for _ in 0..dice.usize(..24) {
        out.extend_from_slice(PIECES[dice.usize(..PIECES.len())]);
    }
    out.extend_from_slice(&[0; 40]);
}

#[test]
fn arbitrary_requests_stop_no_node() {
    Plan { controllers: 1..=1, ..Plan::new(1) }.with("delete.topic.enable=false").run(async |sim| {
        topic(sim).await;
        let (mut dice, mut client, mut answered) = (fastrand::Rng::with_seed(1), sim.client(), 0);
        // It takes an id from anyone, and means it.
        let keys: Vec<_> = ApiKey::iter().filter(|&key| key != ApiKey::UnregisterBroker).collect();
        for _ in 0..6000 {
            let key = keys[dice.usize(..keys.len())];
            let (broker, version) = (NodeId(dice.i32(1..=3)), dice.i16(0..=key.valid_versions().max));
            answered += usize::from(client.send_raw(broker, key, version, |out| body(&mut dice, out)).await.is_ok());
        }
        assert!(answered > 500, "only {answered} requests were well formed");
        sim.client().create_topic("after", 1, &[]).await;
        sim.client().write("after", "served").await;
    });
}

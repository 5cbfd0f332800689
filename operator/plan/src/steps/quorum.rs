//! Makes the voters those that are declared, one change at a time (KIP-853). New ones join before old ones leave.

use std::collections::BTreeMap;

use ottla_operator_api::Role;

use super::Pass;
use crate::live::{Quorum, Replica};
use crate::safety::majority;
use crate::topology::controller_address;
use crate::verdict::list;
use crate::{Action, Request, Verdict, Wait};

pub(super) fn change(pass: &mut Pass) -> Result<(), Verdict> {
    let Ok(quorum) = pass.quorum() else { return Ok(()) };
    let (topology, identity) = (pass.topology, pass.topology.identity);
    // Each with its address, once it is fit to be added.
    let ours = topology.staying(Role::Controller);
    let ours = ours.map(|node| (node.id, node.is_ready().then(|| controller_address(&node.name, &topology.namespace))));
    let mut wanted: BTreeMap<_, _> = ours.collect();
    let voters = quorum.voters.iter().filter(|voter| topology.foreign_stay && identity.is_foreign(voter.id));
    wanted.extend(voters.map(|voter| (voter.id, None)));
    let returning = quorum.controllers.iter().filter(|(id, _)| identity.hands_back() && identity.is_foreign(**id));
    wanted.extend(returning.filter(|(id, _)| quorum.candidate(**id).is_some()).map(|(id, at)| (*id, Some(at.clone()))));

    for (&id, address) in &wanted {
        let (Some(&Replica { directory, .. }), Some(address)) = (quorum.candidate(id), address.clone()) else {
            continue;
        };
        // An id has one vote, so a lost volume's must go before its successor gets one.
        if let Some(lost) = quorum.voter(id) {
            return remove(pass, quorum, lost);
        }
        return request(
            pass,
            Request::AddVoter { id, directory, listener: identity.kafka_name("controller"), address },
        );
    }
    if let Some(join) = identity.join().filter(|_| identity.hands_back()) {
        let (back, all) = (wanted.keys().filter(|id| identity.is_foreign(**id)).count(), join.controllers.len());
        if back < all {
            return Wait::ChangingQuorum
                .because(format!("{back} of the {all} in join.controllers run and have caught up"));
        }
    }

    let missing: Vec<_> = wanted.keys().filter(|&&id| quorum.voter(id).is_none()).collect();
    let surplus = quorum.voters.iter().filter(|voter| !wanted.contains_key(&voter.id));
    // A voter that is down only raises the majority, so it goes first, and need not wait for its successor.
    let next = surplus.min_by_key(|voter| (voter.is_caught_up(), voter.id == quorum.leader, -voter.id));
    match next {
        Some(voter) if missing.is_empty() || !voter.is_caught_up() => remove(pass, quorum, voter),
        _ => Wait::ChangingQuorum.until("these controllers must catch up before they vote", missing),
    }
}

fn remove(pass: &mut Pass, quorum: &Quorum, voter: &Replica) -> Result<(), Verdict> {
    let (well, lagging): (Vec<&Replica>, Vec<_>) =
        quorum.voters.iter().filter(|other| other.id != voter.id).partition(|other| other.is_caught_up());
    if well.len() < majority(well.len() + lagging.len()) {
        let lagging = list(lagging.iter().map(|other| other.id));
        return Wait::ChangingQuorum.because(format!("voter {} cannot go while these lag: {lagging}", voter.id));
    }
    request(pass, Request::RemoveVoter { id: voter.id, directory: voter.directory })
}

fn request(pass: &mut Pass, request: Request) -> Result<(), Verdict> {
    let action = Action::Kafka(request);
    let message = format!("about to {action}");
    pass.disturb([action]);
    Wait::ChangingQuorum.because(message)
}

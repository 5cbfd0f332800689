//! The file `quorum-state`: one line of JSON, in version 0 for static voters and 1 for dynamic ones.
//!
//! We add a checksum as a field that Kafka ignores, and drops when it writes the file.

use ottla_protocol::{DirectoryId, LeaderEpoch, NodeId};
use ottla_raft::{Election, ReplicaKey, Voters};
use serde_json::{Value, json};

pub(super) const FILE: &str = "quorum-state";
const CHECKSUM_KEY: &str = "ottlaChecksum";

/// A `quorum-state` file that is not known to be damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StoredElection {
    pub(super) election: Election,
    /// False if the last writer was Kafka, or a release of ours that keeps no quorum checkpoint.
    pub(super) has_checksum: bool,
}

fn compute_checksum(Election { epoch, leader, voted_for }: Election) -> u32 {
    let directory = voted_for.and_then(|key| key.directory).unwrap_or_default();
    let (leader, voted_id) = (NodeId::to_wire(leader), NodeId::to_wire(voted_for.map(|key| key.id)));
    crc32c::crc32c(format!("{epoch} {leader} {voted_id} {directory}").as_bytes())
}

pub(super) fn encode(election: Election, kraft_version: i16, voters: &Voters) -> Vec<u8> {
    to_json(election, kraft_version, voters).to_string().into_bytes()
}

pub(super) fn to_json(mut election: Election, kraft_version: i16, voters: &Voters) -> Value {
    if let (0, Some(candidate)) = (kraft_version, &mut election.voted_for) {
        candidate.directory = None;
    }
    let mut state = json!({
        "leaderId": NodeId::to_wire(election.leader),
        "leaderEpoch": election.epoch.0,
        "votedId": NodeId::to_wire(election.voted_for.map(|key| key.id)),
        "data_version": kraft_version,
        CHECKSUM_KEY: compute_checksum(election),
    });
    if kraft_version == 0 {
        state["clusterId"] = json!("");
        state["appliedOffset"] = json!(0);
        state["currentVoters"] = voters.iter().map(|voter| json!({ "voterId": voter.key.id.0 })).collect();
    } else {
        let directory = election.voted_for.and_then(|key| key.directory).unwrap_or_default();
        state["votedDirectoryId"] = json!(directory.to_string());
    }
    state
}

pub(super) fn decode(bytes: &[u8]) -> Result<StoredElection, String> {
    from_json(&serde_json::from_slice(bytes).map_err(|error| error.to_string())?)
}

pub(super) fn from_json(state: &Value) -> Result<StoredElection, String> {
    let number = |key: &str| {
        state[key]
            .as_i64()
            .and_then(|number| i32::try_from(number).ok())
            .ok_or_else(|| format!("{key} is not a number"))
    };
    let directory = match number("data_version")? {
        0 => DirectoryId::ZERO,
        1 => state["votedDirectoryId"].as_str().unwrap_or_default().parse().map_err(|error| format!("{error}"))?,
        version => return Err(format!("data_version {version} is unknown")),
    };
    let directory = DirectoryId::from_wire(directory.0);
    let election = Election {
        epoch: LeaderEpoch::from_wire(number("leaderEpoch")?).unwrap_or_default(),
        leader: NodeId::from_wire(number("leaderId")?),
        voted_for: NodeId::from_wire(number("votedId")?).map(|id| ReplicaKey { id, directory }),
    };
    match (state.get(CHECKSUM_KEY), compute_checksum(election)) {
        (Some(stored), computed) if *stored != computed => {
            Err(format!("{CHECKSUM_KEY} is {stored}, but the epoch, leader and vote give {computed}"))
        }
        (stored, _) => Ok(StoredElection { election, has_checksum: stored.is_some() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dynamic_voters_remember_the_candidates_directory() {
        let candidate = ReplicaKey { id: NodeId(2), directory: Some(DirectoryId::from_random(9)) };
        let election = Election { epoch: LeaderEpoch(7), leader: None, voted_for: Some(candidate) };
        let decode = |bytes: &[u8]| decode(bytes).map(|stored| stored.election);
        assert_eq!(decode(&encode(election, 1, &Voters::default())), Ok(election));
        let voted_for = Some(ReplicaKey { directory: None, ..candidate });
        assert_eq!(decode(&encode(election, 0, &Voters::default())), Ok(Election { voted_for, ..election }));
    }

    #[test]
    fn no_flipped_bit_gives_another_election() {
        let voted_for = Some(ReplicaKey { id: NodeId(2), directory: Some(DirectoryId::from_random(9)) });
        let election = Election { epoch: LeaderEpoch(7), leader: Some(NodeId(2)), voted_for };
        let encoded = encode(election, 1, &Voters::default());
        for bit in 0..encoded.len() * 8 {
            let mut damaged = encoded.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&damaged).ok().is_none_or(|stored| stored.election == election), "bit {bit}");
        }
    }

    #[test]
    fn a_damaged_file_is_not_taken_for_no_vote() {
        for text in ["", "[]", r#"{"data_version":0,"leaderId":1,"leaderEpoch":3}"#, r#"{"data_version":2}"#] {
            assert!(decode(text.as_bytes()).is_err(), "{text}");
        }
    }
}

//! Fetch, for consumers and followers: a look at the partitions that have news, and a wait if that is not enough.

use std::time::Duration;

use bytes::BytesMut;
use ottla_log::FileRange;
use ottla_metadata::quotas::Quota;
use ottla_protocol::fetch::{FetchAnswer, FetchRequest, FetchResponse, Fetched};
use ottla_protocol::frame::{self, Header};
use ottla_protocol::{ErrorCode, messages};
use ottla_security::{Operation, Resource};
use tokio::time::{Instant, sleep_until};

use crate::call::{Api, CallError, Peer};
use crate::env::now;
use crate::replicas::Replicas;
use crate::replicas::reader::{Finding, Reader};
use crate::replicas::session::Session;
use crate::reply::{Reply, Splicer};

pub(crate) const API: Api = Api::of::<messages::FetchRequest>();
const HINTS_SINCE: i16 = 16;
/// Well within what clients give a request.
const QUOTA_WAIT_MAX: Duration = Duration::from_secs(10);
/// A client that has gone while another request waits behind its fetch is not noticed before this.
const WAIT_MAX: Duration = Duration::from_mins(10);

pub(crate) async fn handle(
    replicas: &Replicas,
    peer: &Peer,
    header: Header,
    mut request: FetchRequest,
) -> Result<Reply, CallError> {
    if !request.is_consumer() {
        let authorize = |acls: &_| peer.subject().authorize(acls, Operation::ClusterAction, Resource::Cluster);
        if replicas.with_image(|image| authorize(image.acls())).is_err() {
            let refuse = |(topic, index, _)| FetchAnswer {
                topic,
                index,
                outcome: Err(ErrorCode::TopicAuthorizationFailed),
                leader: None,
            };
            let answers = request.partitions.into_iter().map(refuse).collect();
            return Ok(encode(peer, header, &FetchResponse { session: Ok(0), answers }));
        }
        peer.throttle.exempt();
    }
    if let Some((bytes_per_second, debt)) = peer.throttle.standing(Quota::Fetch) {
        // More at once would be followed by a pause that a consumer takes for a failure.
        request.max_bytes = request.max_bytes.min(bytes_per_second as i32);
        request.min_bytes = request.min_bytes.min(request.max_bytes);
        // Or a new connection would get around the pause.
        if !debt.is_zero() {
            sleep_until(Instant::now() + debt.min(QUOTA_WAIT_MAX)).await;
        }
    }
    let mut session =
        match replicas.sessions.open(&peer.subject().principal, &mut request, now(), || replicas.env.random()) {
            Ok(session) => session,
            Err(error) => return Ok(encode(peer, header, &FetchResponse { session: Err(error), answers: Vec::new() })),
        };
    let bytes_min = (request.min_bytes.max(0) as usize).min(replicas.settings.fetch_max_bytes);
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(WAIT_MAX);
    let (mut open, mut is_over) = (peer.open.clone(), request.max_wait_ms <= 0 || session.is_empty());
    let mut reader = Reader::new(replicas, peer, &request, header.version);
    let findings = loop {
        let look = reader.look(&mut session).await;
        if is_over || look.is_urgent || look.bytes >= bytes_min {
            break look.findings;
        }
        // A slot that has only a new high watermark stays due, and is reported with whatever ends the wait.
        look.findings.iter().for_each(|finding| session.make_due(finding.slot));
        let alarm = look.held_until.map_or(deadline, |at| deadline.min(at.into()));
        tokio::select! {
            biased;
            () = session.inbox.wake.notified() => {}
            () = sleep_until(alarm) => is_over = alarm == deadline,
            _ = open.changed() => return Err(CallError::Abandoned),
        }
    };
    reader.charge(&findings);
    let mut response = conclude(&mut session, findings, request.follower.is_some());
    replicas.sessions.keep(session, now());
    for answer in response.answers.iter_mut().filter(|_| header.version >= HINTS_SINCE) {
        if let Err(ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch) = answer.outcome {
            answer.leader = replicas.hosted.load().leader_hint(&answer.topic, answer.index, &peer.listener);
        }
    }
    Ok(encode(peer, header, &response))
}

fn conclude(session: &mut Session, findings: Vec<Finding>, is_follower: bool) -> FetchResponse<FileRange> {
    let (mut answers, mut served) = (Vec::with_capacity(findings.len()), Vec::new());
    for Finding { slot: number, outcome, is_behind, .. } in findings {
        let is_plain = matches!(outcome, Ok(Fetched { diverging: None, preferred_replica: None, records: None, .. }));
        match is_plain {
            true if is_behind => session.make_due(number),
            true => {}
            // Said again until the fetcher moves on, but after those that did not fit this time.
            false => served.push(number),
        }
        let slot = session.slot(number);
        if let Ok(Fetched { records: Some(records), .. }) = &outcome {
            slot.note_sent(records.len, is_follower);
        }
        let told = outcome.as_ref().ok().map(|fetched| (fetched.high_watermark, fetched.log_start_offset));
        if std::mem::replace(&mut slot.told, told) != told || !is_plain {
            answers.push(FetchAnswer { topic: slot.topic.clone(), index: slot.index, outcome, leader: None });
        }
    }
    served.into_iter().for_each(|number| session.make_due(number));
    FetchResponse { session: Ok(session.id), answers }
}

fn encode(peer: &Peer, header: Header, response: &FetchResponse<FileRange>) -> Reply {
    let ranges = response.answers.iter().filter_map(|answer| answer.outcome.as_ref().ok()?.records.as_ref());
    peer.throttle.charge(Quota::Fetch, ranges.clone().map(|records| records.len).sum::<usize>() as f64);
    let mut out = BytesMut::with_capacity(64 * (1 + response.answers.len()) + Splicer::copied_bytes(ranges));
    let (start, mut splicer) = (header.begin_response(&mut out), Splicer::default());
    response.encode(peer.throttle.millis(), header.version, &mut out, |writer, records| {
        writer.count(records.len);
        splicer.add(writer.buffer(), records);
    });
    frame::finish(&mut out, start, splicer.spliced_bytes());
    splicer.finish(out)
}

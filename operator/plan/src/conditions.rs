//! The conditions that `kubectl wait` and kstatus read.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use crate::Verdict;

pub(crate) struct Conditions<'a> {
    previous: &'a [Condition],
    pub(crate) generation: i64,
    now: Timestamp,
    pub(crate) all: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub(crate) fn new(previous: &'a [Condition], generation: Option<i64>, now: Timestamp, verdict: &Verdict) -> Self {
        let mut conditions = Conditions { previous, generation: generation.unwrap_or(0), now, all: Vec::new() };
        for (kind, holds) in [
            ("Ready", matches!(verdict, Verdict::Ready | Verdict::Hibernated)),
            ("Reconciling", matches!(verdict, Verdict::Waiting(..))),
            ("Stalled", matches!(verdict, Verdict::Stalled(..))),
        ] {
            let message = if holds || kind == "Ready" { verdict.message() } else { "" };
            conditions.push(kind, holds, &verdict.reason(), message);
        }
        conditions
    }

    /// Keeps the previous condition of type `kind`, if any, while there is no evidence for a new one.
    pub(crate) fn retain_previous(&mut self, kind: &str) {
        self.all.extend(self.previous.iter().find(|previous| previous.type_ == kind).cloned());
    }

    pub(crate) fn push(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.previous.iter().find(|previous| previous.type_ == kind && previous.status == status);
        self.all.push(Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: Some(self.generation),
            last_transition_time: unchanged.map_or(Time(self.now), |previous| previous.last_transition_time.clone()),
        });
    }
}

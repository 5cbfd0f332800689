//! Changes to topics, many to a request.

use ottla_client::Connection;
use ottla_client::admin::{AdminError, NewTopic, Outcome};
use ottla_operator_plan::topics::Change;
use ottla_protocol::ErrorCode;

use super::admin::config_edit;
use super::{Kafka, TOPICS_PER_REQUEST};

impl Kafka {
    /// The outcome of each change, in order. No two may be for one topic.
    pub(crate) async fn change_topics(&self, changes: &[(String, &Change)]) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        let all = async {
            if !changes.is_empty() {
                let mut controller = self.active_controller(self.quorum().await.ok().as_ref()).await?;
                for changes in changes.chunks(TOPICS_PER_REQUEST) {
                    outcomes.extend(send(&mut controller, changes).await?);
                }
            }
            Ok(())
        };
        let unanswered = all.await.and(Err(AdminError::Missing("no answer")));
        outcomes.resize(changes.len(), unanswered);
        // An earlier pass did it, and the broker that this one asked had yet to hear.
        let is_done = |error: &AdminError| {
            matches!(error.code(), Some(ErrorCode::TopicAlreadyExists | ErrorCode::UnknownTopicId))
        };
        outcomes
            .into_iter()
            .map(|outcome| outcome.or_else(|error| if is_done(&error) { Ok(()) } else { Err(error) }))
            .collect()
    }
}

async fn send(controller: &mut Connection, changes: &[(String, &Change)]) -> Outcome<Vec<Outcome>> {
    let (mut create, mut grow, mut edit, mut delete) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (name, change) in changes {
        match change {
            Change::Create { partitions, factor, settings } => create.push(NewTopic {
                name: name.clone(),
                partitions: *partitions,
                replication_factor: factor.map(|factor| factor as i16),
                settings: settings.clone(),
            }),
            Change::AddPartitions { total } => grow.push((name.clone(), *total)),
            Change::Configure(change) => edit.push(config_edit(change)),
            Change::Delete(id) => delete.push(*id),
        }
    }
    let mut created = if create.is_empty() { Vec::new() } else { controller.create_topics(&create).await? }.into_iter();
    let mut grown = if grow.is_empty() { Vec::new() } else { controller.grow_topics(&grow).await? }.into_iter();
    let mut edited = if edit.is_empty() { Vec::new() } else { controller.alter_configs(&edit).await? }.into_iter();
    let mut deleted = if delete.is_empty() { Vec::new() } else { controller.delete_topics(&delete).await? }.into_iter();
    let outcomes = changes.iter().filter_map(|(_, change)| match change {
        Change::Create { .. } => created.next(),
        Change::AddPartitions { .. } => grown.next(),
        Change::Configure(_) => edited.next(),
        Change::Delete(_) => deleted.next(),
    });
    Ok(outcomes.collect())
}

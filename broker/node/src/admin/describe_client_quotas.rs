//! DescribeClientQuotas.

use std::collections::BTreeMap;

use ottla_metadata::quotas::{CLIENT_ID, IP, USER};
use ottla_metadata::records::QuotaEntity;
use ottla_protocol::messages::describe_client_quotas_request::ComponentData;
use ottla_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use ottla_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use ottla_protocol::{ErrorCode, text};

use super::Admin;
use crate::call::Call;

/// What is asked of one part of an entity.
#[derive(Clone, Copy)]
enum Wanted<'a> {
    /// None is the default.
    Named(Option<&'a str>),
    Any,
}

pub(super) async fn handle(cx: &Admin, _: &Call, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    let filter = match filter(&request.components) {
        Ok(filter) => filter,
        Err((error, why)) => {
            return response.with_error_code(error.code()).with_error_message(Some(text(why))).with_entries(None);
        }
    };
    let is_wanted = |entity: &[QuotaEntity]| {
        let matching = entity.iter().filter(|part| match filter.get(part.entity_type.as_str()) {
            Some(Wanted::Named(name)) => *name == part.entity_name.as_deref(),
            other => other.is_some(),
        });
        matching.count() == filter.len() && (!request.strict || entity.len() == filter.len())
    };
    let (image, mut entities) = (cx.image(), BTreeMap::<_, Vec<_>>::new());
    for (entity, key, value) in image.quotas().iter().filter(|(entity, ..)| is_wanted(entity)) {
        entities.entry(entity).or_default().push(ValueData::default().with_key(text(key)).with_value(value));
    }
    let entries = entities.into_iter().map(|(entity, values)| {
        let parts = entity.iter().map(|part| {
            EntityData::default()
                .with_entity_type(text(&part.entity_type))
                .with_entity_name(part.entity_name.as_deref().map(text))
        });
        EntryData::default().with_entity(parts.collect()).with_values(values)
    });
    response.with_entries(Some(entries.collect()))
}

fn filter(components: &[ComponentData]) -> Result<BTreeMap<&str, Wanted<'_>>, (ErrorCode, &'static str)> {
    let (mut filter, invalid) = (BTreeMap::new(), |why| Err((ErrorCode::InvalidRequest, why)));
    for component in components {
        let kind = match component.entity_type.as_str() {
            kind @ (USER | CLIENT_ID | IP) => kind,
            "" => return invalid("An entity type cannot be empty."),
            _ => return Err((ErrorCode::UnsupportedVersion, "The entity types are user, client-id and ip.")),
        };
        let wanted = match (component.match_type, component._match.as_deref()) {
            (0, name @ Some(_)) | (1, name @ None) => Wanted::Named(name),
            (2, None) => Wanted::Any,
            _ => return invalid("An exact match has a name, and the other two kinds have none."),
        };
        if filter.insert(kind, wanted).is_some() {
            return invalid("The filter has an entity type more than once.");
        }
    }
    if filter.len() > 1 && filter.contains_key(IP) {
        invalid("An ip is never part of another entity.")
    } else {
        Ok(filter)
    }
}

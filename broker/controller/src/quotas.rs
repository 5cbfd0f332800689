//! Setting and removing client quotas.

use std::net::IpAddr;

use ottla_metadata::quotas::{CLIENT_ID, IP, Quota, USER};
use ottla_metadata::records::{ClientQuotaRecord, QuotaEntity};

use crate::configs::TEXT_BYTES_MAX;
use crate::draft::Draft;
use crate::rejection::repeated;
use crate::{Controller, Decision, Rejection};

#[derive(Clone, Debug)]
pub struct QuotaChange {
    /// Sorted.
    pub entity: Vec<QuotaEntity>,
    /// By key. None removes the quota.
    pub values: Vec<(String, Option<f64>)>,
}

impl Controller {
    /// Each entity changes whole or not at all. The reply has their outcomes, in order.
    pub fn alter_quotas(&self, changes: &[QuotaChange]) -> Decision<Vec<Result<(), Rejection>>> {
        let (twice, mut draft) = (repeated(changes.iter().map(|change| &change.entity)), self.draft());
        let outcomes = changes.iter().map(|change| match twice.contains(&change.entity) {
            true => Err(Rejection::Repeated("an entity".to_owned())),
            false => draft.alter_quotas(change),
        });
        let outcomes = outcomes.collect();
        draft.atomic(outcomes)
    }
}

impl Draft<'_> {
    fn alter_quotas(&mut self, QuotaChange { entity, values }: &QuotaChange) -> Result<(), Rejection> {
        let is_address = check_entity(entity)?;
        if let Some(key) = repeated(values.iter().map(|(key, _)| key)).first() {
            return Err(Rejection::Repeated(format!("quota {key}")));
        }
        for (key, value) in values {
            let checked = value.map_or(Ok(()), |value| check_value(key, value, is_address));
            checked.map_err(|problem| Rejection::Quota { key: key.clone(), problem })?;
        }
        for (key, value) in values {
            if self.image.quotas().get(entity.clone(), key) != *value {
                let (entity, key, remove) = (entity.clone(), key.clone(), value.is_none());
                self.push(ClientQuotaRecord { entity, key, value: value.unwrap_or_default(), remove });
            }
        }
        Ok(())
    }
}

/// Returns whether it is an address.
fn check_entity(entity: &[QuotaEntity]) -> Result<bool, Rejection> {
    let mut names = entity.iter().filter_map(|part| part.entity_name.as_deref());
    if names.clone().any(|name| !(1..=TEXT_BYTES_MAX).contains(&name.len())) {
        return Err(Rejection::Malformed("The name of an entity has 1 to 32767 bytes."));
    }
    match entity.iter().map(|part| part.entity_type.as_str()).collect::<Vec<_>>()[..] {
        [USER] | [CLIENT_ID] | [CLIENT_ID, USER] => Ok(false),
        [IP] if names.all(|name| name.parse::<IpAddr>().is_ok()) => Ok(true),
        [IP] => Err(Rejection::Malformed("An ip entity is named by its address.")),
        _ => Err(Rejection::Malformed("An entity is a user, a client-id, both of those, or an ip.")),
    }
}

fn check_value(key: &str, value: f64, is_address: bool) -> Result<(), &'static str> {
    let quota = Quota::ALL.into_iter().find(|&quota| quota.key() == key && (quota == Quota::Connection) == is_address);
    let is_whole = |max: f64| value <= max && value.fract() <= 1e-6 && value >= 1.0;
    match quota.ok_or("this kind of entity has no such quota")? {
        _ if value.is_nan() || value <= 0.0 => Err("it must be above 0"),
        Quota::Produce | Quota::Fetch if !is_whole(i64::MAX as f64) => Err("it must be a whole number of 64 bits"),
        Quota::Connection if !is_whole(i32::MAX.into()) => Err("it must be a whole number of 32 bits"),
        _ => Ok(()),
    }
}

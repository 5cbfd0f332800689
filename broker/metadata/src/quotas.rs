//! Client quotas: rates that are set for users, client ids and addresses.

use imbl::OrdMap;

use crate::records::{ClientQuotaRecord, QuotaEntity};

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
pub const IP: &str = "ip";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    /// Bytes of Produce requests a second.
    Produce,
    /// Bytes of Fetch responses a second.
    Fetch,
    /// Hundredths of one thread's time.
    Request,
    /// Partitions made or deleted a second.
    Mutation,
    /// New connections a second. It alone is set for addresses, and only for them.
    Connection,
}

impl Quota {
    pub const ALL: [Self; 5] = [Self::Produce, Self::Fetch, Self::Request, Self::Mutation, Self::Connection];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::Mutation => "controller_mutation_rate",
            Self::Connection => "connection_creation_rate",
        }
    }
}

impl QuotaEntity {
    /// No name is the default for all of its type.
    pub fn new(entity_type: &str, name: Option<&str>) -> Self {
        Self { entity_type: entity_type.to_owned(), entity_name: name.map(str::to_owned) }
    }
}

/// By entity, whose parts are sorted, and key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas(OrdMap<(Vec<QuotaEntity>, String), f64>);

impl Quotas {
    pub fn get(&self, mut entity: Vec<QuotaEntity>, key: &str) -> Option<f64> {
        entity.sort();
        self.0.get(&(entity, key.to_owned())).copied()
    }

    /// By entity.
    pub fn iter(&self) -> impl Iterator<Item = (&[QuotaEntity], &str, f64)> {
        self.0.iter().map(|((entity, key), value)| (&entity[..], key.as_str(), *value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// May be false although they are equal, but is never true if they are not.
    pub fn is(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }

    pub(crate) fn apply(&mut self, record: &ClientQuotaRecord) {
        let mut entity = record.entity.clone();
        entity.sort();
        let key = (entity, record.key.clone());
        if record.remove {
            self.0.remove(&key)
        } else {
            self.0.insert(key, record.value)
        };
    }
}

//! Which quota holds for a client, and the bucket that it shares with the others to whom the same one does.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_metadata::quotas::{CLIENT_ID, IP, Quota, Quotas, USER};
use ottla_metadata::records::QuotaEntity;
use parking_lot::Mutex;

use crate::Bucket;

const BURST: Duration = Duration::from_secs(1);

pub type SharedBucket = Arc<Mutex<Bucket>>;

/// Those of one node.
#[derive(Default)]
pub struct Buckets(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// A debt outlives its connections, or reconnecting would cancel it.
    buckets: BTreeMap<(Quota, Vec<QuotaEntity>), SharedBucket>,
    /// The size at which those that nobody needs are dropped.
    prune_at: usize,
}

impl Buckets {
    /// The most specific entity wins. A default gives each user or client id a bucket of its own.
    pub fn of_client(
        &self,
        quotas: &Quotas,
        quota: Quota,
        user: &str,
        client: &str,
        now: Instant,
    ) -> Option<SharedBucket> {
        let levels = |kind, name| [Some(QuotaEntity::new(kind, Some(name))), Some(QuotaEntity::new(kind, None)), None];
        let entities = levels(USER, user).into_iter().flat_map(|user| {
            levels(CLIENT_ID, client).map(|client| Vec::from_iter(user.clone().into_iter().chain(client)))
        });
        let (entity, rate) =
            entities.into_iter().find_map(|entity| Some((entity.clone(), quotas.get(entity, quota.key())?)))?;
        let name_of = |part: &QuotaEntity| if part.entity_type == USER { user } else { client };
        let owner = entity.iter().map(|part| QuotaEntity::new(&part.entity_type, Some(name_of(part)))).collect();
        Some(self.bucket(quota, owner, rate, now))
    }

    pub fn of_address(&self, quotas: &Quotas, address: IpAddr, now: Instant) -> Option<SharedBucket> {
        // Java writes every group of an IPv6 address.
        let in_full = match address {
            IpAddr::V6(address) => address.segments().map(|group| format!("{group:x}")).join(":"),
            IpAddr::V4(address) => address.to_string(),
        };
        let (entity, key) = (|name: Option<&str>| vec![QuotaEntity::new(IP, name)], Quota::Connection.key());
        let rate = [Some(&*address.to_string()), Some(&in_full), None]
            .into_iter()
            .find_map(|name| quotas.get(entity(name), key))?;
        Some(self.bucket(Quota::Connection, entity(Some(&in_full)), rate, now))
    }

    fn bucket(&self, quota: Quota, owner: Vec<QuotaEntity>, rate: f64, now: Instant) -> SharedBucket {
        let Table { buckets, prune_at } = &mut *self.0.lock();
        if buckets.len() >= *prune_at {
            buckets.retain(|_, bucket| Arc::strong_count(bucket) > 1 || !bucket.lock().is_settled(now));
            *prune_at = 2 * buckets.len() + 64;
        }
        let bucket = buckets.entry((quota, owner)).or_insert_with(|| Arc::new(Bucket::new(rate, BURST, now).into()));
        bucket.lock().set_rate(rate, now);
        bucket.clone()
    }
}

#[cfg(test)]
mod tests {
    use ottla_metadata::MetadataImage;
    use ottla_metadata::records::ClientQuotaRecord;

    use super::*;

    #[test]
    fn each_level_wins_over_those_below_it() {
        let (user, any_user) = (QuotaEntity::new(USER, Some("u")), QuotaEntity::new(USER, None));
        let (client, any_client) = (QuotaEntity::new(CLIENT_ID, Some("c")), QuotaEntity::new(CLIENT_ID, None));
        // From the weakest up, each with whether another client id of the user shares the bucket.
        let levels = [
            (vec![&any_client], false),
            (vec![&client], false),
            (vec![&any_user], true),
            (vec![&any_user, &any_client], false),
            (vec![&any_user, &client], false),
            (vec![&user], true),
            (vec![&user, &any_client], false),
            (vec![&user, &client], false),
        ];
        let (mut image, buckets, now) = (MetadataImage::default(), Buckets::default(), Instant::now());
        for (value, (entity, is_shared)) in (1..).map(f64::from).zip(levels) {
            let (entity, key) = (entity.into_iter().cloned().collect(), Quota::Fetch.key().to_owned());
            image.replay(&ClientQuotaRecord { entity, key, value, remove: false }.into()).unwrap();
            let of = |quota, client| buckets.of_client(image.quotas(), quota, "u", client, now);
            let bucket = of(Quota::Fetch, "c").unwrap();
            assert_eq!(bucket.lock().per_second(), value);
            assert_eq!(Arc::ptr_eq(&bucket, &of(Quota::Fetch, "d").unwrap()), is_shared);
            assert!(of(Quota::Produce, "c").is_none());
        }
    }
}

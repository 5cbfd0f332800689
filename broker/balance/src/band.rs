//! The loads that count as even, and the order in which uneven ones are evened.

use std::collections::BTreeSet;

/// Inclusive bounds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Band {
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Band {
    /// Segments come and go, so a difference below this is noise whatever its share.
    const BYTES_SLACK: f64 = (64 << 20) as f64;

    pub(crate) fn of_count(share: f64, tolerance: f64) -> Band {
        Band {
            low: (share * (1.0 - tolerance)).ceil().min(share.floor()),
            high: (share * (1.0 + tolerance)).floor().max(share.ceil()),
        }
    }

    pub(crate) fn of_bytes(share: f64, tolerance: f64) -> Band {
        let slack = (share * tolerance).max(Self::BYTES_SLACK);
        Band { low: share - slack, high: share + slack }
    }
}

/// What one broker, or one rack, carries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub(crate) amount: f64,
    pub(crate) brokers: f64,
    pub(crate) band: Band,
}

impl Load {
    pub(crate) fn excess(&self) -> f64 {
        (self.amount - self.band.high).max(0.0)
    }

    pub(crate) fn deficit(&self) -> f64 {
        (self.band.low - self.amount).max(0.0)
    }

    /// What it can give and stay in its band.
    pub(crate) fn spare(&self) -> f64 {
        (self.amount - self.band.low).max(0.0)
    }

    /// What it can take and stay in its band.
    pub(crate) fn room(&self) -> f64 {
        (self.band.high - self.amount).max(0.0)
    }

    /// The transfer that would make the two equal. Any below twice this lowers the sum of squared loads, and only
    /// such transfers are made: that is why levelling ends, and never undoes itself.
    pub(crate) fn midpoint(&self, to: &Load) -> f64 {
        (self.per_broker() - to.per_broker()) / (1.0 / self.brokers + 1.0 / to.brokers)
    }

    fn per_broker(&self) -> f64 {
        self.amount / self.brokers
    }
}

/// Offers `transfer` the most uneven pair of loads, again and again, until all are in their bands or it has refused
/// every pair. Returns whether it took any.
pub(crate) fn even_out<S>(
    state: &mut S,
    loads: impl Fn(&S) -> Vec<Load>,
    transfer: impl Fn(&mut S, (usize, Load), (usize, Load)) -> bool,
) -> bool {
    let (mut refused, mut changed) = (BTreeSet::new(), false);
    'transfers: loop {
        let mut loads: Vec<_> = loads(state).into_iter().enumerate().collect();
        loads.sort_by(|(_, a), (_, b)| a.per_broker().total_cmp(&b.per_broker()));
        for (rank, &from) in loads.iter().enumerate().rev() {
            for &to in loads[..rank].iter().filter(|to| from.1.excess() + to.1.deficit() > 0.0) {
                if !refused.contains(&(from.0, to.0)) && transfer(state, from, to) {
                    changed = true;
                    continue 'transfers;
                }
                refused.insert((from.0, to.0));
            }
        }
        return changed;
    }
}

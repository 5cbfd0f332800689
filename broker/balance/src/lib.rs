//! Where replicas and leaders should be: from a cluster's layout to the moves that even it out.
//!
//! First comes what must change: replicas leave brokers that go, and spread over racks. Then counts and bytes are
//! levelled between racks and within each, and last the preferred leaders, which costs no copying.
//!
//! Invariant: equal layouts give equal moves, and a layout that has had its moves needs no more.

mod band;
mod layout;
mod leaders;
mod level;
mod place;

use layout::Layout;

#[derive(Clone, Debug)]
pub struct Broker {
    pub id: i32,
    /// Brokers without one count as one rack.
    pub rack: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    /// The preferred leader first. Those that are not among the brokers are moved.
    pub replicas: Vec<i32>,
    /// How many it should have. There must be as many brokers, or it is left alone.
    pub factor: usize,
    /// The size of one replica.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// Only empty the brokers that go, and meet the replication factors.
    Required,
    /// Also spread over racks, and bring each broker within this many percent of the mean.
    Even { percent: u32 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    /// An index into the partitions.
    pub partition: usize,
    pub replicas: Vec<i32>,
    /// What must be copied.
    pub bytes: u64,
}

/// `brokers` are those that stay.
pub fn plan(brokers: &[Broker], partitions: &[Partition], goal: Goal) -> Vec<Move> {
    let mut layout = Layout::new(brokers, partitions);
    place::fill(&mut layout);
    if let Goal::Even { percent } = goal {
        let tolerance = f64::from(percent) / 100.0;
        place::spread(&mut layout);
        level::all(&mut layout, tolerance);
        leaders::level(&mut layout, tolerance);
    }
    layout.moves()
}

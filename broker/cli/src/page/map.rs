//! The map of partitions: a row for each topic, a column for each broker, and a tile for each replica.

use std::cmp::Reverse;

use maud::{Markup, html};
use ottla_client::admin::{Partition, Topic};
use ottla_protocol::{NodeId, TopicPartition};

use super::html::{badge, name, rate, shown_of};
use super::sample::Throughput;
use crate::health::{Condition, Survey};
use crate::units;

/// These bound the page. What is in trouble comes first.
const TOPICS_MAX: usize = 60;
const PARTITIONS_MAX: usize = 64;

/// As a class of the style sheet, and in words.
const LEADER: (&str, &str) = ("leader", "leader");
const FOLLOWER: (&str, &str) = ("follower", "in-sync follower");
const BEHIND: (&str, &str) = ("behind", "out of sync");
const OFFLINE: (&str, &str) = ("offline", "no leader");

pub(super) fn section(survey: &Survey, throughput: &Throughput) -> Markup {
    let mut topics: Vec<_> = survey.metadata.topics.iter().collect();
    topics.sort_by_cached_key(|(name, topic)| (Reverse(survey.ailing.worst(name)), topic.is_internal));
    html! {
        section #partitions {
            h2 {
                "Partitions" (shown_of(TOPICS_MAX, topics.len(), "first topics"))
                span.legend { @for (class, words) in [LEADER, FOLLOWER, BEHIND, OFFLINE] { span { i.(class) {} (words) } } }
            }
            @if topics.is_empty() {
                p.empty { "No topics yet. Make one with " code { "ottla topic create NAME" } "." }
            } @else {
                div.scrolls {
                    table {
                        thead { tr {
                            th { "Topic" }
                            th.number { "Records/s" }
                            @for broker in &survey.description.nodes { th.broker { "Broker " (broker.id.0) } }
                        } }
                        tbody { @for (name, topic) in topics.iter().take(TOPICS_MAX) { (row(survey, throughput, name, topic)) } }
                    }
                }
            }
        }
    }
}

fn row(survey: &Survey, throughput: &Throughput, topic_name: &str, topic: &Topic) -> Markup {
    let mut shown: Vec<_> = (0..).zip(&topic.partitions).collect();
    shown.sort_by_cached_key(|&(index, _)| Reverse(survey.ailing.condition(&TopicPartition::new(topic_name, index))));
    shown.truncate(PARTITIONS_MAX);
    shown.sort_by_key(|&(index, _)| index);
    let (worst, count) = (survey.ailing.worst(topic_name), topic.partitions.len());
    html! {
        tr.internal[topic.is_internal] {
            th.name scope="row" {
                (name(topic_name))
                small { @if shown.len() < count { (shown.len()) " of " } (units::count(count, "partition")) }
                @if worst != Condition::InSync { (badge(worst.name(), worst.tone())) }
            }
            td.number { (rate(throughput.by_topic.get(topic_name).copied())) }
            @for broker in &survey.description.nodes {
                td.broker { div {
                    @for (index, partition) in shown.iter().filter(|(_, it)| it.replicas.contains(&broker.id)) {
                        @let (class, words) = part_of(partition, broker.id);
                        i.(class) title={ "Partition " (index) ": " (words) ". ISR " (units::list(&partition.isr, ", ")) } { (index) }
                    }
                } }
            }
        }
    }
}

fn part_of(partition: &Partition, broker: NodeId) -> (&'static str, &'static str) {
    match partition.leader {
        None => OFFLINE,
        Some(leader) if leader == broker => LEADER,
        Some(_) if partition.isr.contains(&broker) => FOLLOWER,
        Some(_) => BEHIND,
    }
}

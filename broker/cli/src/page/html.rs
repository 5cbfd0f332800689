//! The document. Whatever is spliced into a template is escaped, and names go through [`printable`] as well.

use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ottla_client::admin::{Node, Quorum};
use ottla_protocol::Timestamp;

use super::map;
use super::sample::{Sample, Throughput};
use crate::health::{Problem, Survey, is_lagging, verdict};
use crate::output::Tone;
use crate::{lag, printable, units};

const REFRESH_SECONDS: u8 = 2;
const GROUPS_MAX: usize = 50;
const NAME_CHARS_MAX: usize = 250;
const UNKNOWN: &str = "–";

pub(super) fn document(sample: Result<&Sample, &anyhow::Error>, throughput: &Throughput, is_paused: bool) -> Markup {
    let problems = match sample {
        Ok(sample) => sample.survey.problems(),
        Err(error) => vec![Problem { tone: Tone::Bad, text: format!("{error:#}") }],
    };
    let (state, tone) = if sample.is_ok() { verdict(&problems) } else { ("unreachable", Tone::Bad) };
    let time = sample.map_or_else(|_| units::now(), |sample| sample.time);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if !is_paused { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                title { (state) " · Ottla" }
                link rel="icon" href=(icon(tone));
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    span.brand { "ottla" }
                    @if let Ok(sample) = sample { span.dim { "cluster " code { (name(&sample.survey.description.id)) } } }
                    time.dim { (units::time(Timestamp(time.0 / 1000 * 1000))) }
                    @if is_paused { a href="?" { "Resume" } } @else { a href="?paused" { "Pause" } }
                }
                main {
                    section #verdict .(class(tone)) {
                        h1 { (state) }
                        @if problems.is_empty() { p { "Every broker is up, the quorum is whole, and all replicas are in sync." } }
                        @else { ul { @for problem in &problems { li.(class(problem.tone)) { (printable(&problem.text)) } } } }
                    }
                    @if let Ok(sample) = sample {
                        (figures(sample, throughput))
                        div.pair { (brokers(&sample.survey)) (quorum(sample.survey.quorum.as_ref().ok())) }
                        (map::section(&sample.survey, throughput))
                        (groups(sample))
                    }
                }
            }
        }
    }
}

fn figures(sample: &Sample, throughput: &Throughput) -> Markup {
    let survey = &sample.survey;
    let (brokers, up) = (survey.description.nodes.len(), survey.brokers_up());
    let (partitions, ailing) = (survey.metadata.partitions().count(), survey.ailing.0.len());
    let stored: u64 = survey.description.nodes.iter().filter_map(|broker| survey.used_bytes(broker.id)).sum();
    let lag: Option<u64> = sample.groups.iter().map(|group| lag::total(&group.committed, &sample.ends)).sum();
    let share = |good: usize, all: usize| html! { span.warning[good < all] { (number(good as u64)) } small { " of " (number(all as u64)) } };
    html! {
        dl.figures {
            div { dt { "Brokers up" } dd { (share(up, brokers)) } }
            div { dt { "Partitions in sync" } dd { (share(partitions - ailing, partitions)) } }
            div #throughput {
                dt { "Records in, per second" }
                dd { (rate(throughput.history.back().copied())) (sparkline(throughput)) }
            }
            div { dt { "Consumer lag" } dd { (or_unknown(lag.filter(|_| sample.has_all_groups).map(number))) } }
            div { dt { "Stored, with replicas" } dd { (units::bytes(stored)) } }
        }
    }
}

fn sparkline(Throughput { history, .. }: &Throughput) -> Markup {
    let peak = history.iter().copied().fold(1.0, f64::max);
    let points = history.iter().enumerate().map(|(x, rate)| format!("{x},{:.1}", 19.0 - 18.0 * rate / peak));
    html! {
        svg viewBox={ "0 0 " (history.len().max(2) - 1) " 20" } preserveAspectRatio="none" aria-hidden="true" {
            polyline points=(units::list(points, " ")) {}
        }
    }
}

fn brokers(survey: &Survey) -> Markup {
    let row = |broker: &Node| {
        let ((state, tone), (leads, holds)) = (survey.state_of(broker), survey.load_of(broker.id));
        html! {
            tr {
                th scope="row" { (broker.id.0) }
                td { (badge(state, tone)) }
                td.name {
                    code { (name(&broker.address.to_string())) }
                    @if let Some(rack) = &broker.rack { " " span.dim { (name(rack)) } }
                }
                td.number { (number(leads as u64)) }
                td.number { (number(holds as u64)) }
                td.number { (or_unknown(survey.used_bytes(broker.id).map(units::bytes))) }
                td.number { (or_unknown(survey.free_bytes(broker.id).map(units::bytes))) }
            }
        }
    };
    html! {
        section #brokers {
            h2 { "Brokers" }
            (table(&["Node", "State", "Address"], &["Leads", "Holds", "Used", "Free"], survey.description.nodes.iter().map(row)))
        }
    }
}

fn quorum(quorum: Option<&Quorum>) -> Markup {
    let Some(quorum) = quorum else {
        return html! { section #quorum { h2 { "Quorum" } p.empty { "No active controller answers. Until one does, no leader can change." } } };
    };
    let rows = quorum.voters.iter().map(|voter| {
        let (role, tone) = match voter.id {
            id if id == quorum.leader => ("active", Tone::Good),
            _ if is_lagging(voter) => ("lagging", Tone::Warning),
            _ => ("following", Tone::Plain),
        };
        html! {
            tr {
                th scope="row" { (voter.id.0) }
                td { (badge(role, tone)) }
                td.number { (or_unknown(voter.log_end.map(|end| number(end.0 as u64)))) }
                td.number { (or_unknown(voter.lag.map(units::duration))) }
            }
        }
    });
    html! {
        section #quorum {
            h2 { "Quorum" small { "epoch " (quorum.epoch.0) } }
            (table(&["Voter", "Role"], &["Log end", "Lag"], rows))
        }
    }
}

fn groups(sample: &Sample) -> Markup {
    let mut groups: Vec<_> =
        sample.groups.iter().map(|group| (lag::total(&group.committed, &sample.ends), group)).collect();
    groups.sort_by_key(|(lag, group)| (std::cmp::Reverse(lag.unwrap_or(u64::MAX)), &group.listing.id));
    let most = groups.iter().filter_map(|(lag, _)| *lag).fold(1, u64::max);
    let rows = groups.iter().take(GROUPS_MAX).map(|(lag, group)| {
        let state = &group.listing.state;
        html! {
            tr {
                th.name scope="row" { (name(&group.listing.id)) }
                td { (badge(&state.to_lowercase(), if state == "Stable" { Tone::Good } else { Tone::Plain })) }
                td.name { (name(&units::list(lag::topics(&group.committed), ", "))) }
                td.number { (or_unknown(lag.map(number))) progress max=(most) value=(lag.unwrap_or(0)) aria-hidden="true" {} }
            }
        }
    });
    html! {
        section #groups {
            h2 { "Consumer groups" (shown_of(GROUPS_MAX, groups.len(), "furthest behind")) }
            @if !groups.is_empty() { (table(&["Group", "State", "Topics"], &["Lag"], rows)) }
            @if !sample.has_all_groups { p.empty { "Not every broker has listed its groups." } }
            @else if groups.is_empty() { p.empty { "None yet." } }
        }
    }
}

fn table(texts: &[&str], numbers: &[&str], rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        div.scrolls {
            table {
                thead { tr { @for text in texts { th { (text) } } @for text in numbers { th.number { (text) } } } }
                tbody { @for row in rows { (row) } }
            }
        }
    }
}

pub(super) fn shown_of(shown: usize, all: usize, which: &str) -> Markup {
    html! { @if all > shown { small { "the " (shown) " " (which) ", of " (number(all as u64)) } } }
}

pub(super) fn badge(text: &str, tone: Tone) -> Markup {
    html! { span.badge.(class(tone)) { (printable(text)) } }
}

/// A name that anybody may have chosen, of any length.
pub(super) fn name(text: &str) -> String {
    match text.char_indices().nth(NAME_CHARS_MAX) {
        Some((cut, _)) => format!("{}…", printable(&text[..cut])),
        None => printable(text).into_owned(),
    }
}

pub(super) fn rate(per_second: Option<f64>) -> String {
    or_unknown(
        per_second
            .map(|rate| if (0.05..9.95).contains(&rate) { format!("{rate:.1}") } else { number(rate.round() as u64) }),
    )
}

fn number(number: u64) -> String {
    HumanCount(number).to_string()
}

fn or_unknown(text: Option<String>) -> String {
    text.unwrap_or_else(|| UNKNOWN.to_owned())
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    }
}

/// A dot, so that a tab in the background shows the state.
fn icon(tone: Tone) -> String {
    let colour = match tone {
        Tone::Plain | Tone::Good => "seagreen",
        Tone::Warning => "orange",
        Tone::Bad => "crimson",
    };
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 2 2'><circle cx='1' cy='1' r='.8' fill='{colour}'/></svg>"
    );
    format!("data:image/svg+xml,{svg}")
}

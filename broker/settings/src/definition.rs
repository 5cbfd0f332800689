//! What there is to know about one setting.

use std::borrow::Cow;

use crate::ThrottledReplicas;

/// How Kafka writes "no limit" in 64 bits.
pub(crate) const NEVER: &str = "9223372036854775807";

/// The values that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    /// A 32-bit number, within inclusive bounds.
    Int(i32, i32),
    /// A positive 16-bit number.
    Short,
    /// A 64-bit number, from a least one up.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    Text,
    /// Text that is never shown.
    Secret,
    OneOf(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
    /// See [`ThrottledReplicas`].
    Replicas,
}

pub(crate) const fn at_least(min: i32) -> Kind {
    Kind::Int(min, i32::MAX)
}

pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    /// The value as Kafka spells it, if it is one. Only this form is stored, since Java nodes mind letter case.
    pub(crate) fn canonical(self, value: &str) -> Option<String> {
        let value = value.trim();
        let choose = |choices: &[&'static str], value: &str| {
            choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value))
        };
        match self {
            Self::Bool => choose(&["true", "false"], value).map(str::to_owned),
            Self::Int(min, max) => value.parse().ok().filter(|n| (min..=max).contains(n)).map(|n: i32| n.to_string()),
            Self::Short => Self::Int(1, i16::MAX.into()).canonical(value),
            Self::Long(min) => value.parse().ok().filter(|n| *n >= min).map(|n: i64| n.to_string()),
            Self::Ratio => value.parse().ok().filter(|n| (0.0..=1.0).contains(n)).map(|n: f64| format!("{n:?}")),
            Self::Text | Self::Secret => Some(value.to_owned()),
            Self::OneOf(choices) => choose(choices, value).map(str::to_owned),
            Self::List => Some(items(value).collect::<Vec<_>>().join(",")),
            Self::Replicas => value.parse::<ThrottledReplicas>().ok().map(|replicas| replicas.to_string()),
            Self::ListOf(choices) => {
                let mut chosen = Vec::new();
                for item in items(value) {
                    chosen.extend(Some(choose(choices, item)?).filter(|choice| !chosen.contains(choice)));
                }
                Some(chosen.join(","))
            }
        }
    }

    /// Completes the sentence "expected ...".
    pub(crate) fn expectation(self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Int(min, max) => format!("a whole number from {min} to {max}"),
            Self::Short => Self::Int(1, i16::MAX.into()).expectation(),
            Self::Long(i64::MIN) => "a whole number".into(),
            Self::Long(min) => format!("a whole number of at least {min}"),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::Text | Self::Secret | Self::List => "text".into(),
            Self::OneOf([only]) => (*only).into(),
            Self::OneOf([only, ""]) => format!("{only} or nothing"),
            Self::OneOf(choices) => format!("one of {}", choices.join(", ")),
            Self::Replicas => "a list of PARTITION:BROKER, or * alone".into(),
            Self::ListOf(choices) => format!("a list out of {}", choices.join(", ")),
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::ListOf(_) | Self::Replicas)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Honoured,
    /// Any valid value is taken, and changes nothing. The definition's text says why.
    None,
    /// Any value but the default asks for this, which we lack.
    Lacking(&'static str),
}

/// A node setting that gives a topic setting its default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Synonym {
    pub(crate) name: &'static str,
    /// How many of the topic setting's units make one of this one's.
    pub(crate) scale: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<Cow<'static, str>>,
    pub doc: &'static str,
    /// Whether an admin client can change it while the cluster runs.
    pub dynamic: bool,
    /// Whether `listener.name.NAME.` before it sets it for one listener.
    pub(crate) per_listener: bool,
    pub(crate) effect: Effect,
    /// The first that has a value wins.
    pub(crate) synonyms: Vec<Synonym>,
}

pub(crate) fn setting(name: &'static str, kind: Kind, default: &'static str, doc: &'static str) -> Definition {
    Definition { default: Some(default.into()), ..optional(name, kind, doc) }
}

pub(crate) fn optional(name: &'static str, kind: Kind, doc: &'static str) -> Definition {
    Definition {
        name,
        kind,
        default: None,
        doc,
        dynamic: false,
        per_listener: false,
        effect: Effect::Honoured,
        synonyms: Vec::new(),
    }
}

impl Definition {
    pub(crate) fn or(self, name: &'static str) -> Self {
        self.or_scaled(name, 1)
    }

    pub(crate) fn or_scaled(mut self, name: &'static str, scale: i64) -> Self {
        self.synonyms.push(Synonym { name, scale });
        self
    }

    /// For a node setting that is read anew from each image.
    pub(crate) fn changeable(self) -> Self {
        Self { dynamic: true, ..self }
    }

    pub(crate) fn per_listener(self) -> Self {
        Self { per_listener: true, ..self }
    }

    pub(crate) fn without_effect(self) -> Self {
        Self { effect: Effect::None, ..self }
    }

    pub(crate) fn lacking(self, what: &'static str) -> Self {
        Self { effect: Effect::Lacking(what), ..self }
    }
}

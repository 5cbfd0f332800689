//! The log on standard error: a line for each event, whatever clients have put into it.

use std::fmt::{self, Debug};
use std::io::IsTerminal;
use std::sync::OnceLock;

use ottla_cli::{printable, printable_json};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, reload};

/// One for the process, as the log is.
static LEVEL: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub(crate) struct Args {
    /// The least important messages to log: error, warn, info or debug [default: info; warn for dev]
    #[arg(long, global = true, env = "OTTLA_LOG", value_name = "LEVEL")]
    log: Option<LevelFilter>,
    /// Text is for people, and JSON for collectors
    #[arg(long, global = true, env = "OTTLA_LOG_FORMAT", value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    /// The nodes of `ottla dev` share a process, and their threads tell them apart.
    pub(crate) fn start(&self, is_dev: bool) {
        let level = self.log.unwrap_or(if is_dev { LevelFilter::WARN } else { LevelFilter::INFO });
        let (filter, handle) = reload::Layer::new(level);
        LEVEL.get_or_init(|| handle);
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let lines = match self.log_format {
            Format::Json => lines.event_format(Json).boxed(),
            Format::Text => lines
                .with_ansi(std::io::stderr().is_terminal())
                .with_target(false)
                .with_thread_names(is_dev)
                .fmt_fields(debug_fn(write_field).delimited(" "))
                .boxed(),
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
    }
}

pub(crate) fn set_level(level: LevelFilter) {
    if let Some(handle) = LEVEL.get() {
        handle.reload(level).expect("the log lasts as long as the process");
    }
}

fn write_field(out: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    let value = format!("{value:?}");
    match field.name() {
        "message" => out.write_str(&printable(&value)),
        name => write!(out, "{name}={}", printable(&value)),
    }
}

/// An object with `time`, `level`, `thread`, `message` and the event's own fields.
struct Json;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Json {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let (mut fields, mut time) = (Fields::default(), String::new());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        event.record(&mut fields);
        fields.add("time", time);
        fields.add("level", event.metadata().level().as_str());
        fields.add("thread", std::thread::current().name());
        writeln!(out, "{}", printable_json(&Value::Object(fields.0).to_string()))
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn add(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value);
    }
}

use std::fmt::Write;
use std::time::Duration;

use expect_test::{Expect, expect};
use ottla_metadata::records::ConfigRecord;
use ottla_metadata::{ConfigResource, MetadataImage};

use crate::definition::Effect;
use crate::foreign::{FAMILIES, Verdict};
use crate::*;

const BASE: &str = "node.id=1
process.roles=broker,controller
listeners=PLAINTEXT://:9092,CONTROLLER://0.0.0.0:9093
controller.listener.names=CONTROLLER
";

fn parse(lines: &str) -> Result<(NodeSettings, Vec<Warning>), SettingsError> {
    NodeSettings::parse(format!("{BASE}{}", lines.replace("; ", "\n")).as_bytes(), &[])
}

/// Each case is lines to add to a good file.
fn check(cases: &[&str], expected: Expect) {
    let outcome = |lines: &&str| match parse(lines) {
        Ok((_, warnings)) if warnings.is_empty() => "ok\n".to_owned(),
        Ok((_, warnings)) => warnings.iter().map(|warning| format!("warning: {warning}\n")).collect(),
        Err(error) => format!("error: {error}\n"),
    };
    expected.assert_eq(&cases.iter().map(outcome).collect::<String>());
}

#[test]
fn what_we_lack_stops_the_node_and_what_is_harmless_is_reported() {
    check(
        &[
            "num.io.threads=8; log.preallocate=true",
            "log.retension.hours=1; retention.ms=5",
            "authorizer.class.name=; remote.log.storage.system.enable=FALSE; principal.builder.class=",
            "authorizer.class.name=com.example.Authorizer",
            "listeners=SSL://:9092,CONTROLLER://:9093",
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_SSL",
            "listener.name.plaintext.ssl.provider=BC",
            "listener.name.plaintext.num.partitions=3",
            "listener.name.other.ssl.client.auth=required",
            "super.users=User:a;admin",
            "security.inter.broker.protocol=SSL; inter.broker.listener.name=PLAINTEXT",
            "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQ=",
            "transaction.two.phase.commit.enable=true",
        ],
        expect![[r#"
            warning: log.preallocate has no effect: segments grow as they are written
            warning: num.io.threads has no effect: it tunes the threads, queues and buffers of the JVM broker
            warning: unknown setting log.retension.hours is ignored; the nearest known one is log.retention.hours
            warning: unknown setting retention.ms is ignored; the nearest known one is log.retention.ms
            ok
            error: invalid value "com.example.Authorizer" for authorizer.class.name: expected org.apache.kafka.metadata.authorizer.StandardAuthorizer or nothing
            error: listener.security.protocol.map: listener CONTROLLER needs an entry, such as CONTROLLER:SSL
            error: sasl.mechanism.controller.protocol must be set
            error: listener.name.plaintext.ssl.provider asks for a Java plug-in, which Ottla does not have
            error: listener.name.plaintext.num.partitions asks for a value for one listener, which Ottla does not have
            error: listener.security.protocol.map: there is no listener other, for which ssl.client.auth is set
            error: super.users: "admin" is not like User:admin
            error: security.inter.broker.protocol: listener PLAINTEXT has another protocol
            error: not a properties file: a line looks like part of a key or certificate: end each line of a value with a backslash
            error: transaction.two.phase.commit.enable asks for two-phase commit, which Ottla does not have
        "#]],
    );
}

#[test]
fn mistakes_are_named() {
    check(
        &[
            "node.id=one",
            "broker.id=2",
            "process.roles=",
            "process.roles=broker,zookeeper",
            "ottla.durability=fast",
            "ottla.http.listener=8080",
            "listeners=localhost:9092",
            "listeners=PLAINTEXT://:9092,CONTROLLER://localhost:9092",
            "listeners=INSIDE://:9092,CONTROLLER://:9093",
            "listeners=PLAINTEXT://0.0.0.0:9092,CONTROLLER://:9093",
            "listeners=PLAINTEXT://:9092",
            "advertised.listeners=OUTSIDE://a:1",
            "inter.broker.listener.name=CONTROLLER",
            "process.roles=controller",
            "process.roles=broker",
            "process.roles=broker; listeners=PLAINTEXT://:9092",
            "controller.quorum.voters=2@a:1",
            "controller.quorum.voters=a:1",
            "replica.lag.time.max.ms=100",
            "broker.rack=\\u12",
        ],
        expect![[r#"
            error: invalid value "one" for node.id: expected a whole number from 0 to 2147483647
            error: broker.id: 2 is not node.id, 1
            error: process.roles must be set
            error: invalid value "broker,zookeeper" for process.roles: expected a list out of broker, controller
            error: invalid value "fast" for ottla.durability: expected one of fsync, replicated
            error: invalid value "8080" for ottla.http.listener: expected HOST:PORT
            error: invalid value "localhost:9092" for listeners: expected NAME://HOST:PORT
            error: listeners: PLAINTEXT and CONTROLLER share port 9092
            error: listener.security.protocol.map: listener INSIDE needs an entry, such as INSIDE:SSL
            error: advertised.listeners: nobody can connect to 0.0.0.0:9092: give PLAINTEXT a host of its own
            error: listeners: a controller must listen on CONTROLLER, from controller.listener.names
            error: advertised.listeners: OUTSIDE is not among the listeners
            error: inter.broker.listener.name: CONTROLLER is not an advertised listener for brokers
            error: listeners: PLAINTEXT is not in controller.listener.names, and this node is no broker
            error: listeners: CONTROLLER is for controllers, and this node is not one
            error: controller.quorum.bootstrap.servers: a broker needs this or controller.quorum.voters to find the controllers
            error: controller.quorum.voters: node 1 must be listed if it is a controller, and only then
            error: invalid value "a:1" for controller.quorum.voters: expected ID@HOST:PORT
            error: replica.fetch.wait.max.ms: must not exceed replica.lag.time.max.ms or replica.socket.timeout.ms
            error: not a properties file: Malformed \uxxxx encoding: not enough digits. (line_number = 5)
        "#]],
    );
}

#[test]
fn a_file_from_any_editor_is_read() {
    let file = format!("\u{feff}{BASE}ottla.durability = Replicated \nbroker.rack: zürich\nlog.dirs=/a\n");
    let (mut settings, warnings) =
        NodeSettings::parse(file.replace('\n', "\r\n").as_bytes(), &["log.dirs=/b=c".into()]).unwrap();
    assert_eq!(warnings, []);
    assert_eq!(settings.durability, Durability::Replicated);
    assert_eq!(settings.rack.as_deref(), Some("zürich"));
    assert_eq!(settings.metadata_log_dir.to_str(), Some("/b=c"));
    settings.advertise_as("me");
    let addresses = settings.broker_endpoints().chain(settings.controller_endpoints());
    assert_eq!(addresses.map(|listener| listener.address.to_string()).collect::<Vec<_>>(), ["me:9092", "me:9093"]);
}

#[test]
fn each_layer_overrides_those_below() {
    let mut image = MetadataImage::default();
    let hours = |hours| Some(Duration::from_hours(hours));
    assert_eq!(parse("").unwrap().0.topic(&image, "t").retention_time, hours(168));
    assert_eq!(parse("log.retention.hours=-1").unwrap().0.topic(&image, "t").retention_time, None);
    let (settings, _) = parse("log.retention.hours=9; log.retention.minutes=60").unwrap();
    assert_eq!(settings.topic(&image, "t").retention_time, hours(1));
    for (resource, name, value, expected) in [
        (ConfigResource::cluster(), "log.retention.ms", "7200000", hours(2)),
        (ConfigResource::broker(settings.node_id), "log.retention.ms", "10800000", hours(3)),
        (ConfigResource::topic("t"), "retention.ms", "unreadable", hours(3)),
        (ConfigResource::topic("t"), "retention.ms", "14400000", hours(4)),
        (ConfigResource::topic("t"), "cleanup.policy", "compact", None),
    ] {
        let (resource_type, resource_name) = (resource.kind, resource.name);
        let record = ConfigRecord { resource_type, resource_name, name: name.into(), value: Some(value.into()) };
        image.replay(&record.into()).unwrap();
        assert_eq!(settings.topic(&image, "t").retention_time, expected, "{name}={value}");
    }
}

#[test]
fn a_described_topic_can_be_written_back() {
    for setting in parse("").unwrap().0.describe_topic(&MetadataImage::default(), &Default::default()) {
        let value = setting.value.unwrap();
        assert_eq!(check_topic_setting(setting.definition.name, &value), Ok(value));
    }
    assert_eq!(check_topic_setting("cleanup.policy", "Compact, DELETE,compact").unwrap(), "compact,delete");
}

#[test]
fn the_bounds_of_each_definition_fit_its_field() {
    for definition in node_table::NODE.iter() {
        let bounds = match definition.kind {
            Kind::Int(min, max) => [min.into(), max.into()],
            Kind::Long(min) => [min, i64::MAX],
            _ => continue,
        };
        for (settings, _) in bounds.iter().flat_map(|bound: &i64| parse(&format!("{}={bound}", definition.name))) {
            settings.topic(&MetadataImage::default(), "t");
        }
    }
}

/// The part of `docs/configuration.md` that follows from the definitions.
fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

fn list(names: &mut dyn Iterator<Item = &str>) -> String {
    names
        .map(|name| code(&if name.ends_with('.') { format!("{name}*") } else { name.into() }))
        .collect::<Vec<_>>()
        .join(", ")
}

fn reference() -> Result<String, std::fmt::Error> {
    let default = |setting: &Definition| match setting.default.as_deref().unwrap_or_default() {
        "9223372036854775807" | "2147483647" => "no limit".to_owned(),
        text => code(text),
    };
    let (node, mut out) = (node_table::own(), String::new());

    writeln!(out, "\n## Node settings\n\n| Setting | Default | Meaning | Live |\n|---|---|---|---|")?;
    for setting in node.iter().filter(|setting| setting.effect == Effect::Honoured) {
        let live = if setting.dynamic { "yes" } else { "" };
        writeln!(out, "| `{}` | {} | {} | {live} |", setting.name, default(setting), setting.doc)?;
    }
    writeln!(
        out,
        "\n## Security settings\n\n| Setting | Default | Meaning | For one listener too |\n|---|---|---|---|"
    )?;
    for setting in security_table::all() {
        let per_listener = if setting.per_listener { "yes" } else { "" };
        writeln!(out, "| `{}` | {} | {} | {per_listener} |", setting.name, default(&setting), setting.doc)?;
    }
    writeln!(
        out,
        "\n## Topic settings\n\n| Setting | Default | Default set on nodes by | Meaning |\n|---|---|---|---|"
    )?;
    for setting in topic_table::TOPIC.iter().filter(|setting| setting.effect == Effect::Honoured) {
        let synonyms = list(&mut setting.synonyms.iter().map(|synonym| synonym.name));
        writeln!(out, "| `{}` | {} | {synonyms} | {} |", setting.name, default(setting), setting.doc)?;
    }
    writeln!(out, "\n## Group settings\n\n| Setting | Default set on nodes by | Meaning |\n|---|---|---|")?;
    for setting in group::GROUP.iter() {
        writeln!(out, "| `{}` | `{}` | {} |", setting.name, setting.synonyms[0].name, setting.doc)?;
    }
    Ok(out)
}

/// The settings that are not honoured.
fn exceptions() -> Result<String, std::fmt::Error> {
    let (node, mut out) = (node_table::own(), "\n## Settings\n\nThe settings in [configuration.md](configuration.md) work as in Kafka. These are the others.\n".to_owned());
    let mut groups = std::collections::BTreeMap::<_, Vec<&str>>::new();
    for setting in node.iter().chain(topic_table::TOPIC.iter()) {
        match setting.effect {
            Effect::Honoured => {}
            Effect::None => groups.entry((false, setting.doc)).or_default().push(setting.name),
            Effect::Lacking(what) => groups.entry((true, what)).or_default().push(setting.name),
        }
    }
    for (verdict, names) in FAMILIES {
        let (Verdict::NoEffect(text) | Verdict::Lacking(text)) = *verdict;
        groups.entry((matches!(verdict, Verdict::Lacking(_)), text)).or_default().extend(*names);
    }
    for (refused, heading, column) in [(false, "Accepted without effect", "Because"), (true, "Refused", "Asks for")] {
        writeln!(out, "\n### {heading}\n\n| {column} | Settings |\n|---|---|")?;
        for ((_, text), names) in groups.iter().filter(|((lacking, _), _)| *lacking == refused) {
            writeln!(out, "| {text} | {} |", list(&mut names.iter().copied()))?;
        }
    }
    Ok(out)
}

#[test]
fn the_reference_is_current() {
    const MARK: &str = "<!-- The rest is generated: UPDATE_EXPECT=1 cargo test -p ottla-settings -->\n";
    for (name, tables) in [("configuration", reference()), ("compatibility", exceptions())] {
        let path = format!("{}/../../docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
        let page = std::fs::read_to_string(&path).unwrap();
        let (prose, _) = page.split_once(MARK).unwrap();
        expect_test::expect_file![path].assert_eq(&format!("{prose}{MARK}{}", tables.unwrap()));
    }
}

//! Kafka's config providers (KIP-421), which fill in `${PROVIDER:KEY}` and `${PROVIDER:PATH:KEY}`.
//!
//! They read this machine's files and environment, so they are for a node's own file alone, and never for settings
//! that a client or a manifest supplies.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::{env, fs};

use regex::Regex;

use crate::definition::items;
use crate::{SettingsError, read_properties};

const PROVIDERS: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

/// Whether a setting declares or configures a provider.
pub fn is_provider_setting(key: &str) -> bool {
    key.strip_prefix(PROVIDERS).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The providers that a `server.properties` declares. One that we lack does no harm until a setting uses it.
pub struct Providers(BTreeMap<String, String>);

impl Providers {
    /// Takes their settings out of `settings`.
    pub fn take_from(settings: &mut BTreeMap<String, String>) -> Self {
        Self(settings.extract_if(.., |key, _| is_provider_setting(key)).collect())
    }

    /// `value` with its variables filled in. Where Kafka would leave one as it stands, this fails and says why.
    pub fn resolve(&self, key: &str, value: &str) -> Result<String, SettingsError> {
        let (mut resolved, mut rest) = (String::new(), value);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((variable, after)) = after.split_once('}')
        {
            let is_declared = |name: &str| self.0.get(PROVIDERS).is_some_and(|all| items(all).any(|it| it == name));
            let found = match variable.split_once(':').filter(|(name, _)| is_declared(name)) {
                Some((name, place)) => self.look_up(name, place),
                None => Ok(format!("${{{variable}}}")),
            };
            let unresolved = |cause| SettingsError::Unresolved { key: key.into(), variable: variable.into(), cause };
            resolved.extend([before, &found.map_err(unresolved)?]);
            rest = after;
        }
        Ok(resolved + rest)
    }

    fn look_up(&self, name: &str, place: &str) -> Result<String, String> {
        let setting = |key: &str| self.0.get(&format!("{PROVIDERS}.{name}.{key}")).map(|value| value.trim());
        let (path, key) = place.split_once(':').unwrap_or(("", place));
        let class = setting("class").ok_or_else(|| format!("{PROVIDERS}.{name}.class is not set"))?;
        let allowed = || allowed(Path::new(path), setting("param.allowed.paths"));
        match class.strip_prefix(PACKAGE) {
            Some("EnvVarConfigProvider") if path.is_empty() => variable(key, setting("param.allowlist.pattern")),
            Some("EnvVarConfigProvider") => Err("an environment variable has no path".to_owned()),
            Some("FileConfigProvider") => {
                let file = fs::read(allowed()?).map_err(|error| error.to_string())?;
                let found = read_properties(&file).map_err(|_| "it is not a properties file")?;
                Ok(found.into_iter().rfind(|(name, _)| name == key).ok_or("the file has no such key")?.1)
            }
            Some("DirectoryConfigProvider") if key.contains('/') => Err("the key is not a file's name".to_owned()),
            Some("DirectoryConfigProvider") => fs::read_to_string(allowed()?.join(key)).map_err(|it| it.to_string()),
            _ => Err(format!("{class} is a Java plug-in; only Kafka's env, file and directory providers are built in")),
        }
    }
}

fn variable(name: &str, allowlist: Option<&str>) -> Result<String, String> {
    let allowlist = Regex::new(&format!("^(?:{})$", allowlist.unwrap_or(".*")));
    if !allowlist.map_err(|_| "its allowlist.pattern is not a regular expression")?.is_match(name) {
        return Err("it does not match allowlist.pattern".to_owned());
    }
    env::var(name).map_err(|_| "it is not in the environment, or is not UTF-8".to_owned())
}

fn allowed<'a>(path: &'a Path, roots: Option<&str>) -> Result<&'a Path, &'static str> {
    let Some(roots) = roots.filter(|roots| !roots.is_empty()) else { return Ok(path) };
    let stays_below = path.components().all(|part| part != Component::ParentDir);
    (stays_below && items(roots).any(|root| path.starts_with(root)))
        .then_some(path)
        .ok_or("it is outside allowed.paths")
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    #[test]
    fn variables_are_filled_in_or_refused_with_the_cause() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().to_str().unwrap();
        fs::write(dir.path().join("rack.id"), "zone-a").unwrap();
        fs::write(dir.path().join("users"), "alice=${env:HOME}\n").unwrap();
        let file = format!(
            "config.providers=env,file,dir,vault\n\
             config.providers.env.class={PACKAGE}EnvVarConfigProvider\n\
             config.providers.env.param.allowlist.pattern=CARGO_PKG_.*\n\
             config.providers.file.class={PACKAGE}FileConfigProvider\n\
             config.providers.dir.class={PACKAGE}DirectoryConfigProvider\n\
             config.providers.dir.param.allowed.paths={root}\n\
             config.providers.vault.class=com.example.Vault\n\
             node.id=1"
        );
        let mut settings = BTreeMap::from_iter(read_properties(file.as_bytes()).unwrap());
        let providers = Providers::take_from(&mut settings);
        assert_eq!(settings.len(), 1);
        let outcomes = [
            "${env:CARGO_PKG_NAME} in ${dir:ROOT:rack.id}, ${other:x} ${plain} ${open",
            "${file:ROOT/users:alice}",
            "${file:ROOT/users:bob}",
            "${env:PATH}",
            "${env:CARGO_PKG_NOTHING}",
            "${dir:ROOT/..:rack.id}",
            "${dir:ROOT:../rack.id}",
            "${vault:a:b}",
        ]
        .map(|value| providers.resolve("k", &value.replace("ROOT", root)).unwrap_or_else(|it| it.to_string()));
        expect![[r#"
            ottla-settings in zone-a, ${other:x} ${plain} ${open
            ${env:HOME}
            k: cannot fill in ${file:ROOT/users:bob}: the file has no such key
            k: cannot fill in ${env:PATH}: it does not match allowlist.pattern
            k: cannot fill in ${env:CARGO_PKG_NOTHING}: it is not in the environment, or is not UTF-8
            k: cannot fill in ${dir:ROOT/..:rack.id}: it is outside allowed.paths
            k: cannot fill in ${dir:ROOT:../rack.id}: the key is not a file's name
            k: cannot fill in ${vault:a:b}: com.example.Vault is a Java plug-in; only Kafka's env, file and directory providers are built in"#]].assert_eq(&outcomes.join("\n").replace(root, "ROOT"));
    }
}

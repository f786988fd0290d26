//! Gathers a node's settings from a TOML file, the environment and flags, each over the one before.
//!
//! Every source gives text, which the flag's own parser reads, and an error names where the text came from.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, absolute};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, CommandFactory, FromArgMatches, Parser, ValueHint};
use toml::{Spanned, Value};

use super::environment::{read_text, variable};
use super::node_settings::Settings;

/// The value of one setting, not yet parsed.
struct Given {
    name: String,
    text: OsString,
    /// Such as `concord.toml:3`, `CONCORD_MEMORY` or `--memory`.
    origin: String,
}

/// The settings that were given, by name. As an argument of a command, it has those that were given as flags.
pub struct Sources(BTreeMap<String, Given>);

fn name(setting: &Arg) -> &str {
    setting.get_long().unwrap_or_default()
}

fn is_folder(setting: &Arg) -> bool {
    setting.get_value_hint() == ValueHint::DirPath
}

impl Given {
    fn new(setting: &Arg, text: OsString, origin: String) -> Self {
        Self { name: name(setting).to_owned(), text, origin }
    }
}

impl FromIterator<Given> for Sources {
    /// Of two values for one setting, the later wins.
    fn from_iter<I: IntoIterator<Item = Given>>(values: I) -> Self {
        let mut by_name = BTreeMap::new();
        for given in values {
            by_name.insert(given.name.clone(), given);
        }
        Self(by_name)
    }
}

impl Args for Sources {
    fn augment_args(command: Command) -> Command {
        Settings::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Settings::augment_args_for_update(command)
    }
}

impl FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flag = |setting: &Arg| {
            let id = setting.get_id().as_str();
            let values = matches.get_raw(id).filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine))?;
            let text = values.collect::<Vec<&OsStr>>().join(OsStr::new(","));
            Some(Given::new(setting, text, format!("--{}", name(setting))))
        };
        let command = Settings::command();
        Ok(command.get_arguments().filter_map(flag).collect())
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl Sources {
    /// Fills in what these lack from the environment, and then from a file.
    pub fn over_environment_and(self, file: Option<&Path>) -> Result<Self> {
        let command = Settings::command();
        let mut values = file.map(|path| read_file(path, &command)).transpose()?.unwrap_or_default();
        values.extend(command.get_arguments().filter_map(read_variable));
        // A mistake is reported even where it is overridden, as it will not always be.
        for given in &values {
            parse([given]).map_err(|error| bad_value(given, &command, &error))?;
        }
        Ok(values.into_iter().chain(self.0.into_values()).collect())
    }

    /// Fails if a node could not work with the settings.
    pub fn settings(&self) -> Result<Settings> {
        let settings = parse(self.0.values())?;
        let problem = |settings: &Settings| settings.node_config().check().err().map(|error| error.to_string());
        let Some(found) = problem(&settings) else { return Ok(settings) };
        let causes_it = |given: &&Given| parse([*given]).is_ok_and(|alone| problem(&alone).as_ref() == Some(&found));
        match self.0.values().find(causes_it) {
            Some(given) => Err(anyhow!("{}: {found}", given.origin)),
            None => Err(anyhow!(found)),
        }
    }

    /// Every setting with its origin, as a file that gives the same settings.
    pub fn to_toml(&self) -> String {
        let line = |setting: &Arg| {
            let name = name(setting);
            match (self.0.get(name), setting.get_default_values().first()) {
                (Some(given), _) => format!("{name} = {}  # {}\n", toml_value(setting, &given.text), given.origin),
                (None, Some(default)) => format!("{name} = {}  # default\n", toml_value(setting, default.as_os_str())),
                (None, None) => format!("# {name} is not set\n"),
            }
        };
        let command = Settings::command();
        command.get_arguments().map(line).collect()
    }
}

fn parse<'a>(values: impl IntoIterator<Item = &'a Given>) -> Result<Settings, clap::Error> {
    let flags = values.into_iter().map(|given| {
        let mut flag = OsString::from(format!("--{}=", given.name));
        flag.push(&given.text);
        flag
    });
    Settings::try_parse_from(std::iter::once(OsString::from("node")).chain(flags))
}

fn bad_value(given: &Given, command: &Command, error: &clap::Error) -> anyhow::Error {
    let setting = command.get_arguments().find(|setting| name(setting) == given.name);
    let choices = setting.map(Arg::get_possible_values).unwrap_or_default();
    let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
    let reason = match std::error::Error::source(error) {
        Some(reason) => reason.to_string(),
        None if choices.is_empty() => error.kind().to_string(),
        None => format!("expected {}", choices.join(" or ")),
    };
    anyhow!("{}: {} cannot be {:?}: {reason}", given.origin, given.name, given.text)
}

fn read_variable(setting: &Arg) -> Option<Given> {
    let origin = format!("CONCORD_{}", name(setting).to_ascii_uppercase().replace('-', "_"));
    let text = variable(&origin)?;
    Some(Given::new(setting, text, origin))
}

fn read_file(path: &Path, command: &Command) -> Result<Vec<Given>> {
    let text = read_text(path).with_context(|| format!("cannot read the configuration {}", path.display()))?;
    let place = |offset: usize| {
        format!("{}:{}", path.display(), 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count())
    };
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error: toml::de::Error| {
        let place = place(error.span().map_or(0, |span| span.start));
        anyhow!("{place}: {}; a setting is written as in memory = \"1GiB\"", error.message().trim_end())
    })?;
    let mut values = Vec::new();
    for (key, value) in entries {
        let (origin, key) = (place(key.span().start), key.into_inner());
        let Some(setting) = command.get_arguments().find(|setting| name(setting) == key) else {
            let names: Vec<&str> = command.get_arguments().map(name).collect();
            bail!("{origin}: unknown setting {key:?}; the file has no sections, and takes {}", names.join(", "));
        };
        let value = flag_text(setting, value, path).with_context(|| format!("{origin}: {key}"))?;
        values.push(Given::new(setting, value, origin));
    }
    Ok(values)
}

/// A value of `file` as it would be written after its flag.
fn flag_text(setting: &Arg, value: Value, file: &Path) -> Result<OsString> {
    let text = match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        Value::Array(items) if setting.get_value_delimiter().is_some() => {
            let items: Option<Vec<&str>> = items.iter().map(Value::as_str).collect();
            items.context("expected a list of strings")?.join(",")
        }
        other => bail!("expected a string, a whole number, true or false, and not this {}", other.type_str()),
    };
    if !is_folder(setting) {
        return Ok(text.into());
    }
    ensure!(!text.is_empty(), "the path is empty");
    ensure!(!text.starts_with('~'), "only a shell expands ~; write the whole path");
    Ok(file.with_file_name("").join(text).into_os_string())
}

fn toml_value(setting: &Arg, text: &OsStr) -> Value {
    let folder = absolute(text).ok().filter(|_| is_folder(setting));
    let text = folder.as_deref().map_or(text, Path::as_os_str).to_string_lossy().into_owned();
    match (text.parse::<i64>(), text.parse::<bool>()) {
        (Ok(number), _) if number.to_string() == text => Value::Integer(number),
        (_, Ok(truth)) => Value::Boolean(truth),
        _ => Value::String(text),
    }
}

//! The settings file: TOML, with the long names of options for keys.

use std::{fs::File, io::Read, ops::Range, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Arg;
use encoding_rs_io::DecodeReaderBytesBuilder;
use toml::de::{DeTable, DeValue};

use super::{Setting, is_list, is_path, key};

const MAX_BYTES: usize = 1 << 20;
/// The Jaro similarity from which clap, too, suggests a name.
const LIKENESS: f64 = 0.7;

pub(super) fn read(path: &Path, options: &[Arg]) -> anyhow::Result<Vec<Setting>> {
    let mut text = String::new();
    let file = DecodeReaderBytesBuilder::new().build(File::open(path)?);
    file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    ensure!(text.len() <= MAX_BYTES, "it is over 1 MiB, which no settings file is");
    // The line itself is never quoted, since it may hold a secret.
    let line = |span: Range<usize>| {
        let before = text.bytes().take(span.start);
        format!("line {}", 1 + before.filter(|byte| *byte == b'\n').count())
    };
    let table = DeTable::parse(&text)
        .map_err(|error| anyhow!("{}: {}", line(error.span().unwrap_or(0..0)), error.message()))?;
    let folder = path.parent().unwrap_or(path);
    let settings = table.get_ref().iter().map(|(name, value)| {
        setting(name.get_ref(), value.get_ref(), options, folder).with_context(|| line(name.span()))
    });
    settings.collect()
}

fn setting(name: &str, value: &DeValue, options: &[Arg], folder: &Path) -> anyhow::Result<Setting> {
    let Some(option) = options.iter().find(|option| key(option) == name) else {
        bail!("unknown key {name:?}; {}", advice(name, value, options));
    };
    let read = || {
        let mut values: Vec<_> = match value {
            DeValue::Array(items) => items.iter().map(|item| plain(item.get_ref())).collect(),
            DeValue::Table(pairs) if takes_pairs(option) => {
                pairs.iter().map(|(name, value)| pair(name.get_ref(), value.get_ref())).collect()
            }
            single => plain(single).map(|text| vec![text]),
        }?;
        if is_path(option) {
            values = values.iter().map(|path| resolve(path, folder)).collect();
        }
        Setting::new(option, values)
    };
    read().context(name.to_owned())
}

fn takes_pairs(option: &Arg) -> bool {
    is_list(option) && option.get_value_names().into_iter().flatten().any(|it| it.contains('='))
}

/// A value as it would be typed after its option.
fn plain(value: &DeValue) -> anyhow::Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(it) => i64::from_str_radix(it.as_str(), it.radix())?.to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(_) | DeValue::Table(_) => bail!("expected text, a number, true or false"),
    })
}

/// The quotes keep a TOML string from being taken for a number.
fn pair(name: &str, value: &DeValue) -> anyhow::Result<String> {
    let quote = if value.is_str() { "\"" } else { "" };
    Ok(format!("{name}={quote}{}{quote}", plain(value).context(format!("{name:?}"))?))
}

/// No shell has expanded the path, and the file is read from any working folder.
fn resolve(path: &str, folder: &Path) -> String {
    let in_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| folder.join(path)).display().to_string()
}

fn advice(name: &str, value: &DeValue, options: &[Arg]) -> String {
    let name = name.to_lowercase();
    if name == "token" {
        return "a token goes to `jinni join -`, or in JINNI_TOKEN".into();
    }
    let is_sectioned = |table: &DeTable| {
        table.keys().any(|inner| options.iter().any(|option| key(option) == inner.get_ref()))
    };
    if value.as_table().is_some_and(is_sectioned) {
        return "settings go at the top of the file, under no heading".into();
    }
    let keys = options.iter().map(key);
    let likeness = keys.clone().map(|key| (strsim::jaro(&name, key), key));
    match likeness.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > LIKENESS) {
        Some((_, closest)) => format!("did you mean {closest:?}?"),
        None => format!("the keys are {}", keys.collect::<Vec<_>>().join(", ")),
    }
}

//! What people have changed about a host, and the file that keeps it across restarts.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use jinni_proto::{
    AttributeError, Attributes, Value, check_attribute, limits, names,
    v1::{ChangeRequest, HostState},
};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
/// The node states these itself.
const OWN: [&str; 5] =
    [names::HOST_STATE, names::BROKER_HOSTS, names::BROKER_IN_USE, names::LOAD, names::FREE_MEMORY];
/// Scheduling does arithmetic with these.
const AMOUNTS: [&str; 5] =
    [names::CORES, names::MEMORY, names::GPUS, names::SPEED, names::BANDWIDTH];
/// A host publishes these only at times, and there must be room for them then.
const OCCASIONAL: [&str; 2] = [names::HOST_STATE, names::BANDWIDTH];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Edits {
    pub attributes: Attributes,
    pub order: Order,
}

/// What a host was last told to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Order {
    #[default]
    Work,
    Pause,
    Drain,
}

/// Why a change is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error(transparent)]
    Attribute(#[from] AttributeError),
    #[error("a host's name is set where it starts, with --name")]
    Name,
    #[error("`{0}` is stated by the node itself, and cannot be set")]
    Own(String),
    #[error("`slots` must be a whole number from 0 to {}", limits::SLOTS)]
    Slots,
    #[error("`{0}` must be a number, and not below 0")]
    Amount(String),
    #[error("a host may have at most {} attributes", limits::ATTRIBUTES)]
    TooMany,
    #[error("`{0}` is not an edit: it is detected, or given where the host starts")]
    NotEdited(String),
    #[error("the host has no attribute `{0}`")]
    Absent(String),
    #[error("the request has a state or a kind of value that this host cannot take")]
    Unknown,
}

/// A host's stored edits cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use this host's edits in {}: {reason}; delete the file to forget them", .path.display())]
pub struct EditsError {
    path: PathBuf,
    reason: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

impl Edits {
    /// These with one more change, for a host that would otherwise have the attributes `plain`.
    pub fn changed(&self, change: ChangeRequest, plain: &Attributes) -> Result<Self, Refusal> {
        let mut next = self.clone();
        for name in change.unset {
            check_attribute(&name, &Value::Flag(true))?;
            match (self.attributes.contains_key(&name), plain.contains_key(&name)) {
                (true, _) => drop(next.attributes.remove(&name)),
                (false, true) => return Err(Refusal::NotEdited(name)),
                (false, false) => return Err(Refusal::Absent(name)),
            }
        }
        for (name, value) in change.set {
            next.attributes.insert(name, Value::from_wire(value).ok_or(Refusal::Unknown)?);
        }
        next.order = match change.state.map(HostState::try_from) {
            None => next.order,
            Some(Ok(HostState::Active)) => Order::Work,
            Some(Ok(HostState::Paused)) => Order::Pause,
            Some(Ok(HostState::Draining)) => Order::Drain,
            Some(Ok(HostState::Drained) | Err(_)) => return Err(Refusal::Unknown),
        };
        next.check(plain).map(|()| next)
    }

    fn check(&self, plain: &Attributes) -> Result<(), Refusal> {
        self.attributes.iter().try_for_each(|(name, value)| check_edit(name, value))?;
        let all = self.attributes.keys().chain(plain.keys()).map(String::as_str).chain(OCCASIONAL);
        let count = all.collect::<std::collections::BTreeSet<_>>().len();
        (self.attributes.is_empty() || count <= limits::ATTRIBUTES)
            .then_some(())
            .ok_or(Refusal::TooMany)
    }

    pub fn load(path: &Path, plain: &Attributes) -> Result<Self, EditsError> {
        let read = || -> Result<Self, Box<dyn std::error::Error>> {
            let text = match fs::read(path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
                text => text?,
            };
            let Versioned { version, content } = serde_json::from_slice(&text)?;
            if version != VERSION {
                return Err(format!("its format is {version}, and Jinni reads {VERSION}").into());
            }
            let edits: Self = serde_json::from_value(content)?;
            edits.check(plain)?;
            Ok(edits)
        };
        read().map_err(|cause| EditsError { path: path.into(), reason: cause.to_string() })
    }

    /// Replaces the file whole, or fails and leaves it as it was.
    pub fn store(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        let text = serde_json::to_string_pretty(&Versioned { version: VERSION, content: self })?;
        writeln!(draft, "{text}")?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        if let Err(cause) = File::open(folder).and_then(|folder| folder.sync_all()) {
            tracing::warn!("a power cut may undo the change to {}: {cause}", path.display());
        }
        Ok(())
    }
}

fn check_edit(name: &str, value: &Value) -> Result<(), Refusal> {
    check_attribute(name, value)?;
    let is_amount = value.as_number().is_some_and(|number| number >= 0.0);
    match (name, value) {
        (names::NAME, _) => Err(Refusal::Name),
        (names::SLOTS, Value::Integer(slots)) if (0..=limits::SLOTS.into()).contains(slots) => {
            Ok(())
        }
        (names::SLOTS, _) => Err(Refusal::Slots),
        _ if OWN.contains(&name) => Err(Refusal::Own(name.into())),
        _ if AMOUNTS.contains(&name) && !is_amount => Err(Refusal::Amount(name.into())),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Edits, Refusal> {
        let wire = |(name, text): (&str, _)| (name.into(), Value::infer(text).into_wire());
        let set = pairs.into_iter().map(wire).collect();
        Edits::default().changed(ChangeRequest { set, ..<_>::default() }, &plain())
    }

    fn plain() -> Attributes {
        [("cores".into(), 8.into())].into()
    }

    #[test]
    fn what_would_upset_scheduling_or_the_lookup_is_refused() {
        for slots in ["-1", "4097", "1.5", "many"] {
            assert_eq!(set([("room", "lab"), ("slots", slots)]), Err(Refusal::Slots));
        }
        assert_eq!(set([("gpus", "two")]), Err(Refusal::Amount("gpus".into())));
        assert_eq!(set([("load", "1")]), Err(Refusal::Own("load".into())));
        assert_eq!(set([("name", "b")]), Err(Refusal::Name));
        assert_eq!(set([("host_state", "b")]), Err(Refusal::Own("host_state".into())));
        assert!(matches!(set([("room", "\x1b[2J")]), Err(Refusal::Attribute(_))));
        let names: Vec<_> = (0..126).map(|index| format!("a{index}")).collect();
        assert!(set(names[1..].iter().map(|name| (&**name, "1"))).is_ok());
        assert_eq!(set(names.iter().map(|name| (&**name, "1"))), Err(Refusal::TooMany));
    }

    #[test]
    fn only_an_edit_can_be_taken_back() {
        let unset = |name: &str| {
            let change = ChangeRequest { unset: vec![name.into()], ..<_>::default() };
            set([("room", "lab")]).unwrap().changed(change, &plain())
        };
        assert_eq!(unset("room"), Ok(Edits::default()));
        assert_eq!(unset("cores"), Err(Refusal::NotEdited("cores".into())));
        assert_eq!(unset("rom"), Err(Refusal::Absent("rom".into())));
    }

    #[test]
    fn the_file_keeps_each_kind_of_value_and_refuses_other_formats() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("edits.json");
        assert_eq!(Edits::load(&path, &plain()).unwrap(), Edits::default());
        let edits = set([("a", "2"), ("b", "2.0"), ("c", "'2'"), ("d", "true")]).unwrap();
        let edits = Edits { order: Order::Drain, ..edits };
        edits.store(&path).unwrap();
        assert_eq!(Edits::load(&path, &plain()).unwrap(), edits);

        for (text, reason) in [(r#"{"version": 2}"#, "its format is 2"), ("{", "EOF")] {
            fs::write(&path, text).unwrap();
            let error = Edits::load(&path, &plain()).unwrap_err().to_string();
            assert!(error.contains(reason) && error.contains("edits.json"), "{error}");
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("edits.json");
        set([("room", "lab"), ("slots", "3")]).unwrap().store(&path).unwrap();
        jinni_mangle::bytes(&[fs::read(&path).unwrap()], 500, |content| {
            fs::write(&path, content).unwrap();
            Edits::load(&path, &plain()).is_ok()
        });
    }
}

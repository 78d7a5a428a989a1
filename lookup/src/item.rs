//! How a service describes itself, and the limits on that.

use std::collections::BTreeMap;

use jinni_proto::{
    AttributeError, Attributes, ServiceId, Value, check_attribute,
    limits::{ADDRESSES, ATTRIBUTES},
    names, v1,
};

use crate::limits::{ADDRESS_BYTES, TYPE_BYTES, TYPES};

/// A service as a lookup lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// The same in every lookup and across restarts.
    pub id: ServiceId,
    /// The service types on offer.
    pub types: Vec<String>,
    /// Where it listens, as `HOST:PORT`. Some may be out of a given caller's reach.
    pub addresses: Vec<String>,
    /// Facts for templates and filters.
    pub attributes: Attributes,
    /// Says which of two copies is the newer.
    pub stamp: Stamp,
}

/// Orders the copies of one item. The greater is the newer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp {
    /// Rises each time that the owner starts.
    pub incarnation: u64,
    /// Rises with each change within one incarnation.
    pub revision: u64,
}

/// One change to an item's attributes, applied in the order of the fields.
#[derive(Clone, Debug, Default)]
pub struct Edit {
    /// Removes every attribute.
    pub clear: bool,
    /// Removes these.
    pub remove: Vec<String>,
    /// Adds or changes these.
    pub set: Attributes,
}

/// Why an item cannot be registered.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ItemError {
    /// One attribute is unusable.
    #[error(transparent)]
    Attribute(#[from] AttributeError),
    /// A list is too long.
    #[error("a service may have at most {limit} {what}, and this one has {count}")]
    TooMany {
        /// Which list.
        what: &'static str,
        /// Its length.
        count: usize,
        /// The most allowed.
        limit: usize,
    },
    /// A service type is unusable.
    #[error("{0:?} cannot be a service type: use 1 to {TYPE_BYTES} ASCII characters, no spaces")]
    Type(String),
    /// An address is unusable.
    #[error("{0:?} is not an address: write HOST:PORT")]
    Address(String),
    /// A peer sent something other than a UUID.
    #[error("a service's id is 16 bytes")]
    Id,
    /// An update gave the item another id.
    #[error("a service keeps its id; start another join manager for another service")]
    IdChanged,
}

impl Item {
    /// An item with no addresses or attributes.
    pub fn new(id: ServiceId, types: Vec<String>) -> Self {
        let (addresses, attributes, stamp) = Default::default();
        Self { id, types, addresses, attributes, stamp }
    }

    /// Whether `service_type` is among its types.
    pub fn offers(&self, service_type: &str) -> bool {
        self.types.iter().any(|offered| offered == service_type)
    }

    /// What people call it: its `name` attribute, or else the start of its id.
    pub fn name(&self) -> String {
        self.attributes.get(names::NAME).map_or_else(|| self.id.short(), Value::to_string)
    }

    /// Enough to reach it, if it is a node.
    pub fn reference(&self) -> v1::HostRef {
        let mbit = self.attributes.get(names::BANDWIDTH).and_then(Value::as_number);
        v1::HostRef {
            id: self.id.to_wire(),
            name: self.name(),
            addresses: self.addresses.clone(),
            bandwidth_mbit: mbit.unwrap_or(0.0),
        }
    }

    /// Checks that it is within every limit, and safe to show.
    pub fn check(&self) -> Result<(), ItemError> {
        check_types(&self.types)?;
        check_addresses(&self.addresses)?;
        check_attributes(&self.attributes)
    }

    /// Whether the two say the same, whatever their stamps.
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        self.types == other.types
            && self.addresses == other.addresses
            && self.attributes == other.attributes
    }

    /// Reads and checks the wire form.
    pub fn from_wire(item: v1::Item) -> Result<Self, ItemError> {
        let item = Self {
            id: ServiceId::from_wire(&item.id).map_err(|_| ItemError::Id)?,
            types: item.types,
            addresses: item.addresses,
            attributes: attributes_from_wire(item.attributes),
            stamp: Stamp { incarnation: item.incarnation, revision: item.revision },
        };
        item.check().map(|()| item)
    }

    /// The wire form.
    pub fn into_wire(self) -> v1::Item {
        v1::Item {
            id: self.id.to_wire(),
            types: self.types,
            addresses: self.addresses,
            attributes: attributes_into_wire(self.attributes),
            incarnation: self.stamp.incarnation,
            revision: self.stamp.revision,
        }
    }
}

impl Stamp {
    pub(crate) fn revised(self) -> Self {
        Self { revision: self.revision.saturating_add(1), ..self }
    }
}

impl From<v1::ItemStamp> for Stamp {
    fn from(v1::ItemStamp { incarnation, revision }: v1::ItemStamp) -> Self {
        Self { incarnation, revision }
    }
}

impl From<Stamp> for v1::ItemStamp {
    fn from(Stamp { incarnation, revision }: Stamp) -> Self {
        Self { incarnation, revision }
    }
}

impl Edit {
    pub(crate) fn apply(self, attributes: &mut Attributes) {
        if self.clear {
            attributes.clear();
        }
        for name in &self.remove {
            attributes.remove(name);
        }
        attributes.extend(self.set);
    }
}

impl From<ItemError> for tonic::Status {
    fn from(error: ItemError) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// Values of kinds that only a later release knows are left out.
pub(crate) fn attributes_from_wire(wire: BTreeMap<String, v1::AttributeValue>) -> Attributes {
    let mut attributes = Attributes::new();
    let known = |(name, value)| Some((name, Value::from_wire(value)?));
    // `collect` would first copy the entries into a vector, to sort them.
    attributes.extend(wire.into_iter().filter_map(known));
    attributes
}

pub(crate) fn attributes_into_wire(attributes: Attributes) -> BTreeMap<String, v1::AttributeValue> {
    attributes.into_iter().map(|(name, value)| (name, value.into_wire())).collect()
}

pub(crate) fn check_types(types: &[String]) -> Result<(), ItemError> {
    check_count("types", types.len(), TYPES)?;
    let bad = types.iter().find(|name| !is_word(name, TYPE_BYTES));
    bad.map_or(Ok(()), |name| Err(ItemError::Type(excerpt(name))))
}

pub(crate) fn check_addresses(addresses: &[String]) -> Result<(), ItemError> {
    check_count("addresses", addresses.len(), ADDRESSES)?;
    let is_address = |text: &str| {
        let parts = text.rsplit_once(':');
        is_word(text, ADDRESS_BYTES)
            && parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    let bad = addresses.iter().find(|text| !is_address(text));
    bad.map_or(Ok(()), |text| Err(ItemError::Address(excerpt(text))))
}

pub(crate) fn check_attributes(attributes: &Attributes) -> Result<(), ItemError> {
    check_count("attributes", attributes.len(), ATTRIBUTES)?;
    Ok(attributes.iter().try_for_each(|(name, value)| check_attribute(name, value))?)
}

fn check_count(what: &'static str, count: usize, limit: usize) -> Result<(), ItemError> {
    if count > limit { Err(ItemError::TooMany { what, count, limit }) } else { Ok(()) }
}

fn is_word(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// As much of some text as belongs in a one-line message.
pub(crate) fn excerpt(text: &str) -> String {
    const CHARS: usize = 60;
    match text.char_indices().nth(CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_item_is_refused_or_safe_to_show_and_to_send_on() {
        use prost::Message;
        let mut item = crate::samples::item(1, 2, 3);
        item.addresses.push("192.0.2.1:4160".into());
        let values = ["lab".into(), 1.5.into(), true.into(), vec!["avx2".to_owned()].into()];
        item.attributes
            .extend(["name", "load", "gpu", "features"].map(String::from).into_iter().zip(values));
        jinni_mangle::bytes(&[item.into_wire().encode_to_vec()], 3000, |bytes| {
            let Ok(Ok(item)) = v1::Item::decode(bytes).map(Item::from_wire) else { return false };
            assert!(!item.name().contains(char::is_control));
            assert_eq!(Item::from_wire(item.clone().into_wire()), Ok(item));
            true
        });
    }

    #[test]
    fn any_typed_attribute_is_refused_or_safe_to_show() {
        jinni_mangle::text(&["room=-1.5", "os='linux'", "gpu=true"], 3000, |text| {
            let (name, value) = text.split_once('=').unwrap_or_default();
            let value = Value::infer(value);
            let is_accepted = check_attribute(name, &value).is_ok();
            assert!(!is_accepted || !format!("{name}{value}").contains(char::is_control));
            is_accepted
        });
    }
}

//! Which items a query, watch or cache is about.

use jinni_proto::{Attributes, ServiceId, v1};
use tonic::Status;

use crate::{
    Filter, Item,
    item::{attributes_from_wire, attributes_into_wire, check_attributes, check_types},
};

/// Selects items. Every part that is given must hold, so the default matches everything.
#[derive(Clone, Debug, Default)]
pub struct Template {
    /// The item has this id.
    pub id: Option<ServiceId>,
    /// The item offers all of these.
    pub types: Vec<String>,
    /// The item has each of these, with an equal value.
    pub attributes: Attributes,
    /// The item's attributes pass this.
    pub filter: Filter,
}

impl Template {
    /// Matches the items that offer `service_type`.
    pub fn of_type(service_type: &str) -> Self {
        Self { types: vec![service_type.to_owned()], ..Self::default() }
    }

    /// Whether `item` is one of those meant.
    pub fn matches(&self, item: &Item) -> bool {
        self.id.is_none_or(|id| id == item.id)
            && self.types.iter().all(|wanted| item.offers(wanted))
            && self.attributes.iter().all(|(name, value)| item.attributes.get(name) == Some(value))
            && self.filter.matches(&item.attributes)
    }

    pub(crate) fn from_wire(template: Option<v1::ItemTemplate>) -> Result<Self, Status> {
        let v1::ItemTemplate { id, types, attributes, filter } = template.unwrap_or_default();
        let given = attributes.len();
        let attributes = attributes_from_wire(attributes);
        if attributes.len() != given {
            return Err(Status::invalid_argument("an attribute in the template has no value"));
        }
        check_types(&types)?;
        check_attributes(&attributes)?;
        let id = (!id.is_empty()).then(|| ServiceId::from_wire(&id)).transpose()?;
        let filter =
            Filter::parse(&filter).map_err(|it| Status::invalid_argument(it.to_string()))?;
        Ok(Self { id, types, attributes, filter })
    }

    pub(crate) fn to_wire(&self) -> v1::ItemTemplate {
        v1::ItemTemplate {
            id: self.id.map(ServiceId::to_wire).unwrap_or_default(),
            types: self.types.clone(),
            attributes: attributes_into_wire(self.attributes.clone()),
            filter: self.filter.to_string(),
        }
    }
}

//! Which services are wanted.

use jinni_lookup::Item;
use jinni_proto::{Attributes, ServiceId, Value};

use super::refused;
use crate::{Error, filter};

/// Selects services. Every part that is given must hold, so the default matches all, the grid's
/// own lookups, brokers and hosts among them.
///
/// # Errors
///
/// The call that uses it reports any mistake: [`Error::Filter`] for a malformed filter, and
/// [`Error::Service`] for a type or an attribute that no service could have.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Template {
    id: Option<ServiceId>,
    pub(super) types: Vec<String>,
    attributes: Attributes,
    filter: String,
}

impl Template {
    /// Services of this type, such as a generated module's `SERVICE_NAME`.
    pub fn of_type(service_type: &str) -> Self {
        Self::default().and_type(service_type)
    }

    /// The one service with this id.
    pub fn of_id(id: ServiceId) -> Self {
        Self { id: Some(id), ..Self::default() }
    }

    /// Only those that offer this type as well.
    pub fn and_type(mut self, service_type: &str) -> Self {
        self.types.push(service_type.into());
        self
    }

    /// Only those with exactly this attribute.
    pub fn attribute(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.attributes.insert(name.into(), value.into());
        self
    }

    /// Only those that pass `filter`, such as `"dpi >= 600"`, and any earlier one.
    pub fn filter(self, filter: &str) -> Self {
        Self { filter: filter::both(&self.filter, filter), ..self }
    }

    pub(super) fn compile(self) -> Result<jinni_lookup::Template, Error> {
        let filter = filter::parse(&self.filter)?;
        // A lookup refuses a template that no item could match.
        let ideal =
            Item { attributes: self.attributes, ..Item::new(ServiceId::random(), self.types) };
        ideal.check().map_err(refused)?;
        let Item { types, attributes, .. } = ideal;
        Ok(jinni_lookup::Template { id: self.id, types, attributes, filter })
    }
}

impl From<&str> for Template {
    fn from(service_type: &str) -> Self {
        Self::of_type(service_type)
    }
}

//! Typed calls to one lookup.

use std::time::Duration;

use bytes::Bytes;
use jinni_net::Connection;
use jinni_proto::{
    Value,
    v1::{self, lookup_client::LookupClient, register_response::Result as Registered},
};
use prost::Message;
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::{
    Edit, Item, Lease, LeaseError, LeaseId, Stamp, Template, Watch,
    item::attributes_into_wire,
    lease::{millis, outcome_from_wire},
    limits,
};

const MAX_MESSAGE_CHARS: usize = 300;

/// A client of one lookup, over one connection. Its calls have no time limit, and never redial.
#[derive(Clone)]
pub struct Registrar(Connection);

/// Why a call to a lookup failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    /// The call or its answer was lost. It is worth trying again.
    #[error("the connection to the lookup failed: {0}")]
    Transport(String),
    /// The lookup is at one of its [`limits`]. It may have room later.
    #[error("{0}")]
    Full(String),
    /// The lookup understood, and would say the same again.
    #[error("{0}")]
    Refused(String),
    /// The node serves no lookup.
    #[error("the node runs no lookup; name one that runs `jinni up` or `jinni lookup`")]
    NotALookup,
    /// The lease is no longer live.
    #[error("unknown lease")]
    UnknownLease,
    /// The lookup keeps a copy of the item with this later stamp.
    #[error("a newer copy of the item is registered")]
    Superseded(Stamp),
    /// The answer breaks the protocol.
    #[error("the lookup sent {0}")]
    Malformed(&'static str),
}

/// What to ask a lookup for. The default is every item, at once.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Which items.
    pub template: Template,
    /// The most to return.
    pub max: Option<u32>,
    /// The lookup answers as soon as this many match...
    pub min: u32,
    /// ...or after this long, with what it has.
    pub wait: Duration,
}

/// A query's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matches {
    /// In no order.
    pub items: Vec<Item>,
    /// How many matched, whether returned or not.
    pub total: u32,
}

/// What [`Registrar::browse`] lists.
#[derive(Clone, Copy, Debug)]
pub enum Facet<'a> {
    /// Service types.
    Types,
    /// The names of attributes.
    AttributeNames,
    /// The values of the attribute with this name.
    Values(&'a str),
}

/// A stream on which leases are renewed, which costs less than a call for each renewal.
pub struct Renewals {
    requests: mpsc::Sender<v1::RenewRequest>,
    answers: Streaming<v1::LeaseOutcomes>,
    /// Requests whose callers gave up still get answers, which must not be taken for later ones'.
    unanswered: usize,
}

impl Registrar {
    /// A client of the lookup at the other end of `connection`.
    pub fn new(connection: Connection) -> Self {
        Self(connection)
    }

    /// The connection that it uses.
    pub fn connection(&self) -> &Connection {
        &self.0
    }

    pub(crate) fn client(&self) -> LookupClient<Connection> {
        LookupClient::new(self.0.clone())
    }

    /// Lists `item` for up to `duration`, in place of any copy that is not newer.
    pub async fn register(&self, item: Item, duration: Duration) -> Result<Lease, LookupError> {
        let asked_at = Instant::now();
        let (item, lease_millis) = (Some(item.into_wire()), millis(duration));
        let answer = self.client().register(v1::RegisterRequest { item, lease_millis }).await?;
        let lease = match answer.into_inner().result {
            Some(Registered::SupersededBy(it)) => return Err(LookupError::Superseded(it.into())),
            Some(Registered::Lease(grant)) => Lease::from_wire(&grant, asked_at),
            None => None,
        };
        lease.ok_or(LookupError::Malformed("no lease"))
    }

    /// Changes the attributes of the item under `lease` in one step, and returns its stamp.
    pub async fn modify(&self, lease: LeaseId, edit: Edit) -> Result<Stamp, LookupError> {
        let Edit { clear, remove, set } = edit;
        let (lease, set) = (lease.to_wire(), attributes_into_wire(set));
        let stamp = self.client().modify(v1::ModifyRequest { lease, clear, remove, set }).await?;
        Ok(stamp.into_inner().into())
    }

    /// Opens a stream for renewals.
    pub async fn renewals(&self) -> Result<Renewals, LookupError> {
        let (requests, outgoing) = mpsc::channel(1);
        let answers = self.client().renew(ReceiverStream::new(outgoing)).await?.into_inner();
        Ok(Renewals { requests, answers, unanswered: 0 })
    }

    /// Ends `leases`, with an outcome for each.
    pub async fn cancel(
        &self,
        leases: &[LeaseId],
    ) -> Result<Vec<Result<(), LeaseError>>, LookupError> {
        let request = v1::CancelLeasesRequest { leases: leases_into_wire(leases) };
        let answer = self.client().cancel(request).await?.into_inner();
        Ok(outcomes(leases, &answer)?.map(|it| it.map(drop)).collect())
    }

    /// Reads items. No match is not an error.
    pub async fn query(&self, query: &Query) -> Result<Matches, LookupError> {
        let Query { ref template, max, min, wait } = *query;
        let (template, wait_millis) = (Some(template.to_wire()), millis(wait));
        let request = v1::QueryRequest { template, max, min, wait_millis };
        let mut pages = self.client().query(request).await?.into_inner();
        let mut matches = Matches::default();
        while let Some(page) = pages.message().await? {
            matches.total = page.total;
            decode_page(page.items, &mut matches.items)?;
        }
        Ok(matches)
    }

    /// Lists what is distinct among the items that match. Types and names come as texts.
    pub async fn browse(
        &self,
        template: &Template,
        facet: Facet<'_>,
    ) -> Result<Vec<Value>, LookupError> {
        let (facet, attribute) = match facet {
            Facet::Types => (v1::BrowseFacet::Types, ""),
            Facet::AttributeNames => (v1::BrowseFacet::AttributeNames, ""),
            Facet::Values(attribute) => (v1::BrowseFacet::Values, attribute),
        };
        let template = Some(template.to_wire());
        let request =
            v1::BrowseRequest { template, facet: facet.into(), attribute: attribute.into() };
        let mut pages = self.client().browse(request).await?.into_inner();
        let mut values = Vec::new();
        while let Some(page) = pages.message().await? {
            values.extend(page.values.into_iter().filter_map(Value::from_wire));
        }
        if values.iter().any(|value| jinni_proto::check_attribute("value", value).is_err()) {
            return Err(LookupError::Malformed("a value that no attribute may have"));
        }
        Ok(values)
    }

    /// Follows the items that match, for as long as the result is kept.
    pub async fn watch(&self, template: &Template) -> Result<Watch, LookupError> {
        Watch::open(self, template, false).await
    }
}

impl Renewals {
    /// Makes `leases` last up to `duration` from now, with an outcome for each. Safe to cancel.
    pub async fn renew(
        &mut self,
        leases: &[LeaseId],
        duration: Duration,
    ) -> Result<Vec<Result<Lease, LeaseError>>, LookupError> {
        let ended = || LookupError::Transport("the stream of renewals ended".into());
        let asked_at = Instant::now();
        let request =
            v1::RenewRequest { leases: leases_into_wire(leases), millis: millis(duration) };
        self.requests.send(request).await.map_err(|_| ended())?;
        self.unanswered += 1;
        loop {
            let answer = self.answers.message().await?.ok_or_else(ended)?;
            self.unanswered -= 1;
            if self.unanswered == 0 {
                let lease = |id| Lease::new(id, answer.millis, asked_at);
                return Ok(outcomes(leases, &answer)?.map(|it| it.map(lease)).collect());
            }
        }
    }

    /// Renews one lease, with a failure of any kind as the error.
    pub(crate) async fn renew_one(
        &mut self,
        lease: LeaseId,
        duration: Duration,
    ) -> Result<Lease, LookupError> {
        match self.renew(&[lease], duration).await?.pop() {
            Some(Ok(lease)) => Ok(lease),
            Some(Err(refusal @ LeaseError::Refused)) => {
                Err(LookupError::Refused(refusal.to_string()))
            }
            _ => Err(LookupError::UnknownLease),
        }
    }
}

impl From<Status> for LookupError {
    fn from(status: Status) -> Self {
        // The text is a peer's, and goes to a terminal.
        let printable = status.message().chars().filter(|it| !it.is_control());
        let message = printable.take(MAX_MESSAGE_CHARS).collect();
        match status.code() {
            Code::InvalidArgument
            | Code::PermissionDenied
            | Code::FailedPrecondition
            | Code::Unauthenticated
            | Code::OutOfRange => Self::Refused(message),
            Code::ResourceExhausted => Self::Full(message),
            Code::NotFound => Self::UnknownLease,
            Code::Unimplemented => Self::NotALookup,
            _ => Self::Transport(message),
        }
    }
}

fn leases_into_wire(leases: &[LeaseId]) -> Vec<Bytes> {
    leases.iter().map(|lease| lease.to_wire()).collect()
}

fn outcomes(
    leases: &[LeaseId],
    answer: &v1::LeaseOutcomes,
) -> Result<impl Iterator<Item = Result<LeaseId, LeaseError>>, LookupError> {
    if answer.outcomes.len() != leases.len() {
        return Err(LookupError::Malformed("the wrong number of outcomes"));
    }
    Ok(leases.iter().zip(&answer.outcomes).map(|(id, it)| outcome_from_wire(*it).map(|()| *id)))
}

pub(crate) fn decode_item(encoded: Bytes) -> Result<Item, LookupError> {
    let item = v1::Item::decode(encoded).ok().and_then(|item| Item::from_wire(item).ok());
    item.ok_or(LookupError::Malformed("an item that is not valid"))
}

pub(crate) fn decode_page(page: Vec<Bytes>, items: &mut Vec<Item>) -> Result<(), LookupError> {
    if items.len() + page.len() > limits::REGISTRATIONS {
        return Err(LookupError::Malformed("more items than a lookup may hold"));
    }
    items.reserve(page.len());
    page.into_iter().try_for_each(|encoded| decode_item(encoded).map(|item| items.push(item)))
}

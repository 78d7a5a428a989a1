//! The lookup service: a gRPC shell around the registry.

mod feed;
mod follower;
#[doc(hidden)]
pub(crate) mod registry;
mod selection;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use jinni_net::{Peer, spawn};
use jinni_proto::{
    Value,
    v1::{
        self,
        lookup_server::{Lookup, LookupServer},
        register_response::Result as Registered,
    },
};
use prost::Message;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tonic::{Request, Response, Status, Streaming};

use self::{
    follower::Follower,
    registry::{Refusal, Registry},
    selection::Selection,
};
use crate::{
    Edit, Item, LeaseError, LeaseId, Template,
    item::attributes_from_wire,
    lease::{capped, millis, outcome_into_wire},
    limits,
    watch::referrals_from_wire,
};

/// Small enough that a reader decodes one page while the next is on its way. The entry that
/// crosses it is at most a few hundred kilobytes, far below the limit on messages.
const PAGE_BYTES: usize = 64 << 10;
/// A lease that is at least this long is swept at its deadline, with no need to wake the sweeper.
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A sweep reads the whole table.
const SHORTEST_SWEEP_INTERVAL: Duration = Duration::from_millis(20);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// A registry of leased items. It keeps nothing on disk.
pub struct LookupService {
    registry: Arc<Registry>,
    referrals: watch::Sender<v1::Referrals>,
    epoch: u64,
}

impl LookupService {
    /// An empty lookup. It must be started in a tokio runtime, where it expires leases.
    pub fn start() -> Self {
        let registry = Arc::new(Registry::default());
        spawn(expire_leases(Arc::downgrade(&registry)));
        Self { registry, referrals: watch::Sender::default(), epoch: fastrand::u64(..) }
    }

    /// The service to give to [`jinni_net::Server::with`].
    pub fn into_server(self) -> LookupServer<Self> {
        LookupServer::new(self)
    }

    fn select(&self, template: Template) -> Selection {
        let records = self.registry.items(template.id, Instant::now());
        Selection::new(template, records)
    }
}

async fn expire_leases(registry: Weak<Registry>) {
    while let Some(deadline) = registry.upgrade().map(|it| it.sweep(Instant::now())) {
        let now = Instant::now();
        let (soonest, latest) = (now + SHORTEST_SWEEP_INTERVAL, now + LONGEST_SWEEP_INTERVAL);
        sleep_until(deadline.unwrap_or(latest).clamp(soonest, latest)).await;
    }
}

#[tonic::async_trait]
impl Lookup for LookupService {
    type RenewStream = Replies<v1::LeaseOutcomes>;
    type QueryStream = Replies<v1::QueryPage>;
    type BrowseStream = Replies<v1::BrowsePage>;
    type WatchStream = Replies<v1::WatchFrame>;

    async fn register(&self, request: Request<v1::RegisterRequest>) -> Reply<v1::RegisterResponse> {
        let (caller, request) = open(request)?;
        let item = Item::from_wire(request.item.unwrap_or_default())?;
        let duration = grant(request.lease_millis)?;
        let result = match self.registry.register(caller, item, duration, Instant::now()) {
            Ok(lease) => Registered::Lease(lease.grant(duration)),
            Err(Refusal::Superseded(stamp)) => Registered::SupersededBy(stamp.into()),
            Err(refusal) => return Err(refusal.into()),
        };
        Ok(Response::new(v1::RegisterResponse { result: Some(result) }))
    }

    async fn modify(&self, request: Request<v1::ModifyRequest>) -> Reply<v1::ItemStamp> {
        let (caller, v1::ModifyRequest { lease, clear, remove, set }) = open(request)?;
        let lease = LeaseId::from_wire(&lease).ok_or(Refusal::Lease(LeaseError::Unknown))?;
        let edit = Edit { clear, remove, set: attributes_from_wire(set) };
        Ok(Response::new(self.registry.modify(caller, lease, edit, Instant::now())?.into()))
    }

    async fn renew(
        &self,
        batches: Request<Streaming<v1::RenewRequest>>,
    ) -> Reply<Self::RenewStream> {
        let (caller, batches) = open(batches)?;
        let registry = self.registry.clone();
        let answers = batches.map(move |batch| {
            let batch = batch?;
            let (duration, now) = (grant(batch.millis)?, Instant::now());
            let outcomes = each(&batch.leases, |it| registry.renew(caller, it, duration, now))?;
            Ok(v1::LeaseOutcomes { outcomes, millis: millis(duration) })
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn cancel(&self, request: Request<v1::CancelLeasesRequest>) -> Reply<v1::LeaseOutcomes> {
        let (caller, request) = open(request)?;
        let now = Instant::now();
        let outcomes = each(&request.leases, |lease| self.registry.cancel(caller, lease, now))?;
        Ok(Response::new(v1::LeaseOutcomes { outcomes, millis: 0 }))
    }

    async fn query(&self, request: Request<v1::QueryRequest>) -> Reply<Self::QueryStream> {
        let (caller, request) = open(request)?;
        let template = Template::from_wire(request.template)?;
        if request.min > 0 && request.wait_millis > 0 {
            let wait = capped(request.wait_millis);
            let mut follower =
                Follower::open(self.registry.clone(), caller, template.clone(), wait)?;
            let _ = timeout(wait, follower.until_there_are(request.min as usize)).await;
        }
        let pages = self.select(template).pages(request.max.unwrap_or(u32::MAX));
        Ok(Response::new(pages.map(Ok).boxed()))
    }

    async fn browse(&self, request: Request<v1::BrowseRequest>) -> Reply<Self::BrowseStream> {
        let request = request.into_inner();
        let facet = request.facet();
        if facet == v1::BrowseFacet::Unspecified {
            return Err(Status::invalid_argument("say which facet to browse"));
        }
        let mut distinct = BTreeMap::new();
        let mut selection = self.select(Template::from_wire(request.template)?);
        while let Some(record) = selection.next().await {
            let values = facet_of(&record.item, facet, &request.attribute).into_iter();
            distinct.extend(values.map(Value::into_wire).map(|it| (it.encode_to_vec(), it)));
            tokio::task::consume_budget().await;
        }
        let pages = pages(distinct.into_values(), Message::encoded_len);
        let pages = pages.map(|(values, _)| Ok(v1::BrowsePage { values }));
        Ok(Response::new(stream::iter(pages).boxed()))
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, request) = open(request)?;
        let template = Template::from_wire(request.template)?;
        let duration = grant(request.lease_millis)?;
        let follower = Follower::open(self.registry.clone(), caller, template, duration)?;
        let lease = follower.lease.grant(duration);
        let referrals = request.referrals.then(|| self.referrals.subscribe());
        Ok(Response::new(feed::frames(follower, lease, referrals, self.epoch).boxed()))
    }

    async fn refer(&self, request: Request<v1::Referrals>) -> Reply<v1::ReferResponse> {
        let referrals = request.into_inner();
        referrals_from_wire(referrals.clone())?;
        self.referrals.send_replace(referrals);
        Ok(Response::new(v1::ReferResponse {}))
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::NotOwner(_) | Refusal::Lease(LeaseError::Refused) => {
                tonic::Code::PermissionDenied
            }
            Refusal::Lease(LeaseError::Unknown) => tonic::Code::NotFound,
            Refusal::Superseded(_) => tonic::Code::Aborted,
            Refusal::Full(_) => tonic::Code::ResourceExhausted,
            Refusal::Item(_) => tonic::Code::InvalidArgument,
        };
        Self::new(code, refusal.to_string())
    }
}

fn open<T>(request: Request<T>) -> Result<(Peer, T), Status> {
    Ok((Peer::of(&request)?, request.into_inner()))
}

fn grant(asked_millis: u64) -> Result<Duration, Status> {
    match asked_millis {
        0 => Err(Status::invalid_argument("a lease lasts at least a millisecond")),
        _ => Ok(capped(asked_millis)),
    }
}

fn each(
    leases: &[Bytes],
    act: impl Fn(LeaseId) -> Result<(), LeaseError>,
) -> Result<Vec<i32>, Status> {
    if leases.len() > limits::LEASES_PER_BATCH {
        let limit = format!("a batch has at most {} leases", limits::LEASES_PER_BATCH);
        return Err(Status::invalid_argument(limit));
    }
    let outcome = |it: &Bytes| LeaseId::from_wire(it).ok_or(LeaseError::Unknown).and_then(&act);
    Ok(leases.iter().map(outcome).map(outcome_into_wire).collect())
}

fn facet_of(item: &Item, facet: v1::BrowseFacet, attribute: &str) -> Vec<Value> {
    match facet {
        v1::BrowseFacet::Types => item.types.iter().cloned().map(Value::Text).collect(),
        v1::BrowseFacet::AttributeNames => {
            item.attributes.keys().cloned().map(Value::Text).collect()
        }
        _ => item.attributes.get(attribute).cloned().into_iter().collect(),
    }
}

/// Splits `entries` into one page or more, each with whether it is the last.
fn pages<T>(
    entries: impl Iterator<Item = T>,
    size: fn(&T) -> usize,
) -> impl Iterator<Item = (Vec<T>, bool)> {
    let mut rest = Some(entries.peekable());
    std::iter::from_fn(move || {
        let entries = rest.as_mut()?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = entries.next_if(|_| bytes < PAGE_BYTES) {
            bytes += size(&entry);
            page.push(entry);
        }
        Some((page, rest.take_if(|entries| entries.peek().is_none()).is_some()))
    })
}

//! Whether multicast works: the lookups on this machine's links should all be heard.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, future::join_all};
use jinni_net::{Dialer, Interfaces, Mdns, MdnsError, Sighting};
use jinni_proto::{GridId, NodeId};
use tokio::time::{Instant, timeout_at};

use super::{
    finding::{Check, Finding, some_of},
    visit::Visit,
};
use crate::listing::counted;

/// Queries go out after 0, 1 and 3 seconds. A lookup that has just spoken ignores one.
const SECOND_ANSWERS: Duration = Duration::from_millis(1500);
const THIRD_ANSWERS: Duration = Duration::from_millis(3400);
/// Anyone can announce anything.
const MAX_SIGHTINGS: usize = 1024;
const MAX_DIALLED: usize = 8;

/// A lookup on one of this machine's links.
pub struct Neighbour {
    pub node: NodeId,
    pub name: String,
    pub address: String,
}

/// All that mDNS has brought since the start.
pub struct Hearing {
    mdns: Result<Mdns, MdnsError>,
    since: Instant,
    heard: BTreeMap<NodeId, Sighting>,
}

impl Hearing {
    pub fn start(interfaces: &Interfaces) -> Self {
        let mdns = Mdns::start(interfaces);
        Self { mdns, since: Instant::now(), heard: BTreeMap::new() }
    }

    pub async fn listen_for_any(&mut self) {
        self.listen(SECOND_ANSWERS, |heard| !heard.is_empty()).await;
    }

    /// Other grids get time to answer too, even one whose lookup ignores the first query.
    pub async fn listen_for(&mut self, neighbours: &[Neighbour]) {
        self.listen(SECOND_ANSWERS, |_| false).await;
        self.listen(THIRD_ANSWERS, |heard| {
            neighbours.iter().all(|it| heard.contains_key(&it.node))
        })
        .await;
    }

    async fn listen(&mut self, until: Duration, is_enough: impl Fn(&Heard) -> bool) {
        let Ok(mdns) = &mut self.mdns else { return };
        while !is_enough(&self.heard)
            && self.heard.len() < MAX_SIGHTINGS
            && Instant::now() < self.since + until
            && let Ok(sighting) = timeout_at(self.since + until, mdns.next()).await
        {
            self.heard.insert(sighting.node, sighting);
        }
        self.catch_up();
    }

    /// Takes in what has come meanwhile.
    pub fn catch_up(&mut self) {
        let Ok(mdns) = &mut self.mdns else { return };
        let waiting = std::iter::from_fn(|| mdns.next().now_or_never());
        self.heard.extend(waiting.take(MAX_SIGHTINGS).map(|sighting| (sighting.node, sighting)));
    }

    pub fn any_grid(&self) -> Option<&Sighting> {
        self.heard.values().next()
    }

    pub fn lookups_of(&self, grid: GridId) -> impl Iterator<Item = &Sighting> {
        self.heard.values().filter(move |sighting| sighting.grid == grid)
    }

    pub fn judge(&self, neighbours: &[Neighbour]) -> Finding {
        let unheard: Vec<_> =
            neighbours.iter().filter(|it| !self.heard.contains_key(&it.node)).collect();
        let text = match (&self.mdns, &unheard[..]) {
            (Err(cause), _) => cause.to_string(),
            (Ok(_), []) if neighbours.is_empty() => {
                let text = "not tested: no other machine on these links is a known lookup";
                return Finding::ok(Check::Multicast, "", text);
            }
            (Ok(_), []) => {
                let text = format!("heard {} on these links", counted(neighbours.len(), "lookup"));
                return Finding::ok(Check::Multicast, "", text);
            }
            (Ok(_), _) => format!(
                "it is dropped, one way or both, between this machine and {}",
                some_of(unheard.iter().map(|it| it.name.clone())),
            ),
        };
        let address = unheard.first().map_or("HOST:PORT", |it| &it.address);
        let fix = format!(
            "nothing, until every lookup's address has changed; then give the new one once, as in \
             `--lookup {address}`. If it is a firewall of yours, open UDP 5353"
        );
        Finding::warning(Check::Multicast, "", text, fix)
    }

    pub fn other_grids(&self, own: GridId) -> Option<Finding> {
        let others = self.heard.values().filter(|sighting| sighting.grid != own);
        let others: BTreeMap<_, _> = others.map(|it| (it.grid, &it.addresses[0])).collect();
        let grids = some_of(others.iter().map(|(grid, at)| format!("{} at {at}", grid.short())));
        let text = format!(
            "another grid is nearby ({grids}), and shares no hosts with this one; to move a machine, \
             run `jinni leave` there and then `jinni join TOKEN`"
        );
        (!others.is_empty()).then(|| Finding::ok(Check::Multicast, "", text))
    }

    /// The grid's lookups that announce themselves, are in no list, and let nobody in.
    pub async fn unlisted(&self, dialer: &Dialer, visits: &[Visit]) -> Vec<Finding> {
        let is_unlisted = |it: &&Sighting| visits.iter().all(|visit| visit.node() != it.node);
        let dial = async |Sighting { node, addresses, .. }: &Sighting| {
            let cause = dialer.dial_exactly(addresses, Some(*node)).await.err()?;
            let text = format!("it announces itself, and has not joined the others ({cause})");
            let fix = super::closed_lookup(&addresses[0]);
            Some(Finding::warning(Check::Lookup, &addresses[0], text, fix))
        };
        let unlisted = self.lookups_of(dialer.identity().grid()).filter(is_unlisted);
        join_all(unlisted.take(MAX_DIALLED).map(dial)).await.into_iter().flatten().collect()
    }
}

type Heard = BTreeMap<NodeId, Sighting>;

//! Choosing a group's hosts, and taking all of them or none.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use jinni_lookup::{CacheEvent, Filter, Item};
use jinni_proto::{ServiceId, names};

use super::{
    Group,
    hold::{Enquiry, Hold},
    member,
};
use crate::{
    Error, Grid, HostInfo,
    client::{Route, Spec, notice},
    filter, program,
    runner::block_on,
};

/// How many hosts are asked at once beyond those needed, in case some are taken.
const SPARE_ENQUIRIES: usize = 8;
/// How soon a host that could not be asked is tried again. It stays in the client's cache, since
/// tasks and direct calls can still reach it through a broker.
const ASK_AGAIN: Duration = Duration::from_secs(2);

impl Grid {
    /// Holds `size` hosts that this view accepts, for one group: all of them, or none. Fast and
    /// idle hosts are preferred. A hold keeps out other groups, and not ordinary tasks.
    ///
    /// While too few are free it waits, holding nothing, and says so once on stderr.
    ///
    /// # Errors
    ///
    /// [`Error::NoHost`] if an embedded grid can never meet the request, and [`Error::Refused`] for
    /// a guest.
    pub async fn allocate(&self, size: usize) -> Result<Group, Error> {
        program::check_main()?;
        self.engine().route.refuse_guest("hold hosts for a group")?;
        let spec = self.spec().clone();
        let filter = filter::parse(&spec.filter)?;
        let search = Search { route: self.engine().route.clone(), spec, filter, size };
        let held = self.engine().run(search.run()).await?;
        let members = held.into_iter().map(|(host, hold)| (self.proxy(host), hold));
        Ok(Group { members: members.collect(), engine: self.engine().clone() })
    }

    /// [`Grid::allocate`], for code that is not async.
    pub fn allocate_blocking(&self, size: usize) -> Result<Group, Error> {
        block_on(self.allocate(size))
    }
}

struct Search {
    route: Arc<Route>,
    spec: Spec,
    filter: Filter,
    size: usize,
}

/// What the hosts that answered said, best first.
#[derive(Default)]
struct Survey {
    free: Vec<(HostInfo, Enquiry)>,
    taken: Vec<(HostInfo, Enquiry)>,
    /// Why each of the others is of no use.
    excuses: Vec<String>,
    unreached: Vec<ServiceId>,
}

impl Search {
    async fn run(self) -> Result<Vec<(HostInfo, Hold)>, Error> {
        self.route.listed_hosts().await?;
        self.route.measure_links_for(&self.spec.filter);
        let mut has_told = false;
        loop {
            let survey = self.survey().await;
            if survey.free.len() == self.size {
                match self.claim(survey.free).await {
                    Some(held) => return Ok(held),
                    None => continue,
                }
            }
            let shortage = self.describe(&survey);
            // A member's own group has the only host, and is waiting for it.
            let may_be_freed = if member::is_one() { 0 } else { survey.taken.len() };
            if self.route.is_embedded && survey.free.len() + may_be_freed < self.size {
                let hopeless = "this is an embedded grid, so no other host will come";
                return Err(Error::NoHost(format!("{shortage}\n{hopeless}")));
            }
            if !std::mem::replace(&mut has_told, true) {
                notice(&format!("waiting: {shortage}"));
            }
            self.until_changed(survey).await;
        }
    }

    /// Stops at enough free hosts.
    async fn survey(&self) -> Survey {
        let (mut survey, mut hosts) = (Survey::default(), Vec::new());
        for item in self.route.hosts().items() {
            match self.vet(&item) {
                Ok(host) => hosts.push(host),
                Err(excuse) => survey.excuses.push(format!("{}: {excuse}", item.name())),
            }
        }
        hosts.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
        let ask = |host: HostInfo| async move {
            (Enquiry::open(self.route.discovery.dialer(), &host).await, host)
        };
        let at_once = self.size.saturating_add(SPARE_ENQUIRIES);
        let mut answers = futures::stream::iter(hosts).map(ask).buffered(at_once);
        while survey.free.len() < self.size
            && let Some((answer, host)) = answers.next().await
        {
            match answer {
                Ok((enquiry, true)) => survey.free.push((host, enquiry)),
                Ok((enquiry, false)) => survey.taken.push((host, enquiry)),
                Err(excuse) => {
                    survey.unreached.push(host.service_id());
                    survey.excuses.push(format!("{}: {excuse}", host.name()));
                }
            }
        }
        survey
    }

    fn vet(&self, item: &Arc<Item>) -> Result<HostInfo, String> {
        let host = HostInfo::new(item.clone());
        let excuse = (self.filter.mismatch(host.attributes()))
            .or_else(|| self.spec.policy.shortfall(host.slots(), host.attributes()))
            .or_else(|| (!self.spec.accepts(&host)).then(|| "a predicate rejects it".into()));
        excuse.map_or(Ok(host), Err)
    }

    /// Every owner claims in the order of the hosts' ids, so none waits for one that waits for it.
    async fn claim(&self, free: Vec<(HostInfo, Enquiry)>) -> Option<Vec<(HostInfo, Hold)>> {
        let mut free: Vec<_> = free.into_iter().enumerate().collect();
        free.sort_by_key(|(_, (host, _))| host.service_id());
        let mut held = Vec::new();
        for (rank, (host, enquiry)) in free {
            held.push((rank, (host, enquiry.claim().await.ok()??)));
        }
        held.iter().for_each(|(_, (_, hold))| hold.keep());
        held.sort_by_key(|(rank, _)| *rank);
        Some(held.into_iter().map(|(_, member)| member).collect())
    }

    fn describe(&self, Survey { free, taken, excuses, .. }: &Survey) -> String {
        const SHOWN: usize = 8;
        let taken = taken.iter().map(|(host, _)| format!("{}: a group holds it", host.name()));
        let lines = taken.chain(excuses.iter().cloned()).take(SHOWN);
        let head = format!("a group needs {} of the hosts, and can have {}", self.size, free.len());
        lines.fold(head, |text, line| format!("{text}\n  {line}"))
    }

    /// Waits until another survey could end differently.
    async fn until_changed(&self, Survey { free, taken, unreached, .. }: Survey) {
        // The events begin with every host that is listed now.
        let mut asked = BTreeSet::from_iter(unreached.iter().copied());
        asked.extend(free.iter().chain(&taken).map(|(host, _)| host.service_id()));
        drop(free);
        let mut freed: FuturesUnordered<_> =
            taken.into_iter().map(|(_, enquiry)| enquiry.until_changed()).collect();
        let mut changes = self.route.hosts().events();
        let mut ask_again = pin!(tokio::time::sleep(ASK_AGAIN));
        loop {
            tokio::select! {
                () = &mut ask_again, if !unreached.is_empty() => return,
                Some(()) = freed.next() => return,
                Some(change) = changes.next() => {
                    if let CacheEvent::Added(item) | CacheEvent::Changed(item) = change
                        && !asked.contains(&item.id)
                        && self.vet(&item).is_ok()
                    {
                        return;
                    }
                }
            }
        }
    }
}

/// Its speed, less for each of its cores that is busy.
fn merit(host: &HostInfo) -> f64 {
    let [speed, load, cores] =
        [names::SPEED, names::LOAD, names::CORES].map(|name| host.number(name).unwrap_or(0.0));
    speed / (1.0 + load.max(0.0) / cores.max(1.0))
}

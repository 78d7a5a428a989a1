//! The owner's side of one allocated group. A lost host ends it, and another is hired.

use std::time::Duration;

use jinni::{
    Error, Grid,
    group::{Group, GroupError, Party, Running},
    host::HostInfo,
};
use tokio::time::timeout;

use super::{
    Live,
    ledger::{Flight, Ledger},
    member::{CHAIN, Coder, DONE, Done, Load, Order, READY, Update, WORK, Work},
    shares::Shares,
};
use crate::{Encoder, JobError, Kind, Picture};

/// How long to wait for a group before asking for one host fewer.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Crew {
    running: Running<Coder>,
    group: Group,
    shares: Shares,
    live: Live,
    /// Cuts strips, and codes them for lossy transit.
    encoder: Encoder,
}

impl Crew {
    /// Avoids the hosts with the ids in `lost`, unless there are no others.
    pub async fn hire(
        grid: &Grid,
        live: &Live,
        ledger: &Ledger,
        lost: &[String],
    ) -> Result<Self, JobError> {
        let (format, settings) = (*ledger.encoder.format(), *ledger.encoder.settings());
        let group = match live.hosts {
            Some(size) if lost.is_empty() => grid.allocate(size).await?,
            most => allocate_up_to(grid, most.unwrap_or(ledger.encoder.bands()), lost).await?,
        };
        let running = group.start(|_| Coder { format, settings })?;
        let cores = |host: &HostInfo| (host.slots(), host.number("speed").unwrap_or(1.0));
        let shares = Shares::new(group.hosts().map(cores));
        Ok(Self { running, group, shares, live: *live, encoder: Encoder::new(format, settings)? })
    }

    /// Waits until every member has started, and has heard from the rank before it.
    pub async fn greet(&self) -> Result<(), Error> {
        self.send_round(&Work::Greeting).await?;
        self.running.gather::<()>(READY).await.map(drop)
    }

    pub fn names(&self) -> String {
        self.group.hosts().map(HostInfo::name).collect::<Vec<_>>().join(", ")
    }

    /// The id of the host that the error is about.
    pub fn culprit(&self, error: &JobError) -> Option<String> {
        let JobError::Grid(Error::Group(
            GroupError::Lost { party: Party::Rank(rank), .. } | GroupError::Failed { rank, .. },
        )) = error
        else {
            return None;
        };
        self.group.hosts().nth(*rank).map(HostInfo::id)
    }

    pub async fn share(&self, update: &Update) -> Result<(), Error> {
        self.send_round(&Work::Update(update.clone())).await
    }

    pub async fn assign(&mut self, flight: &mut Flight) -> Result<(), Error> {
        let Flight { picture, anchor, .. } = *flight;
        let transit = self.live.lossy_transit.map(|quantiser| as_intra(picture, quantiser));
        let (mut parts, mut sent_bits) = (Vec::new(), 0);
        for share in self.shares.deal(self.encoder.bands()).chunk_by(|a, b| a.0 == b.0) {
            let loads = share.iter().map(|(_, bands)| {
                let strip = self.encoder.strip(&flight.frame, bands.clone());
                let Some(intra) = &transit else { return Load::Raw(strip) };
                let (part, journal) = self.encoder.encode_with_journal(intra, &strip, [None; 2]);
                let journal = journal.expect("an intra picture has one");
                sent_bits += journal.bits();
                parts.push(part);
                Load::Lossy(journal)
            });
            let order = Work::Order(Order { picture, anchor, loads: loads.collect() });
            self.running.send(share[0].0, WORK, &order).await?;
        }
        if let Some(intra) = transit {
            flight.transit = self.encoder.join(&intra, parts).stats;
            flight.transit.bits = sent_bits;
        }
        Ok(())
    }

    pub async fn next_done(&self) -> Result<Vec<Done>, Error> {
        self.running.recv(DONE).await
    }

    /// Group send, from each rank to the next. The SDK's broadcast sends a small value once
    /// for each member, and for a large one it waits until every host's cache has it.
    async fn send_round(&self, work: &Work) -> Result<(), Error> {
        if !self.live.no_group_send {
            return self.running.send(0, CHAIN, work).await;
        }
        for rank in 0..self.group.size() {
            self.running.send(rank, WORK, work).await?;
        }
        Ok(())
    }
}

fn as_intra(mut picture: Picture, quantiser: u8) -> Picture {
    (picture.kind, picture.scale, picture.least_bits) = (Kind::I, 16 * u16::from(quantiser), 0);
    picture
}

/// Hosts that are listed may be gone, or held by another group.
async fn allocate_up_to(grid: &Grid, most: usize, lost: &[String]) -> Result<Group, Error> {
    let lost = lost.to_vec();
    let others = grid.on_hosts(move |host| !lost.contains(&host.id()));
    let mut size = most.min(others.hosts().await?.len());
    while size > 0 {
        if let Ok(group) = timeout(PATIENCE, others.allocate(size)).await {
            return group;
        }
        size -= size.div_ceil(4);
    }
    grid.allocate(1).await
}

//! A member's links: those that it makes when it first sends, and those that come through its door.

use std::sync::Arc;

use jinni_lookup::LEASE;
use jinni_net::{Door, Passage};
use jinni_proto::v1::group_header::Kind;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    GroupError, Party,
    exchange::{Exchange, State},
    frame,
    link::{INQUEST, say},
    outlet::Outlet,
};

impl Exchange {
    /// The link that carries values to `party`. Only a member can lack one, and only to another.
    pub fn route(self: &Arc<Self>, state: &mut State, party: Party) -> Arc<Outlet> {
        if let Some(outlet) = state.routes.get(&party) {
            return outlet.clone();
        }
        let (exchange, outlet) = (self.clone(), self.add_link(state, party));
        if let Party::Rank(rank) = party {
            let outlet = outlet.clone();
            self.runtime.spawn(async move {
                let ended = exchange.call(rank, &outlet).await;
                exchange.conclude(&outlet, ended).await;
            });
        }
        outlet
    }

    /// Takes the calls of the owner and of other members.
    pub async fn answer(self: Arc<Self>, mut door: Door, to_owner: Arc<Outlet>) {
        let (arrival, arrived) = mpsc::channel(1);
        tokio::spawn(self.clone().await_owner(arrived, to_owner));
        while let Ok(mut passage) = door.accept().await {
            let (exchange, arrival) = (self.clone(), arrival.clone());
            tokio::spawn(async move {
                if let Ok((Some(Kind::Hello(party)), _)) = frame::read(&mut passage).await {
                    match Party::from_wire(party) {
                        Party::Owner => drop(arrival.try_send(passage)),
                        party => exchange.welcome(party, passage).await,
                    }
                }
            });
        }
    }

    async fn await_owner(
        self: Arc<Self>,
        mut arrived: mpsc::Receiver<Passage>,
        outlet: Arc<Outlet>,
    ) {
        // It has been knocking since before this task started.
        match timeout(2 * LEASE, arrived.recv()).await {
            Ok(Some(passage)) => self.receive(Party::Owner, passage, &outlet).await,
            _ => {
                let lost = self.lost(Party::Owner, "it has not connected");
                self.update(|state| state.inbox.fail(lost));
            }
        }
    }

    /// A member that is leaving takes no new link.
    async fn welcome(&self, party: Party, mut passage: Passage) {
        let outlet = self.update(|state| {
            (!state.inbox.has_finished(self.me)).then(|| self.add_link(state, party))
        });
        match outlet {
            Some(outlet) => self.receive(party, passage, &outlet).await,
            None => say(&mut passage, Kind::Goodbye(true)).await,
        }
    }

    async fn receive(&self, party: Party, mut passage: Passage, outlet: &Outlet) {
        say(&mut passage, self.hello()).await;
        let ended = self.carry(party, passage, outlet).await;
        self.conclude(outlet, ended).await;
    }

    async fn conclude(&self, outlet: &Outlet, ended: Result<(), GroupError>) {
        if let Err(fault) = ended {
            if matches!(fault, GroupError::Lost { party: Party::Rank(_), .. }) {
                sleep(2 * INQUEST).await;
            }
            self.update(|state| state.inbox.fail(fault));
        }
        outlet.close();
    }
}

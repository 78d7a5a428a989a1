//! `jinni doctor`.

mod finding;
mod links;
mod machine;
mod multicast;
#[cfg(test)]
mod tests;
mod verdict;
mod visit;

use futures::future::join_all;
use jinni_lookup::{Discovery, LookupCache, NoLookup, Template};
use jinni_net::{DialError, Dialer, Home, Token};
use jinni_proto::service;

use self::{
    finding::{Check, Finding},
    links::Links,
    multicast::Hearing,
    visit::Round,
};
use crate::{serve::ServeArgs, settings, target::Locators};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// The TCP port that this machine serves on, or will [default: that of `jinni up`]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    #[command(flatten)]
    locators: Locators,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: DoctorArgs) -> anyhow::Result<()> {
    let ServeArgs { port, interfaces, .. } = settings::of_node(&[])?;
    let (port, links) = (args.port.unwrap_or(port), Links::of_machine(interfaces));
    let mut hearing = Hearing::start(&links.served());
    let mut findings = vec![links.judge()];
    let home = Home::locate();
    findings.extend(home.iter().map(machine::state_folder));

    let membership = home.and_then(|home| Ok(home.membership()?.map(|token| (token, home))));
    let mut dialer = None;
    let mut is_serving = false;
    match membership {
        Ok(Some((token, home))) => {
            findings.push(machine::credential(&token.credential, &home));
            let grid = Grid::search(token, home, args.locators.lookups)?;
            is_serving = grid.examine(port, &links, &mut hearing, &mut findings).await;
            dialer = Some(grid.discovery.dialer().clone());
        }
        Ok(None) => {
            hearing.listen_for_any().await;
            findings.extend([machine::no_grid(hearing.any_grid()), hearing.judge(&[])]);
        }
        Err(error) => findings.push(machine::bad_credential(&error)),
    }
    if !is_serving && port != 0 {
        findings.push(machine::port(port, &links.served(), dialer).await?);
    }
    finding::report(findings, args.json)
}

/// The grid that this machine has joined.
struct Grid {
    discovery: Discovery,
    locators: Vec<String>,
    /// Where lookups have been before.
    hints: Vec<String>,
}

impl Grid {
    fn search(token: Token, home: Home, locators: Vec<String>) -> anyhow::Result<Self> {
        let hints = token.locators.clone();
        let discovery = Discovery::for_client(token, home, locators.clone())?;
        Ok(Self { discovery, locators, hints })
    }

    /// Returns whether one of its nodes is on this machine.
    async fn examine(
        &self,
        port: u16,
        links: &Links,
        hearing: &mut Hearing,
        findings: &mut Vec<Finding>,
    ) -> bool {
        let dialer = self.discovery.dialer();
        let grid = dialer.identity().grid();
        let cache = LookupCache::start(&self.discovery, Template::default());
        if let Err(cause) = self.discovery.first_lookup(Discovery::PATIENCE).await {
            hearing.catch_up();
            let announced = hearing.lookups_of(grid).next().map(|it| it.addresses[0].clone());
            findings.extend([no_lookup(&cause, announced), hearing.judge(&[])]);
            return false;
        }
        cache.settled().await;
        let mut nodes = cache.items();
        nodes.retain(|item| service::ALL.iter().any(|role| item.offers(role)));
        nodes.sort_by_cached_key(|item| (item.name(), item.id));

        let round = Round::begin(dialer, nodes, links, port).await;
        let neighbours = round.neighbours();
        let (is_alone, tested_port) = (round.is_alone(), round.port());
        let (visits, strays, ()) = tokio::join!(
            round.visit_all(),
            self.strays(is_alone, links),
            hearing.listen_for(&neighbours),
        );
        findings.push(hearing.judge(&neighbours));
        findings.extend(hearing.other_grids(grid));
        findings.extend(strays);
        findings.extend(hearing.unlisted(dialer, &visits).await);
        findings.extend(links.left_out(&visits));
        findings.extend(verdict::judge(&visits, tested_port));
        visits.iter().any(|visit| visit.is_here)
    }

    /// Lookups that should answer and do not. Stale hints matter only if nobody else is in reach.
    async fn strays(&self, is_alone: bool, links: &Links) -> Vec<Finding> {
        let dialer = self.discovery.dialer();
        let given = self.locators.iter().map(async |locator| {
            let cause = dialer.dial_exactly(std::slice::from_ref(locator), None).await.err()?;
            let fix = "correct the address after --lookup, or start `jinni up` there";
            Some(Finding::warning(Check::Lookup, locator, cause.to_string(), fix))
        });
        let (given, lost) = tokio::join!(join_all(given), async {
            let elsewhere = self.hints.iter().filter(|hint| is_alone && !links.is_own(hint));
            lost_company(dialer, elsewhere.cloned().collect()).await
        });
        given.into_iter().flatten().chain(lost).collect()
    }
}

async fn lost_company(dialer: &Dialer, hints: Vec<String>) -> Option<Finding> {
    let cause = dialer.dial_exactly(&hints, None).await.err();
    let cause = cause.filter(|cause| *cause != DialError::NoAddress)?;
    Some(Finding::warning(
        Check::Lookup,
        "",
        format!("this machine serves alone, and no lookup is where one used to be ({cause})"),
        "if other machines are running, give the address of one: `jinni up --lookup HOST:PORT`",
    ))
}

fn no_lookup(cause: &NoLookup, announced: Option<String>) -> Finding {
    let fix = match (cause.advice(), announced) {
        (None, _) => "do as that says, on this machine or on the one that it names".into(),
        (Some(_), Some(address)) => closed_lookup(&address),
        (Some(advice), None) => advice,
    };
    Finding::failure(Check::Lookup, "", cause.finding(), fix)
}

/// The fix for a lookup that announces itself, and lets nobody in.
fn closed_lookup(address: &str) -> String {
    format!(
        "a lookup runs at {address}, and a firewall keeps connections out. Run `jinni up` on a \
         machine that accepts them, and that one will dial out to it; or {}",
        verdict::open_the_port(address),
    )
}

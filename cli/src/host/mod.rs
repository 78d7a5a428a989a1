//! `jinni host`.

pub mod remote;
mod show;
pub mod view;

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use futures::StreamExt;
use jinni_lookup::{CacheEvent, Item, LookupCache, Template};
use jinni_proto::{
    names, service,
    v1::{AttributeValue, ChangeRequest, HostState},
};
use tokio::time::{sleep, timeout};

use self::{remote::Remote, view::HostView};
use crate::{
    listing::{self, counted, printable},
    target::Locators,
};

const DRAIN_POLL: Duration = Duration::from_millis(250);
/// How long the lookups get to list a change that the host has made.
const LISTING_PATIENCE: Duration = Duration::from_secs(3);
/// A shorter start of an id is more likely a mistyped name.
const ID_DIGITS: usize = 8;
const NAMES_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Edits, pausing and draining outlast a restart. An edit wins over --slots \
                        and --attr, until `unset` takes it back.")]
pub struct HostArgs {
    /// The host's name, or its id as `jinni hosts` shows it
    name: String,
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    locators: Locators,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show its load, attributes, running tasks and transfers (the default)
    Show {
        /// Print a JSON object, with ten minutes of load
        #[arg(long)]
        json: bool,
    },
    /// Set attributes, such as room=lab or slots=4
    Set {
        /// The attributes, and their new values
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = remote::parse_edit)]
        edits: Vec<(String, AttributeValue)>,
    },
    /// Take back edits, so that the host's own options and detection count again
    Unset {
        /// The attributes' names
        #[arg(required = true, value_name = "KEY")]
        names: Vec<String>,
    },
    /// Start no more tasks there; those that are running carry on
    Pause,
    /// Pause, and wait until its running tasks have finished
    Drain,
    /// Take work again
    Resume,
}

pub async fn run(args: HostArgs) -> anyhow::Result<()> {
    let discovery = listing::discover(args.locators.lookups)?;
    let remote = Remote::new(&discovery);
    let hosts = listing::follow_in(&discovery, Template::of_type(service::COMPUTE)).await?;
    let host = find(hosts.items(), &args.name)?;

    let mut change = ChangeRequest::default();
    match args.action.unwrap_or(Action::Show { json: false }) {
        Action::Show { json } => {
            return show(&host, remote.inspect(&host, true).await?.into(), json);
        }
        Action::Set { edits } => change.set = edits.into_iter().collect(),
        Action::Unset { names } => change.unset = names,
        Action::Pause => change.set_state(HostState::Paused),
        Action::Drain => change.set_state(HostState::Draining),
        Action::Resume => change.set_state(HostState::Active),
    }
    let edited: Vec<_> = change.set.keys().chain(&change.unset).cloned().collect();
    let is_drain = change.state() == HostState::Draining;
    let mut view = remote.change(&host, change).await?;
    if let Some(warning) = &view.warning {
        eprintln!("{warning}");
    }
    if is_drain {
        view = until_drained(&remote, &host, view).await?;
    }
    if timeout(LISTING_PATIENCE, until_listed(&hosts, &host, &view, &edited)).await.is_err() {
        eprintln!("The host has made the change, and the lookups do not list it yet.");
    }
    Ok(writeln!(io::stdout(), "{}", printable(&outcome(&host, &view, &edited)))?)
}

fn show(host: &Item, view: HostView, as_json: bool) -> anyhow::Result<()> {
    if !as_json {
        return show::print(host, &view);
    }
    let mut object = serde_json::to_value(view)?;
    (object["name"], object["id"]) = (host.name().into(), host.id.to_string().into());
    Ok(writeln!(io::stdout(), "{object:#}")?)
}

fn find(mut hosts: Vec<Arc<Item>>, wanted: &str) -> anyhow::Result<Arc<Item>> {
    hosts.sort_by_cached_key(|host| host.name());
    let has_id = |id: String| wanted.len() >= ID_DIGITS && id.starts_with(wanted);
    let is_meant = |host: &&Arc<Item>| host.name() == wanted || has_id(host.id.to_string());
    let wanted = printable(wanted);
    match hosts.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [host] => Ok(host.clone()),
        [] if hosts.is_empty() => bail!("the grid has no hosts"),
        [] => {
            let names: Vec<_> = hosts.iter().take(NAMES_SHOWN).map(|host| host.name()).collect();
            let more = if hosts.len() > NAMES_SHOWN { ", and more in `jinni hosts`" } else { "" };
            bail!("no host is called `{wanted}`; there are {}{more}", names.join(", "))
        }
        ref several => {
            let place = |host: &Item| host.addresses.first().cloned().unwrap_or_default();
            let lines = several.iter().map(|it| format!("\n  {}  {}", it.id.short(), place(it)));
            let lines: String = lines.collect();
            bail!("{} hosts are called `{wanted}`; give the id of one:{lines}", several.len())
        }
    }
}

async fn until_drained(remote: &Remote, host: &Item, view: HostView) -> anyhow::Result<HostView> {
    let (name, mut told) = (host.name(), 0);
    let mut view = view;
    while view.state == HostState::Draining.word() {
        if std::mem::replace(&mut told, view.tasks) != view.tasks && view.tasks > 0 {
            eprintln!("{name} takes no new work; waiting for {}", tasks(view.tasks));
        }
        sleep(DRAIN_POLL).await;
        view = remote.inspect(host, true).await.context("it had not finished draining")?.into();
    }
    if view.state != HostState::Drained.word() {
        bail!("{name} did not finish draining: someone has made it {}", view.state);
    }
    Ok(view)
}

/// The next command that is typed must find the host as this one has left it.
async fn until_listed(hosts: &LookupCache, host: &Item, view: &HostView, edited: &[String]) {
    let mut events = hosts.events();
    while let Some(event) = events.next().await {
        if let CacheEvent::Added(item) | CacheEvent::Changed(item) = event
            && item.id == host.id
            && (edited.iter().map(String::as_str).chain([names::HOST_STATE]))
                .all(|name| item.attributes.get(name) == view.attributes.get(name))
        {
            return;
        }
    }
}

fn outcome(host: &Item, view: &HostView, edited: &[String]) -> String {
    let describe = |name: &String| match view.attributes.get(name) {
        Some(value) => format!("{name}={value}"),
        None => format!("no {name}"),
    };
    match (edited, view.tasks) {
        ([], 0) => format!("{} is {}", host.name(), view.state),
        ([], count) => format!("{} is {}, with {}", host.name(), view.state, tasks(count)),
        _ => {
            let edits: Vec<_> = edited.iter().map(describe).collect();
            format!("{} now has {}", host.name(), edits.join(", "))
        }
    }
}

fn tasks(count: u32) -> String {
    counted(count as usize, "running task")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str) -> Arc<Item> {
        let attributes = [(names::NAME.into(), name.into())].into();
        Arc::new(Item { attributes, ..Item::new(jinni_proto::ServiceId::random(), vec![]) })
    }

    #[test]
    fn hosts_that_share_a_name_are_told_apart_by_id() {
        let hosts = ["twin", "twin", "solo"].map(host).to_vec();
        assert_eq!(find(hosts.clone(), "solo").unwrap(), hosts[2]);
        assert_eq!(find(hosts.clone(), &hosts[1].id.short()).unwrap(), hosts[1]);
        let refusal = |name: &str| find(hosts.clone(), name).unwrap_err().to_string();
        assert!(hosts[..2].iter().all(|twin| refusal("twin").contains(&twin.id.short())));
        assert!(refusal(&hosts[1].id.short()[..2]).contains("there are solo, twin, twin"));
    }
}

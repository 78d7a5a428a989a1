//! `jinni dashboard`: one live page of the grid, for this machine's browser.

mod api;
mod assets;
mod brokers;
mod feed;
mod glance;
mod guard;
mod jobs;
mod roll;

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    sync::Arc,
};

use anyhow::Context;
use axum::middleware;
use jinni_lookup::{Discovery, LookupCache, Template};
use tokio::net::TcpListener;

use self::{glance::Glances, guard::Secret, jobs::JobBoard, roll::Roll};
use crate::{host::remote::Remote, listing, serve::Signals, target::Locators, web};

#[derive(clap::Args)]
pub struct DashboardArgs {
    /// The port to listen on, on loopback [default: a new one at each start]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    locators: Locators,
}

/// The grid, as every open page sees it.
struct Console {
    discovery: Discovery,
    roll: Roll,
    remote: Remote,
    glances: Glances,
    jobs: JobBoard,
}

pub async fn run(args: DashboardArgs) -> anyhow::Result<()> {
    let discovery = listing::discover(args.locators.lookups.clone())?;
    // Forwarded ports lead to the usual address.
    let usual = listen(Ipv4Addr::LOCALHOST, args.port).await?;
    let listener = listen(fresh_address(), usual.local_addr()?.port()).await?;
    let console = Arc::new(Console {
        roll: Roll::new(LookupCache::start(&discovery, Template::default())),
        remote: Remote::new(&discovery),
        glances: Glances::default(),
        jobs: JobBoard::new(args.locators.lookups),
        discovery,
    });
    let secret = Secret::generate();
    let mut signals = Signals::catch()?;
    writeln!(io::stdout(), "http://{}{}/", listener.local_addr()?, secret.prefix())?;
    eprintln!(
        "The dashboard is serving, until Ctrl-C. Anyone on this machine who has that link can \
         administer the grid. Through a forwarded port, put 127.0.0.1 in the link."
    );
    let pages = assets::routes(secret.prefix()).nest(secret.prefix(), api::routes(console.clone()));
    let router = pages.layer(middleware::from_fn_with_state(secret, guard::check));
    tokio::select! {
        never = web::serve(listener, router.clone()) => match never {},
        never = web::serve(usual, router) => match never {},
        () = console.roll.keep() => Ok(()),
        () = signals.next() => Ok(()),
    }
}

async fn listen(address: Ipv4Addr, port: u16) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind((address, port)).await;
    listener.with_context(|| format!("cannot listen on {address}:{port}"))
}

/// One of 16 million on loopback, so that the page's origin is new to the browser. Another user can
/// take the port of a dashboard that has stopped, and have an old tab install a service worker,
/// which would see every later link to the same origin. A new port would not do: that user can
/// take all the others.
fn fresh_address() -> Ipv4Addr {
    let [a, b, c, ..] = uuid::Uuid::new_v4().into_bytes();
    Ipv4Addr::new(127, a.max(1), b, c.clamp(1, 254))
}

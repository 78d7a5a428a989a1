//! `jinni dashboard`: one live page of the grid, for this machine's browser.

mod api;
mod assets;
mod feed;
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

use self::{guard::Secret, jobs::JobBoard, roll::Roll};
use crate::{host::remote::Remote, listing, serve::Signals, web};

const USUAL_PORT: u16 = 4180;

#[derive(clap::Args)]
pub struct DashboardArgs {
    /// The port to listen on, on loopback [default: 4180, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
    /// Also use the lookup at this address, for networks without multicast
    #[arg(long = "lookup", value_name = "HOST:PORT", value_parser = jinni_net::parse_locator)]
    lookups: Vec<String>,
}

/// The grid, as every open page sees it.
struct Console {
    discovery: Discovery,
    roll: Roll,
    remote: Remote,
    jobs: JobBoard,
}

pub async fn run(args: DashboardArgs) -> anyhow::Result<()> {
    let discovery = listing::discover(args.lookups.clone())?;
    let listener = listen(args.port).await?;
    let console = Arc::new(Console {
        roll: Roll::new(LookupCache::start(&discovery, Template::default())),
        remote: Remote::new(&discovery),
        jobs: JobBoard::new(args.lookups),
        discovery,
    });
    let secret = Secret::generate();
    let mut signals = Signals::catch()?;
    writeln!(io::stdout(), "http://{}{}/", listener.local_addr()?, secret.prefix())?;
    eprintln!(
        "The dashboard is serving, until Ctrl-C. Anyone on this machine who has that link can \
         administer the grid."
    );
    let pages = assets::routes(secret.prefix()).nest(secret.prefix(), api::routes(console.clone()));
    let router = pages.layer(middleware::from_fn_with_state(secret, guard::check));
    tokio::select! {
        never = web::serve(listener, router) => match never {},
        () = console.roll.keep() => Ok(()),
        () = signals.next() => Ok(()),
    }
}

async fn listen(port: Option<u16>) -> anyhow::Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let first = port.unwrap_or(USUAL_PORT);
    match bind(first).await {
        Err(cause) if port.is_none() && cause.kind() == io::ErrorKind::AddrInUse => bind(0).await,
        bound => bound,
    }
    .with_context(|| format!("cannot listen on 127.0.0.1:{first}"))
}

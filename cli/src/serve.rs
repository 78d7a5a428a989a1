//! `jinni up`, `lookup`, `broker` and `compute`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use futures::future::OptionFuture;
use jinni_compute::ComputeOptions;
use jinni_lookup::{Discovery, DiscoveryOptions};
use jinni_net::{
    DEFAULT_PORT, Dialer, Home, HomeError, Identity, Interfaces, Listener, Revoked, Role, Token,
    nearby_grids,
};
use jinni_node::{Node, NodeOptions};
use jinni_proto::{Attributes, Value, check_attribute, limits, names};
use jinni_store::Limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::target::{Locators, parse_size, preinstalled};

/// A lookup that has spoken in the last second ignores a query (RFC 6762, section 6). This is long
/// enough for the answer to the next one, which is sent a second later.
const NEARBY_PATIENCE: Duration = Duration::from_millis(1500);
const START_UP: Duration = Duration::from_secs(1);
/// The exit status of a node whose token is revoked: `EX_NOPERM` of sysexits.h.
pub const REVOKED: u8 = 77;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Roles {
    #[value(name = "up")]
    All,
    Lookup,
    Broker,
    Compute,
}

impl Roles {
    fn include(self, role: Self) -> bool {
        self == Self::All || self == role
    }

    /// The command, and what it serves as.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::All => ("up", "lookup, broker and host"),
            Self::Lookup => ("lookup", "lookup"),
            Self::Broker => ("broker", "broker"),
            Self::Compute => ("compute", "host"),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// Create a grid even though another is nearby
    #[arg(long)]
    new: bool,
    /// What to call this node [default: the machine's name]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// How many tasks to run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=i64::from(limits::SLOTS)))]
    pub slots: Option<u32>,
    /// An attribute for filters to test; it replaces a detected one
    #[arg(long = "attr", value_name = "KEY=VALUE", value_parser = parse_attribute)]
    pub attributes: Vec<(String, Value)>,
    /// The most disk space for cached programs and data, such as 500M or 100GiB [default: 20GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,
    /// Where to keep the cache [default: the state folder, or a local disk if that is shared]
    #[arg(long, value_name = "FOLDER")]
    pub cache_dir: Option<PathBuf>,
    /// Stop once this host has had no task for this long, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = parse_idle_time)]
    idle_exit: Option<Duration>,
    /// The TCP port to serve on; 0 takes any free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    pub port: u16,
    /// Serve and announce only on this network interface [default: all]
    #[arg(long = "interface", value_name = "NAME")]
    pub interfaces: Vec<String>,
    #[command(flatten)]
    pub locators: Locators,
    #[command(flatten)]
    pub monitoring: crate::monitoring::MonitoringArgs,
}

pub fn parse_pair(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("expected KEY=VALUE, such as room=lab")?;
    let (name, value) = (name.trim(), Value::infer(value.trim()));
    check_attribute(name, &value)?;
    Ok((name.to_owned(), value))
}

fn parse_attribute(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, value) = parse_pair(text)?;
    if [names::NAME, names::SLOTS].contains(&name.as_str()) {
        bail!("set this one with --{name}");
    }
    Ok((name, value))
}

fn parse_idle_time(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().map(Duration::from_secs);
    let time = seconds.or_else(|_| humantime::parse_duration(text)).ok();
    time.filter(|time| time.as_secs() > 0).ok_or("expected a second or more, such as 90s or 10m")
}

pub async fn run(roles: Roles, args: ServeArgs) -> anyhow::Result<()> {
    let (command, duties) = roles.names();
    let mut facts = jinni_compute::detect();
    facts.extend(args.name.clone().map(|name| (names::NAME.into(), name.into())));
    let name = facts.get(names::NAME).cloned().context("this machine has no name; give --name")?;
    check_attribute(names::NAME, &name)?;
    allow_many_connections();
    // A node with one of its parts dead would stay listed and do nothing.
    crate::exit_on_panic(101);
    let interfaces = Interfaces::only(args.interfaces.clone())?;
    // Before any grid is created, so that a busy port leaves nothing behind.
    let listener = Listener::bind(args.port, &interfaces)?;
    let port = listener.port().unwrap_or(args.port);
    let metrics = args.monitoring.bind().await?;

    let home = Home::locate()?;
    let Token { credential, locators: hints } =
        membership(&home, roles, &args, &interfaces).await?;
    let grid = credential.grid();
    let seat = home.seat(command)?;
    let dialer = Dialer::new(Identity::new(&credential, &seat.key)?);
    if roles.include(Roles::Lookup) {
        // `jinni invite` puts these in its tokens.
        home.remember(grid, &listener.locator()())?;
    }
    let cache = match roles.include(Roles::Compute) {
        true => crate::disk::cache_folder(&seat.folder, args.cache_dir.as_deref())?,
        false => seat.folder.clone(),
    };
    let _in_use = crate::disk::mark_in_use(&cache);
    let defaults = ComputeOptions::for_machine(&facts, cache);
    let compute = roles.include(Roles::Compute).then(|| ComputeOptions {
        slots: args.slots.unwrap_or(defaults.slots),
        cache: Limits { quota: args.cache_size.unwrap_or(defaults.cache.quota), ..defaults.cache },
        preinstalled: preinstalled(),
        ..defaults
    });
    // Edits follow the host's name, whichever command serves it, and in whatever order.
    let host_seat =
        compute.as_ref().map(|_| home.seat(&host_role(&name.to_string()))).transpose()?;
    let options = NodeOptions {
        lookup: roles.include(Roles::Lookup),
        broker: roles.include(Roles::Broker),
        jobs: Some(seat.folder.join("jobs").join(grid.to_string())),
        compute,
        facts,
        overrides: Attributes::from_iter(args.attributes),
        edits: host_seat.as_ref().map(|seat| seat.folder.join("edits.json")),
        discovery: DiscoveryOptions {
            locators: args.locators.lookups,
            hints,
            mdns: Some(interfaces),
            home: Some(home),
            announce: None,
        },
    };
    let mut signals = Signals::catch()?;
    let node = Node::start(listener, dialer, options)?;
    let _metrics = metrics.map(|listener| crate::monitoring::serve(listener, node.vitals()));
    tracing::info!("{name} is serving grid {} as {duties}, on port {port}", grid.short());
    if let Err(cause) = crate::service::announce_ready() {
        tracing::warn!("cannot tell the service manager that this node serves: {cause}");
    }
    tokio::select! {
        () = serve(node, &mut signals, args.idle_exit) => Ok(()),
        revoked = credential.revocations().ousting(credential.user()) => Err(revoked.into()),
    }
}

/// A name may be long and hold any character, so a digest tells apart those that look alike here.
fn host_role(name: &str) -> String {
    let legible: String = name.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
    format!("host-{legible}-{}", &blake3::hash(name.as_bytes()).to_hex()[..8])
}

async fn serve(node: Node, signals: &mut Signals, idle_exit: Option<Duration>) {
    let settle = async {
        if let Err(cause) = node.discovery().first_lookup(Discovery::PATIENCE).await {
            tracing::warn!("{cause}\nStill looking.");
        }
        tokio::time::sleep(START_UP).await;
        crate::resident::shed_code();
        std::future::pending().await
    };
    tokio::select! {
        () = signals.next() => {}
        () = settle => {}
        Some(()) = OptionFuture::from(idle_exit.map(|limit| node.idled(limit))) => {
            tracing::info!("this host has been idle for the time that --idle-exit allows");
        }
    }
    tracing::info!("stopping once the running tasks have finished; signal again to stop now");
    tokio::select! {
        () = node.drain() => {}
        () = signals.next() => {}
    }
    node.stop().await;
}

/// The grid to serve, which is created if this node can be its first.
pub async fn membership(
    home: &Home,
    roles: Roles,
    args: &ServeArgs,
    interfaces: &Interfaces,
) -> anyhow::Result<Token> {
    if let Some(token) = home.membership()? {
        if token.credential.revocations().contains(token.credential.user()) {
            return Err(Revoked.into());
        }
        if token.credential.role() == Role::Guest {
            bail!("a guest can submit work, and cannot serve; ask the admin for a member's token");
        }
        // A script that starts its grid with --new must get the same grid the next time.
        if args.new && token.credential.role() != Role::Admin {
            return Err(HomeError::InAnotherGrid(token.credential.grid()).into());
        }
        return Ok(token);
    }
    if !roles.include(Roles::Lookup) || (!args.locators.lookups.is_empty() && !args.new) {
        return Err(HomeError::NoGrid.into());
    }
    if !args.new
        && let Some(nearby) = nearby_grids(interfaces, NEARBY_PATIENCE).await.first()
    {
        bail!(
            "grid {} is nearby, at {}, and this machine has not joined it.\n\
             To join: run `jinni invite` on the machine that created it, then `jinni join TOKEN` \
             here.\nTo create a second grid instead: `jinni {} --new`.",
            nearby.grid.short(),
            nearby.address,
            roles.names().0,
        );
    }
    let token = home.create_grid()?;
    let grid = token.credential.grid().short();
    tracing::info!("created grid {grid}; `jinni invite` makes a token for other machines");
    Ok(token)
}

/// The usual soft limit of 1,024 descriptors is less than a large grid needs.
fn allow_many_connections() {
    const WANTED: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < WANTED) {
        let current = Some(maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        // With the lower limit, the node still serves as many as it can.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

/// The two ways of asking a node to stop.
pub struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

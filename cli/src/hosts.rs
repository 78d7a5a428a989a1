//! `jinni hosts`.

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use jinni_lookup::{Discovery, Filter, Item, LookupCache, Template};
use jinni_net::{Home, HomeError};
use jinni_proto::{Value, names, service};

use crate::target::Selection;

const PATIENCE: Duration = Duration::from_secs(3);
const COLUMNS: [&str; 9] = [
    names::NAME,
    names::ADDRESS,
    names::SLOTS,
    names::LOAD,
    "memory_gib",
    "gpus",
    names::SPEED,
    "os",
    "arch",
];

#[derive(clap::Args)]
pub struct HostsArgs {
    #[command(flatten)]
    selection: Selection,
    /// Print a JSON array, with every attribute
    #[arg(long)]
    json: bool,
}

pub async fn run(args: HostsArgs) -> anyhow::Result<()> {
    let filter = Filter::parse(&args.selection.filter)?;
    let mut hosts = list(args.selection.lookups).await?;
    hosts.sort_by_cached_key(|host| (host.name(), host.id));
    let mut mismatches = Vec::new();
    hosts.retain(|host| {
        let mismatch = filter.mismatch(&host.attributes);
        mismatches.extend(mismatch.iter().map(|reason| format!("\n  {}: {reason}", host.name())));
        mismatch.is_none()
    });
    if hosts.is_empty() && mismatches.is_empty() {
        eprintln!("The grid has no hosts. Run `jinni up` on a machine that should compute.");
    } else if hosts.is_empty() {
        eprintln!("No host passes the filter:{}", mismatches.concat());
    }
    let text = if args.json { json(&hosts)? } else { table(&hosts)? };
    Ok(io::stdout().write_all(&text)?)
}

async fn list(locators: Vec<String>) -> anyhow::Result<Vec<Arc<Item>>> {
    let home = Home::locate()?;
    let token = home.membership()?.ok_or(HomeError::NoGrid)?;
    let discovery = Discovery::for_client(token, home, locators)?;
    let cache = LookupCache::start(&discovery, Template::of_type(service::COMPUTE));
    discovery.first_lookup(PATIENCE).await?;
    cache.settled().await;
    Ok(cache.items())
}

fn json(hosts: &[Arc<Item>]) -> anyhow::Result<Vec<u8>> {
    let describe = |host: &Arc<Item>| {
        serde_json::json!({
            "name": host.name(),
            "id": host.id.to_string(),
            "slots": host.attributes.get(names::SLOTS),
            "addresses": host.addresses,
            "attributes": host.attributes,
        })
    };
    let mut text = serde_json::to_vec_pretty(&hosts.iter().map(describe).collect::<Vec<_>>())?;
    text.push(b'\n');
    Ok(text)
}

/// Attributes hold no control characters, so none can break the table or drive the terminal.
fn table(hosts: &[Arc<Item>]) -> anyhow::Result<Vec<u8>> {
    let mut table = tabwriter::TabWriter::new(Vec::new());
    if !hosts.is_empty() {
        writeln!(table, "{}\tID", COLUMNS.join("\t").to_uppercase())?;
    }
    for host in hosts {
        let cell = |name| host.attributes.get(name).map_or("-".into(), Value::to_string);
        writeln!(table, "{}\t{}", COLUMNS.map(cell).join("\t"), host.id.short())?;
    }
    Ok(table.into_inner()?)
}

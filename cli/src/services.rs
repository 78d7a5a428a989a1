//! `jinni services`.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use futures::StreamExt;
use jinni_lookup::{CacheEvent, Filter, Item, LookupCache, Template};
use jinni_proto::names;

use crate::{listing, target::Selection};

const COLUMNS: [&str; 5] = ["name", "types", "address", "id", "attributes"];

#[derive(clap::Args)]
#[command(mut_arg("filter", |filter| {
    filter.help("Only services that pass this filter, such as \"dpi >= 600\"")
}))]
pub struct ServicesArgs {
    #[command(flatten)]
    selection: Selection,
    /// Keep running, and print a line for each service that is added, changed or removed
    #[arg(long)]
    watch: bool,
    /// Print a JSON array, with every attribute; with --watch, one object a line
    #[arg(long)]
    json: bool,
}

pub async fn run(args: ServicesArgs) -> anyhow::Result<()> {
    let Selection { filter, locators } = args.selection;
    let filter = Filter::parse(&filter)?;
    if args.watch {
        let cache =
            listing::follow(Template { filter, ..Template::default() }, locators.lookups).await?;
        return watch(&cache, args.json).await;
    }
    let services = listing::follow(Template::default(), locators.lookups).await?.items();
    let services = listing::select(services, &filter, "service");
    if args.json {
        listing::print_json(services.iter().map(|service| describe(service)))
    } else {
        listing::print_table(&COLUMNS, services.iter().map(|service| row(service)))
    }
}

async fn watch(cache: &LookupCache, as_json: bool) -> anyhow::Result<()> {
    let (mut events, mut known) = (cache.events(), HashMap::new());
    while let Some(event) = events.next().await {
        let (verb, service) = match event {
            CacheEvent::Added(service) => {
                known.insert(service.id, service.clone());
                ("added", service)
            }
            CacheEvent::Changed(service) => match known.insert(service.id, service.clone()) {
                // A host's load changes all the time, and its row does not show that.
                Some(old) if !as_json && row(&old) == row(&service) => continue,
                _ => ("changed", service),
            },
            CacheEvent::Removed(id) => match known.remove(&id) {
                Some(service) => ("removed", service),
                None => continue,
            },
        };
        let line = if as_json {
            let mut object = describe(&service);
            object["event"] = verb.into();
            object.to_string()
        } else {
            format!("{verb:7}  {}", row(&service).join("  "))
        };
        writeln!(io::stdout(), "{line}")?;
    }
    Ok(())
}

fn describe(service: &Item) -> serde_json::Value {
    listing::describe(service, "types", &service.types)
}

/// A node's many attributes are left to `jinni hosts` and to JSON.
fn row(service: &Item) -> Vec<String> {
    let is_node = service.types.iter().any(|name| name.starts_with("jinni."));
    let is_shown = |name: &str| !is_node && name != names::NAME && !name.starts_with("jinni_");
    let attributes = service.attributes.iter().filter(|(name, _)| is_shown(name));
    let attributes: Vec<_> = attributes.map(|(name, value)| format!("{name}={value}")).collect();
    let address = service.addresses.first().cloned().unwrap_or_default();
    [service.name(), service.types.join(","), address, service.id.short(), attributes.join(" ")]
        .map(|cell| if cell.is_empty() { "-".into() } else { cell })
        .into()
}

//! What the commands that list a grid's items have in common.

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use jinni_lookup::{Discovery, Filter, Item, LookupCache, Template};
use jinni_net::{Home, HomeError};

const PATIENCE: Duration = Duration::from_secs(3);

/// Follows the matching items, and returns once the grid's lookups have been heard.
pub async fn follow(template: Template, locators: Vec<String>) -> anyhow::Result<LookupCache> {
    let home = Home::locate()?;
    let token = home.membership()?.ok_or(HomeError::NoGrid)?;
    let discovery = Discovery::for_client(token, home, locators)?;
    let cache = LookupCache::start(&discovery, template);
    discovery.first_lookup(PATIENCE).await?;
    cache.settled().await;
    Ok(cache)
}

/// The items that pass `filter`, by name. If it excludes them all, stderr says why.
pub fn select(mut items: Vec<Arc<Item>>, filter: &Filter, noun: &str) -> Vec<Arc<Item>> {
    items.sort_by_cached_key(|item| (item.name(), item.id));
    let mut mismatches = Vec::new();
    items.retain(|item| {
        let mismatch = filter.mismatch(&item.attributes);
        mismatches.extend(mismatch.iter().map(|reason| format!("\n  {}: {reason}", item.name())));
        mismatch.is_none()
    });
    if items.is_empty() && !mismatches.is_empty() {
        eprintln!("No {noun} passes the filter:{}", mismatches.concat());
    }
    items
}

/// The fields that every item has in JSON, and one of the command's own.
pub fn describe(item: &Item, field: &str, value: impl serde::Serialize) -> serde_json::Value {
    serde_json::json!({
        "name": item.name(),
        "id": item.id.to_string(),
        field: value,
        "addresses": item.addresses,
        "attributes": item.attributes,
    })
}

pub fn print_json(items: impl Iterator<Item = serde_json::Value>) -> anyhow::Result<()> {
    let text = serde_json::to_string_pretty(&items.collect::<Vec<_>>())?;
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Items hold no control characters, so none can break the table or drive the terminal.
pub fn print_table(
    columns: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) -> anyhow::Result<()> {
    let mut table = tabwriter::TabWriter::new(io::stdout());
    if rows.len() > 0 {
        writeln!(table, "{}", columns.join("\t").to_uppercase())?;
    }
    for row in rows {
        writeln!(table, "{}", row.join("\t"))?;
    }
    Ok(table.flush()?)
}

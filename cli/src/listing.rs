//! What the commands that list a grid's items have in common.

use std::{
    io::{self, Write},
    sync::Arc,
};

use jinni_lookup::{Discovery, Filter, Item, LookupCache, Template};
use jinni_net::{Home, HomeError};

/// Starts to look for the lookups of this machine's grid.
pub fn discover(locators: Vec<String>) -> anyhow::Result<Discovery> {
    let home = Home::locate()?;
    let token = home.membership()?.ok_or(HomeError::NoGrid)?;
    Ok(Discovery::for_client(token, home, locators)?)
}

/// Follows the matching items, and returns once the grid's lookups have been heard.
pub async fn follow(template: Template, locators: Vec<String>) -> anyhow::Result<LookupCache> {
    follow_in(&discover(locators)?, template).await
}

/// [`follow`], for a caller that needs the search too.
pub async fn follow_in(discovery: &Discovery, template: Template) -> anyhow::Result<LookupCache> {
    let cache = LookupCache::start(discovery, template);
    discovery.first_lookup(Discovery::PATIENCE).await?;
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

/// Such as "1 host" or "2 hosts".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Spells out whatever could break a table's line or drive the terminal.
pub fn printable(text: &str) -> String {
    jinni_proto::escape(text, &[])
}

/// Each cell stays text, whoever wrote it.
pub fn print_table(
    columns: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) -> anyhow::Result<()> {
    let mut table = tabwriter::TabWriter::new(io::stdout());
    if rows.len() > 0 {
        writeln!(table, "{}", columns.join("\t").to_uppercase())?;
    }
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| printable(cell)).collect();
        writeln!(table, "{}", cells.join("\t"))?;
    }
    Ok(table.flush()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_that_would_steer_a_terminal_is_spelled_out() {
        let shown = super::printable("Büro\t\x1b[2J\n\u{202e}<b>");
        assert_eq!(shown, r"Büro\t\u{1b}[2J\n\u{202e}<b>");
    }
}

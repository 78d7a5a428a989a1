//! `jinni hosts`.

use jinni_lookup::{Filter, Item, Template};
use jinni_proto::{Value, names, service};

use crate::{listing, target::Selection};

const COLUMNS: [&str; 9] = [
    names::NAME,
    names::ADDRESS,
    names::SLOTS,
    names::LOAD,
    names::MEMORY,
    names::GPUS,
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
    let Selection { filter, locators } = args.selection;
    let filter = Filter::parse(&filter)?;
    let hosts =
        listing::follow(Template::of_type(service::COMPUTE), locators.lookups).await?.items();
    if hosts.is_empty() {
        eprintln!("The grid has no hosts. Run `jinni up` on a machine that should compute.");
    }
    let hosts = listing::select(hosts, &filter, "host");
    let hosts = hosts.iter();
    if args.json {
        listing::print_json(
            hosts.map(|host| listing::describe(host, "slots", host.attributes.get(names::SLOTS))),
        )
    } else {
        listing::print_table(
            &[&COLUMNS[..], &["state", "id"]].concat(),
            hosts.map(|host| row(host)),
        )
    }
}

fn row(host: &Item) -> Vec<String> {
    let cell = |name| host.attributes.get(name).map_or("-".into(), Value::to_string);
    let state = host.attributes.get(names::HOST_STATE).map_or("active".into(), Value::to_string);
    COLUMNS.map(cell).into_iter().chain([state, host.id.short()]).collect()
}

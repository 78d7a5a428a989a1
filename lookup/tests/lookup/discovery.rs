use std::time::Duration;

use jinni_lookup::*;
use jinni_net::{Dialer, Home, Identity, Listener, Role, Server};

use crate::grid::*;

fn with_locator(identity: Identity, locator: &str) -> Discovery {
    let options = DiscoveryOptions { locators: vec![locator.into()], ..Default::default() };
    Discovery::start(Dialer::new(identity), options)
}

async fn settled(discovery: &Discovery) -> LookupCache {
    let cache = LookupCache::start(discovery, Template::of_type(HOST));
    soon(cache.settled()).await;
    cache
}

#[tokio::test]
async fn a_lookup_that_starts_after_its_client_is_found() {
    let grid = Grid::new();
    let lookup = grid.lookup();
    let address = lookup.address.clone();
    let start = lookup.stop().await;
    let discovery = with_locator(grid.identity(Role::Member), &address);
    let error = discovery.first_lookup(Duration::from_millis(100)).await.unwrap_err().to_string();
    assert!(error.contains(&address) && error.contains("start `jinni up`"), "{error}");
    let _lookup = start();
    discovery.first_lookup(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_lookup_with_several_addresses_counts_once() {
    let (grid, lookup, _) = one_lookup().await;
    let aliases = ["127.0.0.2", "localhost"].map(|it| lookup.address.replace("127.0.0.1", it));
    let discovery = grid.discovery(&[&lookup.address, &aliases[0], &aliases[1]]);
    settled(&discovery).await;
    assert!(discovery.lookups().into_keys().eq([lookup.id()]));
}

#[tokio::test]
async fn grids_on_one_network_ignore_each_other() {
    let (ours, theirs) = (Grid::new(), Grid::new());
    let foreign = theirs.node(&[]);
    let node = ours.node(&[&foreign.lookup.address]);
    for node in [&node, &foreign] {
        until_it_has(&settled(&node.discovery).await, 1).await;
        assert!(node.discovery.lookups().into_keys().eq([node.lookup.id()]));
    }
}

#[tokio::test]
async fn a_definite_refusal_ends_the_wait_early_and_names_the_cause() {
    let (_grid, lookup, _) = one_lookup().await;
    let discovery = with_locator(Grid::new().identity(Role::Member), &lookup.address);
    let error = soon(discovery.first_lookup(LONG)).await.unwrap_err();
    assert!(error.is_refusal() && error.to_string().contains("belongs to another grid"), "{error}");
}

#[tokio::test]
async fn a_locator_that_serves_no_lookup_is_named() {
    let (identity, listener) = (Grid::new().identity(Role::Member), Listener::loopback().unwrap());
    let discovery = with_locator(identity.clone(), &listener.locator()()[0]);
    tokio::spawn(Server::new(&identity).serve(listener));
    let error = async || discovery.first_lookup(Duration::from_millis(10)).await.unwrap_err();
    soon(async { while !error().await.to_string().contains("runs no lookup") {} }).await;
}

#[tokio::test]
async fn reaching_any_lookup_reveals_the_rest_even_after_the_first_is_gone() {
    let grid = Grid::new();
    let mut lookups: Vec<_> = (0..6).map(|_| grid.lookup()).collect();
    lookups.sort_by_key(Lookup::id);
    let mut nodes = Vec::<Node>::new();
    for lookup in lookups {
        let inviter = nodes.last().map(|node| &node.lookup.address);
        nodes.push(lookup.into_node(inviter.as_slice()));
    }
    for node in &nodes {
        until_it_has(&settled(&node.discovery).await, 6).await;
    }
    nodes.remove(0).joined.stop().await;
    let client = grid.discovery(&[&nodes[4].lookup.address]);
    until_it_has(&settled(&client).await, 5).await;
}

#[tokio::test]
async fn the_lookups_found_are_remembered_for_the_next_start() {
    let folder = tempfile::tempdir().unwrap();
    let (grid, home) = (Grid::new(), Home::at(folder.path()));
    let credential = grid.credential(Role::Member);
    home.join(jinni_net::Token { credential: credential.clone(), locators: Vec::new() }).unwrap();
    let first = grid.node(&[]);
    let second = grid.node(&[&first.lookup.address]);
    until_it_has(&settled(&first.discovery).await, 2).await;

    let locators = vec![first.lookup.address.clone()];
    let options = DiscoveryOptions { locators, home: Some(home.clone()), ..Default::default() };
    let discovery =
        Discovery::start(Dialer::new(Identity::ephemeral(&credential).unwrap()), options);
    while discovery.lookups().len() < 2 {
        settled(&discovery).await;
    }
    discovery.shutdown().await;
    let remembered = home.membership().unwrap().unwrap().locators;
    assert_eq!(remembered, [first.lookup.address, second.lookup.address]);
}

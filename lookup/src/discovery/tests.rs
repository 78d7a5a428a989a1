use proptest::prelude::*;
use tokio::time::Instant;

use super::{
    listing::Listing,
    roster::{Roster, Target},
    *,
};
use crate::samples::{ms, node, seeded};

const CLIENT: u8 = 200;

fn address(number: u8) -> String {
    format!("192.0.2.{number}:4160")
}

fn seed(number: u8) -> Target {
    Target::Seed(address(number))
}

fn listing(numbers: impl IntoIterator<Item = u8>) -> Listing {
    let registered = numbers.into_iter().map(|it| (node(it), vec![address(it)])).collect();
    Listing { registered, ..Listing::default() }
}

fn dials(roster: &mut Roster, now: Instant) -> Vec<Target> {
    roster.poll(now).into_iter().map(|(target, _)| target).collect()
}

/// A client that has reached lookups 1 to `count`, each of which lists them all.
fn among(count: u8, locators: &[String], now: Instant) -> Roster {
    let hints: Vec<_> = (1..=count).map(address).collect();
    let mut roster = Roster::new(node(CLIENT), locators, &hints, now);
    roster.poll(now);
    for it in 1..=count {
        assert!(roster.on_reached(&seed(it), node(it), &address(it), listing(1..=count), now));
    }
    assert_eq!(dials(&mut roster, now), []);
    roster
}

#[test]
fn a_locator_that_is_down_is_retried_for_ever_with_a_capped_back_off() {
    let start = Instant::now();
    let mut roster = Roster::new(node(CLIENT), &[address(1)], &[], start);
    let (mut now, mut gaps) = (start, Vec::new());
    while now < start + Duration::from_secs(2 * 3600) {
        assert_eq!(dials(&mut roster, now), [seed(1)]);
        assert_eq!(roster.next_deadline(now), None);
        roster.on_failed(&seed(1), now);
        gaps.push(roster.next_deadline(now).unwrap() - now);
        now += gaps[gaps.len() - 1];
    }
    assert!(gaps.is_sorted());
    assert!(gaps[0] <= ms(50) && (ms(1600)..=ms(2000)).contains(&gaps[gaps.len() - 1]));
}

#[test]
fn a_service_joins_the_first_three_lookups_and_every_locator() {
    let roster = among(6, &[address(5)], Instant::now());
    assert_eq!(*roster.chosen(), [1, 2, 3, 5].map(node).into());
}

#[test]
fn a_silent_lookup_is_redialled_often_and_another_stands_in_until_it_is_back() {
    let now = Instant::now();
    let mut roster = among(5, &[], now);
    roster.on_suspect(node(2), now);
    let target = Target::Lookup(node(2));
    for after in [50, 550, 1050] {
        assert!(dials(&mut roster, now + ms(after)).contains(&target));
    }
    assert_eq!(*roster.chosen(), [1, 2, 3, 4].map(node).into());
    let now = now + ms(1100);
    assert!(roster.on_reached(&target, node(2), &address(2), listing(1..=5), now));
    assert!(!roster.on_reached(&target, node(2), &address(2), listing(1..=5), now));
    roster.poll(now);
    assert_eq!(roster.chosen().len(), 4);
    roster.poll(roster.next_deadline(now).unwrap());
    assert_eq!(*roster.chosen(), [1, 2, 3].map(node).into());
}

#[test]
fn a_lookup_that_moves_is_dialled_at_its_new_address_at_once() {
    let now = Instant::now();
    let mut roster = among(2, &[], now);
    roster.on_lost(node(2), now);
    let now = now + ms(60_000);
    dials(&mut roster, now).iter().for_each(|target| roster.on_failed(target, now));
    let mut moved = listing(1..=2);
    moved.registered.insert(node(2), vec![address(77)]);
    roster.on_listing(node(1), moved, now);
    assert_eq!(roster.poll(now), [(Target::Lookup(node(2)), vec![address(2), address(77)])]);
}

#[test]
fn exploring_waits_briefly_for_dead_hints_and_listed_lookups() {
    let now = Instant::now();
    for (hints, listed, wait) in [(1, 1, 0), (2, 1, 100), (1, 2, 500)] {
        let hints: Vec<_> = (1..=hints).map(address).collect();
        let mut roster = Roster::new(node(CLIENT), &[], &hints, now);
        roster.poll(now);
        assert!(!roster.is_explored(now));
        roster.on_reached(&seed(1), node(1), &address(1), listing(1..=listed), now);
        roster.poll(now);
        assert_eq!(roster.is_explored(now), wait == 0);
        assert_eq!(roster.next_deadline(now).unwrap_or(now), now + ms(wait));
        assert!(roster.is_explored(now + ms(wait)));
    }
}

#[test]
fn many_lookups_are_dialled_a_few_at_a_time_and_dead_ones_block_none() {
    let now = Instant::now();
    let mut roster = among(1, &[], now);
    roster.on_listing(node(1), listing(1..=20), now);
    assert_eq!(dials(&mut roster, now).len(), 6);
    roster.on_reached(&Target::Lookup(node(2)), node(2), &address(2), listing([]), now);
    assert_eq!(dials(&mut roster, now), [Target::Lookup(node(8))]);
    let later = roster.next_deadline(now).unwrap();
    assert_eq!(dials(&mut roster, later).len(), 6);
}

/// Rosters of nodes that each serve a lookup, with dials and registrations that take one tick.
struct Simulation {
    rosters: Vec<Roster>,
    /// For each node, a bit for each subnet that it is on. With none, it is down.
    subnets: Vec<u8>,
    links: BTreeSet<(u8, u8)>,
    now: Instant,
}

impl Simulation {
    fn new(hints: &[Vec<u8>], subnets: Vec<u8>) -> Self {
        let now = Instant::now();
        let roster = |(own, hints): (u8, &Vec<u8>)| {
            let hints: Vec<_> = hints.iter().copied().chain([own]).map(address).collect();
            Roster::new(node(own), &[], &hints, now)
        };
        Self { rosters: (0..).zip(hints).map(roster).collect(), subnets, links: [].into(), now }
    }

    fn nodes(&self) -> std::ops::Range<u8> {
        0..self.rosters.len() as u8
    }

    fn reaches(&self, from: u8, to: u8) -> bool {
        self.subnets[usize::from(from)] & self.subnets[usize::from(to)] != 0
    }

    fn has_joined(&self, who: u8, lookup: u8) -> bool {
        self.reaches(who, lookup) && self.rosters[usize::from(who)].chosen().contains(&node(lookup))
    }

    fn run(&mut self, ticks: usize) {
        for _ in 0..ticks {
            self.now += ms(400);
            let listing_of = |lookup| Listing {
                referred: self.rosters[usize::from(lookup)].referrals(),
                ..listing(self.nodes().filter(|who| self.has_joined(*who, lookup)))
            };
            let listings: Vec<_> = self.nodes().map(listing_of).collect();
            self.nodes().for_each(|own| self.step(own, &listings));
        }
    }

    fn step(&mut self, own: u8, listings: &[Listing]) {
        let (nodes, now) = (self.nodes(), self.now);
        let in_reach: Vec<_> = nodes.clone().filter(|to| self.reaches(own, *to)).collect();
        let roster = &mut self.rosters[usize::from(own)];
        for to in nodes {
            if !in_reach.contains(&to) && self.links.remove(&(own, to)) {
                roster.on_lost(node(to), now);
            }
            roster.on_listing(node(to), listings[usize::from(to)].clone(), now);
        }
        for (target, addresses) in roster.poll(now) {
            match in_reach.iter().find(|to| addresses.contains(&address(**to))) {
                Some(&to) => {
                    let listing = listings[usize::from(to)].clone();
                    roster.on_reached(&target, node(to), &address(to), listing, now);
                    self.links.insert((own, to));
                }
                None => roster.on_failed(&target, now),
            }
        }
    }

    /// Each node watches a lookup that lists each node in its reach.
    fn assert_all_see_all(&self) {
        for (who, whom) in self.nodes().flat_map(|a| self.nodes().map(move |b| (a, b))) {
            let shows = |it| self.links.contains(&(who, it)) && self.has_joined(whom, it);
            assert!(!self.reaches(who, whom) || self.nodes().any(shows), "{who} misses {whom}");
        }
    }
}

#[test]
fn a_node_on_two_unrouted_subnets_sees_and_is_seen_on_both() {
    let mut hints = vec![vec![0]; 4];
    hints.extend([vec![4], vec![4], vec![4], vec![4], vec![3, 7]]);
    let mut grid = Simulation::new(&hints, vec![1, 1, 1, 1, 2, 2, 2, 2, 3]);
    grid.run(25);
    grid.assert_all_see_all();
    assert_eq!(*grid.rosters[8].chosen(), [0, 1, 2, 4, 8].map(node).into());
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn any_chain_of_hints_converges_on_three_lookups_and_survives_their_loss(
        order in Just((0..8u8).collect::<Vec<_>>()).prop_shuffle(),
        inviters in prop::collection::vec(any::<prop::sample::Index>(), 8),
    ) {
        let mut hints = vec![Vec::new(); order.len()];
        for at in 1..order.len() {
            hints[usize::from(order[at])].push(order[inviters[at].index(at)]);
        }
        let mut grid = Simulation::new(&hints, vec![1; order.len()]);
        for first in [0, 3] {
            grid.subnets[..usize::from(first)].fill(0);
            grid.run(25);
            grid.assert_all_see_all();
            for own in first..8 {
                let expected = [first, first + 1, first + 2, own].map(node).into();
                assert_eq!(*grid.rosters[usize::from(own)].chosen(), expected);
            }
        }
    }
}

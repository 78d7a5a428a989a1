//! Runs one of the simulated grids for real: processes in namespaces, on shaped links.
//!
//! One machine cannot be eight unequal ones, so a task waits for as long as its host would compute.

use std::{
    collections::HashMap,
    env, thread,
    time::{Duration, SystemTime},
};

use anyhow::ensure;
use jinni::{
    Bytes,
    placement::{Order, Placement, Policy},
    prelude::*,
};
use jinni_testbed::{Addressing, Lan};
use serde::{Deserialize, Serialize};

use crate::{
    figure::Table,
    simulation::simulate,
    world::{HOSTS, JOBS, Load, SLOWDOWN, World},
};

const SEED: u64 = 0;

/// Waits, and returns its load.
#[derive(Serialize, Deserialize)]
struct Wait {
    load: Bytes,
    /// By host.
    seconds: HashMap<String, f64>,
    /// A host, and when it slows. The namespaces share one clock.
    slows: Option<(String, SystemTime)>,
}

#[jinni::task]
impl Task for Wait {
    type Output = Bytes;

    async fn execute(self, cx: TaskContext) -> TaskResult<Bytes> {
        let usual = Duration::from_secs_f64(self.seconds[cx.host_name()]);
        let slows = self.slows.filter(|(host, _)| host == cx.host_name());
        let until_then = |(_, at): (_, SystemTime)| at.duration_since(SystemTime::now());
        let quick = slows.map_or(usual, |it| until_then(it).unwrap_or_default().min(usual));
        thread::sleep(quick + (usual - quick).div_f64(SLOWDOWN));
        Ok(self.load)
    }
}

fn world(tasks: usize) -> World {
    World::seeded(SEED, Load::Mixed, tasks)
}

pub fn confirm() -> anyhow::Result<Table> {
    let (world, lan, program) = (world(0), Lan::new(), env::current_exe()?);
    let segment = lan.segment(Addressing::V4);
    let [hub, sender] = ["hub", "sender"].map(|name| lan.machine(name, &[&segment]));
    hub.serve(&["lookup", "--new"]);
    hub.serve(&["broker", "--port", "4161"]);
    let token = hub.invite();
    sender.join(&token);
    sender.link(0).shape(world.sender_mbit as u32);
    for (number, host) in world.hosts.iter().enumerate() {
        let machine = lan.machine(&host.measured.name, &[&segment]);
        let [speed, number] =
            [format!("speed={:.0}", host.measured.speed), format!("number={number}")];
        machine.link(0).shape(host.mbit.round() as u32);
        machine.join(&token);
        machine.serve(&["compute", "--slots", "1", "--attr", &speed, "--attr", &number]);
    }
    sender.wait_for_hosts(&world.hosts.iter().map(|it| &*it.measured.name).collect::<Vec<_>>());

    eprintln!("timing the LAN");
    let measured = sender.start(&program, &["--sender"]).succeed();
    eprint!("{}", measured.stderr);
    Ok(Table {
        title: "Seconds on the LAN, on one grid",
        header: "Load | Policy | Order | Hosts | Tasks | One host slows | LAN | Simulated | \
                 Lower bound"
            .into(),
        rows: measured.stdout.lines().map(String::from).collect(),
    })
}

/// Prints a row for each trial.
pub async fn send() -> anyhow::Result<()> {
    let grid = Grid::connect().await?;
    let hosts = grid.hosts().await?;
    // The program travels here, before any clock starts.
    for host in &hosts {
        time(host, &world(1), Placement::default()).await?;
    }
    let mut trials = Vec::new();
    for tasks in JOBS {
        trials.extend(Policy::ALL.map(|policy| (world(tasks), Placement::from(policy))));
    }
    for order in [Order::Narrowest, Order::Random] {
        trials.push((world(20), Placement { order, ..Policy::Pdds.into() }));
    }
    for hosts in [HOSTS / 4, HOSTS / 2] {
        trials.push((world(20).with_hosts(hosts), Policy::Pdds.into()));
    }
    for policy in [Policy::Adaptive, Policy::Pdds] {
        trials.push((world(60).slowed_amid(simulate(&world(60), policy)), policy.into()));
    }
    let mixed = trials.into_iter().map(|(world, placement)| (Load::Mixed, world, placement));
    let transfer_bound = [Policy::Adaptive, Policy::Pdds]
        .map(|policy| (Load::Transfer, World::seeded(SEED, Load::Transfer, 100), policy.into()));
    for (load, world, placement @ Placement { policy, order, .. }) in mixed.chain(transfer_bound) {
        let (hosts, tasks) = (world.hosts.len(), world.tasks);
        let real = time(&grid.on(&format!("number < {hosts}"))?, &world, placement).await?;
        let (simulated, slows) =
            (simulate(&world, placement), world.slows_at.map_or("", |_| "yes"));
        let (load, bound) = (load.name(), world.lower_bound());
        println!(
            "{load} | {policy} | {order} | {hosts} | {tasks} | {slows} | {real:.2} | \
             {simulated:.2} | {bound:.2}"
        );
    }
    Ok(())
}

/// The seconds from the first task sent to the last result.
async fn time(grid: &Grid, world: &World, placement: Placement) -> anyhow::Result<f64> {
    let compute = world.hosts.iter().map(|host| (host.measured.name.clone(), world.compute(host)));
    let (seconds, mut began): (HashMap<_, _>, _) = (compute.collect(), None);
    let make = |_| {
        let began = *began.get_or_insert_with(SystemTime::now);
        let slows =
            |at| (world.hosts[0].measured.name.clone(), began + Duration::from_secs_f64(at));
        // Fresh noise can be neither compressed nor found in a cache.
        let mut load = vec![0; world.bytes];
        fastrand::fill(&mut load);
        Wait { load: load.into(), seconds: seconds.clone(), slows: world.slows_at.map(slows) }
    };
    let mut results = grid.place(world.tasks, make, Placement { seed: Some(SEED), ..placement });
    while let Some((_, load)) = results.next().await {
        ensure!(load?.len() == world.bytes, "a result was cut short");
    }
    let report = results.report();
    if world.tasks == 100 {
        eprintln!("{report}\n");
    }
    Ok(report.elapsed.as_secs_f64())
}

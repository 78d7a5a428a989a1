//! The paper's three experiments, and the targets of the adaptive policy, over seeded grids.

use jinni::placement::{Order, Placement, Policy};

use crate::{
    figure::{Panel, Plot, Table},
    simulation::simulate,
    world::{HOSTS, JOBS, Load, World},
};

/// The same measures of each grid.
struct Samples<const N: usize>(Vec<[f64; N]>);

impl<const N: usize> Samples<N> {
    fn of(grids: u64, measure: impl Fn(u64) -> [f64; N]) -> Self {
        Self((0..grids).map(measure).collect())
    }

    fn means(&self) -> [f64; N] {
        let sum = |index: usize| self.0.iter().map(|sample| sample[index]).sum::<f64>();
        std::array::from_fn(|index| sum(index) / self.0.len() as f64)
    }

    /// The least, the median and the greatest.
    fn spread(&self, index: usize) -> [f64; 3] {
        let mut values: Vec<_> = self.0.iter().map(|sample| sample[index]).collect();
        values.sort_by(f64::total_cmp);
        [0, values.len() / 2, values.len() - 1].map(|place| values[place])
    }

    /// On how many of the grids something holds, rounded down so that 100% means all.
    fn share(&self, holds: impl Fn([f64; N]) -> bool) -> String {
        format!("{}%", 100 * self.0.iter().filter(|sample| holds(**sample)).count() / self.0.len())
    }
}

fn cells(seconds: &[f64]) -> String {
    seconds.iter().map(|seconds| format!("{seconds:.1}")).collect::<Vec<_>>().join(" | ")
}

/// Times each load and size of job in `N` ways, and adds the `verdicts` to its row.
fn against_tasks<const N: usize>(
    grids: u64,
    measure: impl Fn(&World) -> [f64; N],
    verdicts: impl Fn(&Samples<N>) -> Vec<String>,
) -> (Vec<String>, Vec<Panel>) {
    let mut rows = Vec::new();
    let panel = |load: Load| {
        let means = |tasks| {
            let samples = Samples::of(grids, |seed| measure(&World::seeded(seed, load, tasks)));
            let (times, verdicts) = (cells(&samples.means()), verdicts(&samples).join(" | "));
            rows.push(format!("{} | {tasks} | {times} | {verdicts}", load.name()));
            samples.means().into()
        };
        Panel { title: load.name(), seconds: JOBS.map(means).into() }
    };
    let panels = Load::ALL.map(panel).into();
    (rows, panels)
}

pub fn policies(grids: u64) -> (Table, Plot) {
    let measure = |world: &World| {
        let [adaptive, pdds, equal, cpu] = Policy::ALL.map(|policy| simulate(world, policy));
        [adaptive, pdds, equal, cpu, world.lower_bound()]
    };
    let (rows, panels) = against_tasks(grids, measure, |samples| {
        vec![
            samples.share(|[_, pdds, equal, ..]| pdds < equal),
            samples.share(|[_, pdds, _, cpu, _]| pdds < cpu),
            samples.share(|[_, pdds, equal, cpu, _]| cpu > pdds.max(equal)),
        ]
    });
    let mut series = Vec::from(Policy::ALL.map(|policy| policy.to_string()));
    series.push("lower bound".into());
    let verdicts = "pdds beats equal | pdds beats cpu | cpu is worst";
    let header = format!("Load | Tasks | {} | {verdicts}", series.join(" | "));
    (
        Table { title: "Mean seconds by policy", header, rows },
        Plot { name: "policies", x_label: "tasks", xs: JOBS.into(), series, panels },
    )
}

pub fn orders(grids: u64) -> (Table, Plot) {
    let measure = |world: &World| {
        Order::ALL.map(|order| simulate(world, Placement { order, ..Policy::Pdds.into() }))
    };
    let (rows, panels) = against_tasks(grids, measure, |samples| {
        vec![samples.share(|[widest, narrowest, random]| widest <= narrowest.min(random))]
    });
    let series = Vec::from(Order::ALL.map(|order| order.to_string()));
    let header = format!("Load | Tasks | {} | widest is best", series.join(" | "));
    (
        Table { title: "Mean seconds of pdds by sending order", header, rows },
        Plot { name: "orders", x_label: "tasks", xs: JOBS.into(), series, panels },
    )
}

pub fn hosts(grids: u64) -> (Table, Plot) {
    let policies = [Policy::Adaptive, Policy::Pdds];
    let mut rows = Vec::new();
    let panel = |load: Load| {
        let means = policies.map(|policy| {
            let samples = Samples::<HOSTS>::of(grids, |seed| {
                let world = |hosts| World::seeded(seed, load, 100).with_hosts(hosts);
                std::array::from_fn(|index| simulate(&world(index + 1), policy))
            });
            let harms = samples.share(|times| times.windows(2).any(|it| it[1] > 1.03 * it[0]));
            rows.push(format!(
                "{} | {policy} | {} | {harms}",
                load.name(),
                cells(&samples.means())
            ));
            samples.means()
        });
        let seconds = (0..HOSTS).map(|index| means.map(|means| means[index]).into()).collect();
        Panel { title: load.name(), seconds }
    };
    let panels = Load::ALL.map(panel).into();
    let xs: Vec<_> = (1..=HOSTS).collect();
    let counts: String = xs.iter().map(|count| format!("{count} | ")).collect();
    let header = format!("Load | Policy | {counts}Some added host costs over 3%");
    let series = policies.map(|policy| policy.to_string()).into();
    (
        Table { title: "Mean seconds for 100 tasks by number of hosts", header, rows },
        Plot { name: "hosts", x_label: "hosts", xs, series, panels },
    )
}

pub fn targets(grids: u64) -> Table {
    let row = |(links, load): (&str, Load)| {
        let samples = Samples::of(grids, |seed| {
            let runs = JOBS.map(|tasks| {
                let world = World::seeded(seed, load, tasks);
                let world = if links == "equal" { world.with_equal_links() } else { world };
                (simulate(&world, Policy::Adaptive), simulate(&world, Policy::Pdds), world)
            });
            let behind = runs.iter().map(|(adaptive, pdds, _)| adaptive / pdds).fold(0.0, f64::max);
            let [.., (adaptive, pdds, world)] = runs;
            let slowed = |policy, usual| simulate(&world.slowed_amid(usual), policy);
            let lead = slowed(Policy::Pdds, pdds) / slowed(Policy::Adaptive, adaptive);
            [adaptive / world.lower_bound(), behind, lead]
        });
        let ([_, near, far], [_, usual, behind], [least, lead, _]) =
            (samples.spread(0), samples.spread(1), samples.spread(2));
        format!(
            "{links} | {} | {near:.3}, {far:.3} ({}) | {usual:.2}, {behind:.2} ({}) | {lead:.1}, {least:.1} ({})",
            load.name(),
            samples.share(|[over_bound, ..]| over_bound <= 1.1),
            samples.share(|[_, over_pdds, _]| over_pdds <= 1.03),
            samples.share(|[.., lead]| lead >= 2.0),
        )
    };
    let cases = ["unequal", "equal"].into_iter().flat_map(|links| Load::ALL.map(|it| (links, it)));
    Table {
        title: "Targets: median, worst grid (and the grids that meet the target)",
        header: "Links | Load | adaptive / bound, at most 1.1 | adaptive / pdds, at most 1.03 | \
                 pdds / adaptive when a host slows, at least 2"
            .into(),
        rows: cases.map(row).collect(),
    }
}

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

/// A row for each load, on unequal and on equal links. `cells` is given the maker of its worlds.
fn by_links_and_load(cells: impl Fn(&dyn Fn(u64, usize) -> World) -> String) -> Vec<String> {
    let row = |(links, load): (&str, Load)| {
        let cells = cells(&|seed, tasks| {
            let world = World::seeded(seed, load, tasks);
            if links == "equal" { world.with_equal_links() } else { world }
        });
        format!("{links} | {} | {cells}", load.name())
    };
    let cases = ["unequal", "equal"].into_iter().flat_map(|links| Load::ALL.map(|it| (links, it)));
    cases.map(row).collect()
}

pub fn targets(grids: u64) -> Table {
    let rows = by_links_and_load(|world| {
        let samples = Samples::of(grids, |seed| {
            let runs = JOBS.map(|tasks| {
                [Policy::Adaptive, Policy::Pdds].map(|policy| simulate(&world(seed, tasks), policy))
            });
            let behind = runs.iter().map(|[adaptive, pdds]| adaptive / pdds).fold(0.0, f64::max);
            let [.., [adaptive, _]] = runs;
            [adaptive / world(seed, 100).lower_bound(), behind]
        });
        let ([_, near, far], [_, usual, behind]) = (samples.spread(0), samples.spread(1));
        format!(
            "{near:.3}, {far:.3} ({}) | {usual:.2}, {behind:.2} ({})",
            samples.share(|[over_bound, _]| over_bound <= 1.1),
            samples.share(|[_, over_pdds]| over_pdds <= 1.03),
        )
    });
    Table {
        title: "Targets: median, worst grid (and the grids that meet the target)",
        header: "Links | Load | adaptive / bound, at most 1.1 | adaptive / pdds, at most 1.03"
            .into(),
        rows,
    }
}

/// The lead over `pdds` when a host slows, beside the most that any scheduler could have.
pub fn slowdown(grids: u64) -> Table {
    let rows = by_links_and_load(|world| {
        let samples = Samples::of(grids, |seed| {
            let world = world(seed, 100);
            let [(adaptive, slowed), (pdds, _)] = [Policy::Adaptive, Policy::Pdds].map(|policy| {
                let slowed = world.slowed_amid(simulate(&world, policy));
                (simulate(&slowed, policy), slowed)
            });
            let bound = slowed.lower_bound();
            [pdds / adaptive, pdds / bound, adaptive / bound]
        });
        let lead = |index: usize| {
            let [least, median, _] = samples.spread(index);
            format!("{median:.2}, {least:.2} ({})", samples.share(|leads| leads[index] >= 2.0))
        };
        let [_, near, far] = samples.spread(2);
        format!("{} | {} | {near:.3}, {far:.3}", lead(0), lead(1))
    });
    Table {
        title: "When a host slows: median, worst grid (and the grids that reach 2)",
        header: "Links | Load | pdds / adaptive, at least 2 | Ceiling: pdds / bound | \
                 adaptive / bound"
            .into(),
        rows,
    }
}

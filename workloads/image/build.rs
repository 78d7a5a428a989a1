//! Writes out the median's smaller sorting networks as straight-line code, so that their values
//! stay in registers. That is several times quicker than following a list of steps.

#[path = "src/ops/network.rs"]
mod network;

use std::{env, fmt::Write, fs, path::Path};

use network::{Network, Step};

const SIZES: [usize; 4] = [3, 5, 7, 9];
const WINDOWS: usize = 8;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut code = format!("const WINDOWS: usize = {WINDOWS};\n");
    for size in SIZES {
        let network = Network::new(size, WINDOWS);
        let rows = network.windows + size - 1;
        writeln!(
            code,
            "impl Unrolled<{size}, {rows}> for Size<{size}> {{
                #[inline(always)]
                fn medians<T: Sample>(strips: &[[&Strip<T>; {size}]; {rows}], lane: usize) -> [T; WINDOWS] {{
                    let mut slots = [T::truncate(0); {}];
                    let mut medians = [T::truncate(0); WINDOWS];",
            network.slots
        )?;
        for step in network.steps {
            match step {
                Step::Load { row, column, slot } => {
                    writeln!(code, "slots[{slot}] = strips[{row}][{column}][lane];")?;
                }
                Step::Order(run) => {
                    for [a, b, low, high] in run {
                        writeln!(
                            code,
                            "(slots[{low}], slots[{high}]) = order(slots[{a}], slots[{b}]);"
                        )?;
                    }
                }
                Step::Store { slot, window } => {
                    writeln!(code, "medians[{window}] = slots[{slot}];")?
                }
            }
        }
        writeln!(code, "medians }} }}")?;
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("unrolled.rs"), code)?;
    Ok(jinni_fingerprint::emit()?)
}

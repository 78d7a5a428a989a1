//! `jinni invite`, `join` and `leave`.

use std::{
    env,
    io::{self, IsTerminal, Read, Write},
};

use jinni_net::{Home, HomeError, Role};

/// Far more than any token.
const MAX_INPUT_BYTES: u64 = 1 << 16;

#[derive(clap::Args)]
pub struct InviteArgs {
    /// A name for whoever will use the token, by which to revoke it [default: member-N or guest-N]
    #[arg(long)]
    name: Option<String>,
    /// The token can only submit and manage its own jobs, and their tasks are confined
    #[arg(long)]
    guest: bool,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// The output of `jinni invite`, or "-" to read it from stdin
    #[arg(required = true)]
    token: Vec<String>,
}

pub fn invite(args: InviteArgs) -> anyhow::Result<()> {
    let (home, role) = (Home::locate()?, if args.guest { Role::Guest } else { Role::Member });
    let name = args.name.map_or_else(|| unused_name(&home, role), Ok)?;
    let token = home.invite(&name, role)?;
    writeln!(io::stdout(), "{}", token.reveal())?;
    if io::stdout().is_terminal() {
        let code = if args.guest { "confined code" } else { "code" };
        eprintln!(
            "\nOn each other machine, run `jinni join -` and paste this token.\n\
             Keep it secret: whoever has it can run {code} on every host.\n\
             Its name, for `jinni revoke`, is {name}."
        );
    }
    Ok(())
}

/// So that revoking one unnamed token does not revoke them all.
fn unused_name(home: &Home, role: Role) -> Result<String, HomeError> {
    let users = home.users(home.membership()?.ok_or(HomeError::NoGrid)?.credential.grid())?;
    let mut names = (1..=users.len() + 1).map(|number| format!("{role}-{number}"));
    Ok(names.find(|name| users.iter().all(|user| user.name != *name)).unwrap_or_default())
}

pub fn join(args: JoinArgs) -> anyhow::Result<()> {
    // A token that was wrapped over lines arrives as several arguments.
    let mut text = args.token.concat();
    if text == "-" {
        text = read_token()?;
    }
    let home = Home::locate()?;
    let token = match text.trim().parse() {
        Ok(grid) => home.founder_token(grid)?,
        Err(_) => text.parse()?,
    };
    let earlier = home.membership().ok().flatten().map(|token| token.credential.grid());
    let credential = home.join(token)?;
    let grid = credential.grid().short();
    match credential.role() {
        Role::Guest => eprintln!("Joined grid {grid} as a guest, who can submit work."),
        _ => eprintln!("Joined grid {grid}. Run `jinni up` if this machine should compute."),
    }
    if let Some(earlier) = earlier.filter(|it| *it != credential.grid() && !has_token_variable()) {
        eprintln!(
            "It replaces grid {}, to which nobody was invited. If `jinni up` is running here, \
             start it again.",
            earlier.short()
        );
    }
    warn_of_token_variable();
    Ok(())
}

pub fn leave() -> anyhow::Result<()> {
    let home = Home::locate()?;
    let grid = home.membership().ok().flatten().map(|token| token.credential.grid());
    if home.leave()? {
        eprintln!("Left the grid. A `jinni up` that is running serves it until stopped.");
        if let Some(grid) = grid.filter(|grid| home.founder_token(*grid).is_ok()) {
            eprintln!("Only this machine can invite others to it. To return: jinni join {grid}");
        }
    } else {
        eprintln!("This machine had joined no grid.");
    }
    warn_of_token_variable();
    Ok(())
}

fn read_token() -> io::Result<String> {
    if io::stdin().is_terminal() {
        eprint!("Token: ");
        return io::stdin().lines().next().unwrap_or(Ok(String::new()));
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn has_token_variable() -> bool {
    env::var_os("JINNI_TOKEN").is_some_and(|token| !token.is_empty())
}

pub fn warn_of_token_variable() {
    if has_token_variable() {
        eprintln!("JINNI_TOKEN is set, and its grid is the one used until you unset it.");
    }
}

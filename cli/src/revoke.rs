//! `jinni revoke`.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
    time::Duration,
};

use anyhow::{anyhow, bail};
use futures::{StreamExt, stream};
use jinni_lookup::{Item, Template};
use jinni_net::{Connection, Credential, Dialer, Home, HomeError, Identity, Role, User};
use jinni_proto::{UserId, service};
use tokio::time::timeout;

use crate::{listing, target::Locators, users};

/// For a node to store the list.
const PATIENCE: Duration = Duration::from_secs(3);
const NODES_AT_ONCE: usize = 256;

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// A name or an id from `jinni users`; a name stands for every token that has it
    name: String,
    /// Do not ask before revoking a member, and accept an id that the grid has not seen
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    locators: Locators,
}

/// A node that is listed, and the way to it or why there is none.
struct Node {
    item: Arc<Item>,
    connection: Result<Connection, String>,
}

impl Node {
    fn serves_as(&self, user: UserId) -> bool {
        self.connection.as_ref().is_ok_and(|it| it.peer().user == user)
    }
}

pub async fn run(args: RevokeArgs) -> anyhow::Result<()> {
    let home = Home::locate()?;
    let credential = home.membership()?.ok_or(HomeError::NoGrid)?.credential;
    let grid = credential.grid();
    home.founder_token(grid).map_err(|_| HomeError::NotAdmin(grid))?;
    let mut users = home.users(grid)?;
    users.push(User::from(&credential));
    let chosen = choose(&users, args.name.trim())?;

    let nodes = reach(&credential, args.locators.lookups.clone()).await;
    if let [user] = &chosen[..]
        && !(args.yes || users.contains(user) || credential.revocations().contains(user.id))
        && !is_seen(user.id, nodes.as_deref().unwrap_or_default(), args.locators.lookups).await
    {
        bail!(
            "nobody was revoked: no broker or node that answered has seen {}; check it against \
             `jinni users`, and if it is right, add --yes",
            user.id
        );
    }
    let is_harmed =
        |user: &&User| user.role == Role::Member && !credential.revocations().contains(user.id);
    let members: Vec<_> = chosen.iter().filter(is_harmed).collect();
    if !members.is_empty() {
        warn(&members, nodes.as_deref().unwrap_or_default());
        // The connections must stay alive meanwhile.
        if !args.yes && !tokio::task::spawn_blocking(is_confirmed).await?? {
            bail!("nobody was revoked");
        }
    }
    home.revoke(grid, &chosen.iter().map(|user| user.id).collect::<Vec<_>>())?;
    for user in &chosen {
        eprintln!("Revoked {} ({}).", user.name, user.id.short());
    }
    spread(&home, nodes.map_err(|cause| untold(&cause))?).await
}

/// Those with this name, or else the one with this id.
fn choose(users: &[User], name: &str) -> anyhow::Result<Vec<User>> {
    let having = |test: &dyn Fn(&User) -> bool| Vec::from_iter(users.iter().filter(|it| test(it)));
    let mut found = having(&|user| user.name == name);
    if found.is_empty() {
        found = having(&|user| user.id.short() == name || user.id.to_string() == name);
    }
    if found.is_empty() {
        // Somebody who was invited on another of the admin's machines, or after a backup.
        let unknown = |_| anyhow!("no user is called {name:?}; `jinni users` lists them");
        let id: UserId = name.parse().map_err(unknown)?;
        if Role::is_admin(id) {
            return Err(HomeError::Irrevocable.into());
        }
        return Ok(vec![User { id, role: Role::Member, name: "an unnamed user".into() }]);
    }
    found.retain(|user| user.role != Role::Admin);
    if found.is_empty() {
        return Err(HomeError::Irrevocable.into());
    }
    Ok(found.into_iter().cloned().collect())
}

async fn reach(credential: &Credential, lookups: Vec<String>) -> anyhow::Result<Vec<Node>> {
    let mut items = listing::follow(Template::default(), lookups).await?.items();
    items.retain(|item| service::ALL.iter().any(|role| item.offers(role)));
    items.sort_by_cached_key(|item| item.name());
    let dialer = &Dialer::new(Identity::ephemeral(credential)?);
    let dial = |item: Arc<Item>| async move {
        let connection = dialer.dial(&item.addresses, Some(item.id.into())).await;
        Node { item, connection: connection.map_err(|cause| cause.to_string()) }
    };
    Ok(stream::iter(items).map(dial).buffered(NODES_AT_ONCE).collect().await)
}

async fn is_seen(user: UserId, nodes: &[Node], lookups: Vec<String>) -> bool {
    nodes.iter().any(|node| node.serves_as(user))
        || users::usage(lookups).await.is_ok_and(|usage| usage.contains_key(&user))
}

fn warn(members: &[&User], nodes: &[Node]) {
    for user in members {
        let has_token = |it: &&Node| it.serves_as(user.id);
        let serving: Vec<_> = nodes.iter().filter(has_token).map(|it| it.item.name()).collect();
        let (name, id) = (&user.name, user.id.short());
        eprintln!("Every machine that joined with the token of {name} ({id}) will be shut out.");
        if !serving.is_empty() {
            eprintln!("These are serving with it, and will stop: {}.", serving.join(", "));
        }
    }
}

/// A script has nobody to ask.
fn is_confirmed() -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(true);
    }
    eprint!("This cannot be undone. Go on? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

async fn spread(home: &Home, nodes: Vec<Node>) -> anyhow::Result<()> {
    let credential = home.membership()?.ok_or(HomeError::NoGrid)?.credential;
    let (revocations, total) = (credential.revocations(), nodes.len());
    let tell = |Node { item, connection }| async move {
        let told = async {
            let answer = timeout(PATIENCE, revocations.hand_to(connection?)).await;
            answer
                .map_err(|_| "it does not answer")?
                .map_err(|it| it.message().escape_debug().to_string())
        };
        told.await.err().map(|cause| format!("  {}: {cause}", item.name()))
    };
    let outcomes = stream::iter(nodes).map(tell).buffered(NODES_AT_ONCE);
    let failures: Vec<_> = outcomes.filter_map(std::future::ready).collect().await;
    if failures.len() == total {
        return Err(untold(&format!("no node confirmed it\n{}", failures.join("\n"))));
    }
    eprintln!(
        "{} of the {total} nodes that are up have confirmed it. Any other learns of it when it \
         next meets one that knows.",
        total - failures.len()
    );
    failures.iter().for_each(|failure| eprintln!("{failure}"));
    Ok(())
}

fn untold(cause: &dyn std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "only this machine has stored it so far, and tells the grid when it next reaches it: {cause}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_all_its_tokens_and_an_id_means_one() {
        let user = |role, name: &str| User { id: UserId::random(), role, name: name.into() };
        let users =
            [user(Role::Admin, "admin"), user(Role::Guest, "ada"), user(Role::Member, "ada")];
        assert_eq!(choose(&users, "ada").unwrap(), users[1..]);
        assert_eq!(choose(&users, &users[1].id.short()).unwrap(), users[1..2]);
        let unlisted = UserId::random();
        assert_eq!(choose(&users, &unlisted.to_string()).unwrap()[0].id, unlisted);
        for refused in ["admin", &users[0].id.to_string(), "Ada", ""] {
            assert!(choose(&users, refused).is_err(), "{refused}");
        }
    }
}

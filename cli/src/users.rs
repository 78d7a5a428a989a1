//! `jinni users`.

use std::{collections::HashMap, time::Duration};

use jinni::{GridOptions, jobs::Jobs};
use jinni_net::{Home, HomeError, Role, User};
use jinni_proto::{UserId, v1::Usage};

use crate::{listing, target::Locators};

const COLUMNS: [&str; 9] =
    ["name", "role", "state", "jobs", "running", "queued", "finished", "slot-time", "id"];

#[derive(clap::Args)]
pub struct UsersArgs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    locators: Locators,
}

struct Row {
    id: UserId,
    /// Only the admin knows others' names.
    user: Option<User>,
    is_revoked: bool,
    /// `None` if the grid is out of reach.
    usage: Option<Usage>,
}

pub async fn run(args: UsersArgs) -> anyhow::Result<()> {
    let home = Home::locate()?;
    let credential = || home.membership()?.map(|it| it.credential).ok_or(HomeError::NoGrid);
    let own = credential()?;
    let mut users = home.users(own.grid())?;
    let is_admin = !users.is_empty();
    users.extend(Some(User::from(&own)).filter(|own| !users.contains(own)));
    let mut usage = match usage(args.locators.lookups).await {
        Ok(usage) => Some(usage),
        // The names are needed to revoke, which works with the grid down.
        Err(cause) if is_admin => {
            eprintln!("jinni: usage is unknown: {cause}");
            None
        }
        Err(cause) => return Err(cause.into()),
    };
    // Meeting the grid may have brought news.
    let revocations = credential()?.revocations().clone();

    let mut ids: Vec<_> = usage.iter().flat_map(HashMap::keys).copied().collect();
    ids.retain(|id| users.iter().all(|user| user.id != *id));
    ids.sort();
    let everyone =
        users.into_iter().map(|it| (it.id, Some(it))).chain(ids.iter().map(|id| (*id, None)));
    let row = |(id, user)| {
        let usage = usage.as_mut().map(|usage| usage.remove(&id).unwrap_or_default());
        Row { id, user, is_revoked: revocations.contains(id), usage }
    };
    let rows: Vec<_> = everyone.map(row).collect();
    match args.json {
        true => listing::print_json(rows.iter().map(Row::to_json)),
        false => listing::print_table(&COLUMNS, rows.iter().map(Row::cells)),
    }
}

pub async fn usage(lookups: Vec<String>) -> Result<HashMap<UserId, Usage>, jinni::Error> {
    let mut options = GridOptions::default();
    options.lookups = lookups;
    let answers = Jobs::open(options).await?.usage().await?;
    answers.unanswered.iter().for_each(|broker| eprintln!("jinni: {broker}"));
    let by_user = |usage: Usage| Some((UserId::from_wire(&usage.user).ok()?, usage));
    Ok(answers.rows.into_iter().filter_map(by_user).collect())
}

impl Row {
    fn role(&self) -> Option<Role> {
        self.user.as_ref().map(|it| it.role).or(Role::is_admin(self.id).then_some(Role::Admin))
    }

    fn cells(&self) -> Vec<String> {
        let user = |cell: fn(&User) -> String| self.user.as_ref().map_or("-".into(), cell);
        let usage = |cell: fn(&Usage) -> String| self.usage.as_ref().map_or("-".into(), cell);
        vec![
            user(|it| it.name.clone()),
            self.role().map_or("-".into(), |it| it.to_string()),
            if self.is_revoked { "revoked" } else { "active" }.into(),
            usage(|it| it.jobs.to_string()),
            usage(|it| it.running.to_string()),
            usage(|it| it.queued.to_string()),
            usage(|it| it.answered.to_string()),
            usage(|it| format!("{:.1}s", slot_seconds(it))),
            // Without a name, the whole id is needed to revoke.
            if self.user.is_some() { self.id.short() } else { self.id.to_string() },
        ]
    }

    fn to_json(&self) -> serde_json::Value {
        let (user, usage) = (self.user.as_ref(), self.usage.as_ref());
        serde_json::json!({
            "name": user.map(|it| &it.name),
            "id": self.id.to_string(),
            "role": self.role().map(|it| it.to_string()),
            "revoked": self.is_revoked,
            "jobs": usage.map(|it| it.jobs),
            "running": usage.map(|it| it.running),
            "queued": usage.map(|it| it.queued),
            "finished": usage.map(|it| it.answered),
            "slot_seconds": usage.map(slot_seconds),
        })
    }
}

fn slot_seconds(usage: &Usage) -> f64 {
    Duration::from_nanos(usage.busy_nanos).as_secs_f64()
}

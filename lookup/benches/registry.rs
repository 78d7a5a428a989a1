//! Times one lookup in another process, over TLS on loopback, and prints a JSON line per figure.
//!
//! Each side has one thread. Each item carries a value of 256 bytes, under a lease of its own.

use std::{
    env,
    error::Error,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures::{future::try_join_all, stream};
use jinni_lookup::{Item, LeaseId, LookupService, Query, Registrar, Template};
use jinni_net::{Authority, Dialer, Identity, Listener, Role, Server, Token};
use jinni_proto::{
    ServiceId,
    v1::{self, lookup_client::LookupClient},
};

const ITEMS: usize = 10_000;
const IN_FLIGHT: usize = 100;
const RENEWALS: usize = 50_000;
const LEASE: Duration = Duration::from_secs(600);
const SERVE: &str = "--serve";

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    if env::args().any(|argument| argument == SERVE) {
        return serve().await;
    }
    let mut command = Command::new(env::current_exe()?);
    let mut server = command.arg(SERVE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut token = String::new();
    BufReader::new(server.stdout.take().ok_or("no pipe")?).read_line(&mut token)?;
    let Token { credential, locators } = token.parse()?;
    let connection = Dialer::new(Identity::ephemeral(&credential)?).dial(&locators, None).await?;
    measure(&Registrar::new(connection)).await?;
    server.wait()?;
    Ok(())
}

/// Prints a token for a new grid, and serves its lookup until standard input closes.
async fn serve() -> Outcome {
    let credential = Authority::generate()?.issue("bench", Role::Member)?;
    let (identity, listener) = (Identity::ephemeral(&credential)?, Listener::loopback()?);
    println!("{}", Token { credential, locators: listener.locator()() }.reveal());
    tokio::spawn(Server::new(&identity).with(LookupService::start().into_server()).serve(listener));
    tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??;
    Ok(())
}

async fn measure(registrar: &Registrar) -> Outcome {
    let began = Instant::now();
    let leases = try_join_all((0..IN_FLIGHT).map(|_| register_in_turn(registrar))).await?.concat();
    report("grant_put", ITEMS as f64 / began.elapsed().as_secs_f64(), "1/s");

    let began = Instant::now();
    renew_one_by_one(registrar, &leases).await?;
    report("keep_alive", RENEWALS as f64 / began.elapsed().as_secs_f64(), "1/s");

    let all = Query { template: Template::of_type("Bench"), ..Query::default() };
    latency("prefix_read_10000", 100, async || {
        assert_eq!(registrar.query(&all).await?.items.len(), ITEMS);
        Ok(())
    })
    .await?;

    let mut watched = item();
    let template = Template { id: Some(watched.id), ..Template::default() };
    let mut watch = registrar.watch(&template).await?;
    watch.next().await?;
    latency("put_to_watch", 1000, async || {
        watched.stamp.revision += 1;
        tokio::try_join!(registrar.register(watched.clone(), LEASE), watch.next())?;
        Ok(())
    })
    .await?;

    let one = Query { template, ..Query::default() };
    latency("single_read", 1000, async || Ok(registrar.query(&one).await.map(drop)?)).await
}

fn item() -> Item {
    let mut item = Item::new(ServiceId::random(), vec!["Bench".into()]);
    item.attributes.insert("value".into(), "x".repeat(256).into());
    item
}

async fn register_in_turn(registrar: &Registrar) -> Outcome<Vec<LeaseId>> {
    let mut leases = Vec::new();
    for _ in 0..ITEMS / IN_FLIGHT {
        leases.push(registrar.register(item(), LEASE).await?.id);
    }
    Ok(leases)
}

/// One lease a message, on one stream. Batches would be faster, and no fair comparison.
async fn renew_one_by_one(registrar: &Registrar, leases: &[LeaseId]) -> Outcome {
    let millis = LEASE.as_millis() as u64;
    let request = move |lease: LeaseId| v1::RenewRequest { leases: vec![lease.to_wire()], millis };
    let requests = Vec::from(leases).into_iter().cycle().take(RENEWALS).map(request);
    let mut client = LookupClient::new(registrar.connection().clone());
    let mut answers = client.renew(stream::iter(requests)).await?.into_inner();
    for _ in 0..RENEWALS {
        let answer = answers.message().await?.ok_or("the stream ended")?;
        assert!(answer.outcomes().eq([v1::LeaseOutcome::Done]));
    }
    Ok(())
}

async fn latency(case: &str, count: usize, mut action: impl AsyncFnMut() -> Outcome) -> Outcome {
    const WARM_UP: usize = 3;
    let mut millis = Vec::new();
    for _ in 0..WARM_UP + count {
        let began = Instant::now();
        action().await?;
        millis.push(began.elapsed().as_secs_f64() * 1e3);
    }
    let millis = &mut millis[WARM_UP..];
    millis.sort_by(f64::total_cmp);
    for rank in [50, 99] {
        report(&format!("{case}_p{rank}"), millis[(count * rank).div_ceil(100) - 1], "ms");
    }
    Ok(())
}

fn report(case: &str, value: f64, unit: &str) {
    println!(r#"{{"peer":"jinni","case":"{case}","value":{value:.4},"unit":"{unit}"}}"#);
}

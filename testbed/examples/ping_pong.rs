//! Times a round trip between two members of a group, and between the same two processes over a
//! bare tonic stream under mutual TLS. It needs a grid of two hosts.

use std::time::{Duration, Instant};

use anyhow::Context;
use jinni::{group::Member, prelude::*};
use jinni_net::{Authority, Dialer, Identity, Interfaces, Listener, Outbox, Role, Server, Token};
use jinni_proto::v1::{
    HoldReply, HoldRequest,
    holds_client::HoldsClient,
    holds_server::{Holds, HoldsServer},
};
use serde::{Deserialize, Serialize};
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

/// The two kinds take turns, so that a busy moment slows both.
const ROUNDS: usize = 10;
const TRIPS: usize = 1000;

/// Any service with a stream each way would do.
struct Echo;

#[tonic::async_trait]
impl Holds for Echo {
    type HoldStream = BoxStream<HoldReply>;

    async fn hold(
        &self,
        request: Request<Streaming<HoldRequest>>,
    ) -> Result<Response<Self::HoldStream>, Status> {
        Ok(Response::new(request.into_inner().map_ok(|_| HoldReply { state: 1 }).boxed()))
    }
}

/// Runs tonic as it is fastest: on one thread, with nothing else to do.
fn alone<T>(work: impl Future<Output = TaskResult<T>>) -> TaskResult<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn identity(token: &str) -> TaskResult<Identity> {
    Ok(Identity::ephemeral(&token.parse::<Token>()?.credential)?)
}

async fn time(mut trip: impl AsyncFnMut() -> TaskResult<()>) -> TaskResult<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..TRIPS {
        let start = Instant::now();
        trip().await?;
        times.push(start.elapsed());
    }
    Ok(times)
}

async fn time_tonic(token: &str, addresses: &[String]) -> TaskResult<Vec<Duration>> {
    let connection = Dialer::new(identity(token)?).dial(addresses, None).await?;
    let (mut pings, outgoing) = Outbox::new();
    let mut pongs = HoldsClient::new(connection).hold(outgoing).await?.into_inner();
    time(async || {
        pings.send(HoldRequest { keep: true });
        pongs.message().await?.map(drop).context("the stream ended")
    })
    .await
}

async fn ping(group: Member, token: String) -> TaskResult<[Vec<Duration>; 2]> {
    let addresses: Vec<String> = group.recv_from(1, "addresses").await?;
    let (mut ours, mut tonics) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let trip = async || {
            group.send(1, "ping", &1_u64).await?;
            Ok(group.recv_from::<u64>(1, "pong").await.map(drop)?)
        };
        ours.extend(time(trip).await?);
        let bare = || alone(time_tonic(&token, &addresses));
        tonics.extend(std::thread::scope(|it| it.spawn(bare).join().expect("it does not panic"))?);
    }
    Ok([ours, tonics])
}

async fn pong(group: Member, token: String) -> TaskResult<()> {
    let (member, (_stop, stopped)) = (group.clone(), tokio::sync::oneshot::channel::<()>());
    std::thread::spawn(move || {
        alone(async {
            let listener = Listener::bind(0, &Interfaces::default())?;
            member.send(0, "addresses", &listener.locator()()).await?;
            let server = Server::new(&identity(&token)?).with(HoldsServer::new(Echo));
            tokio::spawn(server.serve(listener));
            Ok(stopped.await)
        })
    });
    for _ in 0..ROUNDS * TRIPS {
        group.send(0, "pong", &group.recv_from::<u64>(0, "ping").await?).await?;
    }
    Ok(group.barrier().await?)
}

#[derive(Serialize, Deserialize)]
struct Play(String);

#[jinni::task]
impl Task for Play {
    type Output = [Vec<Duration>; 2];

    async fn execute(self, cx: TaskContext) -> TaskResult<Self::Output> {
        let group = cx.group()?;
        if group.rank() == 1 {
            return pong(group, self.0).await.map(|()| Default::default());
        }
        let times = ping(group.clone(), self.0).await?;
        group.barrier().await?;
        Ok(times)
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let credential = Authority::generate()?.issue("echo", Role::Member)?;
    let token = Token { credential, locators: Vec::new() }.reveal();
    let group = Grid::connect().await?.allocate(2).await?;
    let times = group.start(|_| Play(token.clone()))?.results().await?.swap_remove(0);
    let [ours, tonics] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e6
    });
    println!("group {ours:.1} µs, tonic {tonics:.1} µs, ratio {:.2}", ours / tonics);
    Ok(())
}

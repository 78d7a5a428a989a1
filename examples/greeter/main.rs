//! An ordinary gRPC service, with leases and failover. Serve it on several machines of a grid,
//! start a caller, and kill a server.
//!
//! ```text
//! cargo run --example greeter -- serve NAME [PORT]
//! cargo run --example greeter -- call [FILTER]
//! ```

use std::time::Duration;

use jinni::{
    Lookup,
    services::{Offer, Template},
};
use tonic::{Request, Response, Status};

use self::generated::{
    Greeting, Visitor,
    greeter_client::GreeterClient,
    greeter_server::{Greeter, GreeterServer, SERVICE_NAME},
};

mod generated {
    tonic::include_proto!("example");
}

struct Doorman(String);

#[tonic::async_trait]
impl Greeter for Doorman {
    async fn greet(&self, visitor: Request<Visitor>) -> Result<Response<Greeting>, Status> {
        let text = format!("Hello, {}, from {}", visitor.get_ref().name, self.0);
        Ok(Response::new(Greeting { text }))
    }
}

async fn serve(name: &str, port: u16) -> anyhow::Result<()> {
    let offer = Offer::grpc(GreeterServer::new(Doorman(name.into())));
    let _publication =
        Lookup::connect().await?.publish(offer.attribute("name", name).port(port)).await?;
    eprintln!("serving until interrupted");
    Ok(tokio::signal::ctrl_c().await?)
}

async fn call(filter: &str) -> anyhow::Result<()> {
    let greeters = Template::of_type(SERVICE_NAME).filter(filter);
    let mut client = GreeterClient::new(Lookup::connect().await?.channel(greeters)?.idempotent());
    for number in 1_u64.. {
        let greeting = client.greet(Visitor { name: format!("visitor {number}") }).await?;
        println!("{}", greeting.get_ref().text);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", name] => serve(name, 0).await,
        ["serve", name, port] => serve(name, port.parse()?).await,
        ["call"] => call("").await,
        ["call", filter] => call(filter).await,
        _ => anyhow::bail!("usage: greeter serve NAME [PORT] | greeter call [FILTER]"),
    }
}

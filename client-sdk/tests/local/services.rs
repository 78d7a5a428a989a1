//! Publishing, finding and calling services.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{executor::block_on, future::BoxFuture};
use jinni::{
    Error, Lookup,
    prelude::*,
    services::{Channel, Offer, Publication, ServiceEvent, Template},
};
use tokio::sync::Notify;
use tonic::{Code, Request, Response, Status, body::Body, server::NamedService};
use tonic_prost::ProstCodec;
use tower::discover::Change;

use crate::grid;

const NAMER: &str = "test.Namer";

/// Replies with its name, unless it is stuck. Then it says that it has been called, and no more.
#[derive(Clone)]
struct Namer {
    name: &'static str,
    stuck: Option<Arc<Notify>>,
}

impl NamedService for Namer {
    const NAME: &str = NAMER;
}

impl tower::Service<http::Request<Body>> for Namer {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let name = self.name;
        if let Some(called) = &self.stuck {
            called.notify_one();
            return Box::pin(std::future::pending());
        }
        let reply = tower::service_fn(move |request: Request<String>| {
            std::future::ready(Ok(Response::new(format!("{}{name}", request.get_ref()))))
        });
        let mut server = tonic::server::Grpc::new(ProstCodec::default());
        Box::pin(async move { Ok(server.unary(reply, request).await) })
    }
}

fn namer(name: &'static str) -> Offer {
    Offer::grpc(Namer { name, stuck: None }).attribute("name", name)
}

async fn ask(channel: Channel) -> Result<String, Status> {
    let mut client = tonic::client::Grpc::new(channel);
    let (request, path) = (Request::new("I am ".to_owned()), "/test.Namer/Ask".parse().unwrap());
    Ok(client.unary(request, path, ProstCodec::default()).await?.into_inner())
}

fn patient_channel(lookup: &Lookup) -> Channel {
    lookup.channel(NAMER).unwrap().patience(Duration::from_secs(60))
}

fn printer(dpi: i32) -> Offer {
    Offer::at("printer", ["printer.example:631"]).attribute("dpi", dpi)
}

#[test]
fn services_are_found_by_type_attribute_and_filter() {
    let lookup = grid().lookup();
    let offers = [printer(300), printer(1200), namer("a")];
    let [draft, fine, other] = offers.map(|offer| lookup.publish_blocking(offer).unwrap());
    let assert_finds = |template: Template, expected: &[&Publication]| {
        let found = lookup.services_blocking(template).unwrap();
        let found: BTreeSet<_> = found.iter().map(|it| it.id()).collect();
        assert_eq!(found, expected.iter().map(|it| it.id()).collect());
    };
    assert_finds("printer".into(), &[&draft, &fine]);
    assert_finds(Template::default().attribute("dpi", 300), &[&draft]);
    assert_finds(Template::default().filter("dpi > 600").filter("dpi > 0"), &[&fine]);
    assert_finds(NAMER.into(), &[&other]);
    assert_finds(Template::of_type(NAMER).and_type("printer"), &[]);
}

#[tokio::test]
async fn a_watcher_hears_of_publication_changes_and_withdrawal() {
    let lookup = grid().lookup();
    let mut events = lookup.watch(Template::of_type("printer").filter("dpi >= 600")).unwrap();
    let mut next = async || match events.next().await.unwrap() {
        ServiceEvent::Added(it) => {
            format!("added {} {}", it.addresses()[0], it.attributes()["dpi"])
        }
        ServiceEvent::Changed(it) => format!("changed {}", it.attributes()["dpi"]),
        ServiceEvent::Removed(_) => "removed".into(),
    };
    let publication = lookup.publish(printer(600)).await.unwrap();
    assert_eq!(next().await, "added printer.example:631 600");
    for (dpi, event) in
        [(900, "changed 900"), (1, "removed"), (700, "added printer.example:631 700")]
    {
        publication.set("dpi", dpi).unwrap();
        assert_eq!(next().await, event);
    }
    drop(publication);
    assert_eq!(next().await, "removed");
}

#[test]
fn unsound_offers_changes_and_templates_are_refused() {
    let lookup = grid().lookup();
    let second = || Namer { name: "b", stuck: None };
    for (offer, phrase) in [
        (Offer::at("printer", ["nowhere"]), "is not an address"),
        (Offer::at("two words", ["a:1"]), "cannot be a service type"),
        (Offer::at("jinni.v1.Compute", ["a:1"]), "Jinni's own"),
        (printer(1).attribute("jinni_node", "me"), "Jinni's own"),
        (printer(1).and_grpc(second()), "listens by itself"),
        (namer("a").and_grpc(second()), "offered twice"),
    ] {
        let error = lookup.publish_blocking(offer).unwrap_err().to_string();
        assert!(error.contains(phrase), "{error}");
    }
    let publication = lookup.publish_blocking(namer("a")).unwrap();
    let before = publication.info();
    assert!(publication.set("speed", f64::NAN).is_err());
    assert!(publication.set("jinni_node", "me").is_err());
    assert_eq!(publication.info(), before);
    assert!(matches!(lookup.channel(Template::default().filter("a ==")), Err(Error::Filter(_))));
    assert!(matches!(lookup.channel("two words"), Err(Error::Service(_))));
}

#[test]
fn calls_reach_every_server_and_then_only_those_that_remain() {
    let lookup = grid().lookup();
    let channel = patient_channel(&lookup);
    let [a, b] = ["a", "b"].map(|name| lookup.publish_blocking(namer(name)).unwrap());
    let mut heard = BTreeSet::new();
    crate::wait_until(|| {
        heard.insert(block_on(ask(channel.clone())).unwrap());
        heard.len() == 2
    });
    b.update(|attributes| attributes.clear()).unwrap();
    block_on(a.withdraw());
    let channel = channel.idempotent();
    (0..50).for_each(|_| assert_eq!(block_on(ask(channel.clone())).unwrap(), "I am b"));
}

/// Makes a call that its server dies under, while another server is there.
async fn call_through_a_death(prepare: fn(Channel) -> Channel) -> Result<String, Status> {
    let (lookup, called) = (grid().lookup(), Arc::new(Notify::new()));
    let call = tokio::spawn(ask(prepare(patient_channel(&lookup))));
    let doomed = Namer { name: "doomed", stuck: Some(called.clone()) };
    let doomed = lookup.publish(Offer::grpc(doomed)).await.unwrap();
    called.notified().await;
    let _heir = lookup.publish(namer("heir")).await.unwrap();
    drop(doomed);
    call.await.unwrap()
}

#[tokio::test]
async fn a_call_whose_server_is_lost_is_repeated_only_if_it_is_idempotent() {
    assert_eq!(call_through_a_death(Channel::idempotent).await.unwrap(), "I am heir");
    let status = call_through_a_death(|channel| channel).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable, "{status}");
}

#[test]
fn with_no_server_a_call_fails_and_names_the_service() {
    let channel = grid().lookup().channel(NAMER).unwrap().patience(Duration::from_millis(50));
    let status = block_on(ask(channel)).unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert!(status.message().contains("no matching test.Namer"), "{status}");
}

#[tokio::test]
async fn tower_hears_of_services_coming_and_going_but_not_of_their_attributes() {
    let lookup = grid().lookup();
    let address = |service: &jinni::services::ServiceInfo| service.addresses().first().cloned();
    let mut changes = lookup.discover_with("printer", address).unwrap();
    let publication = lookup.publish(printer(1)).await.unwrap();
    let Some(Ok(Change::Insert(id, address))) = changes.next().await else { panic!("no insert") };
    assert_eq!((id, address.as_str()), (publication.id(), "printer.example:631"));

    let mut changed = lookup.watch(Template::default().attribute("dpi", 2)).unwrap();
    publication.set("dpi", 2).unwrap();
    let withdraw = async {
        changed.next().await;
        publication.withdraw().await;
    };
    let (change, ()) = tokio::join!(changes.next(), withdraw);
    assert!(matches!(change, Some(Ok(Change::Remove(gone))) if gone == id), "{change:?}");
}

#[jinni::task]
async fn use_services(cx: TaskContext) -> TaskResult<(String, String)> {
    let lookup = cx.grid().lookup();
    let refusal = lookup.publish(namer("task")).await.unwrap_err();
    Ok((ask(patient_channel(&lookup)).await?, refusal.to_string()))
}

#[test]
fn a_task_may_call_a_service_but_not_serve_one() {
    let grid = grid();
    let _publication = grid.lookup().publish_blocking(namer("a")).unwrap();
    let (answer, refusal) = grid.submit(use_services()).wait().unwrap();
    assert_eq!(answer, "I am a");
    assert!(refusal.contains("a task cannot serve"), "{refusal}");
}

//! A serving node's options for monitoring systems: Prometheus metrics and JSON logs.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::Context;
use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use jinni_node::Vitals;
use jinni_proto::{
    UserId, VERSION, Value, names,
    v1::{HostReport, HostState, Usage},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        info::Info,
    },
    registry::Registry,
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::web;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const GIB: f64 = (1 << 30) as f64;

type ByUser<M> = Family<[(&'static str, String); 1], M>;

#[derive(Debug, clap::Args)]
pub struct MonitoringArgs {
    /// Serve Prometheus metrics at /metrics, on loopback unless an address is given
    #[arg(long, value_name = "[IP:]PORT", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    /// How to write the log on stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or(text.parse()).map_err(|_| "expected a port, or IP:PORT such as 0.0.0.0:9464")
}

impl MonitoringArgs {
    /// Takes the port for metrics, if they are wanted.
    pub async fn bind(&self) -> anyhow::Result<Option<TcpListener>> {
        let Some(address) = self.metrics else { return Ok(None) };
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot offer metrics on {address}"))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        Ok(Some(listener))
    }
}

pub fn serve(listener: TcpListener, vitals: Vitals) -> AbortOnDropHandle<Infallible> {
    let is_private = listener.local_addr().is_ok_and(|address| address.ip().is_loopback());
    let scrape = move |headers: HeaderMap| async move {
        if is_private && !web::names_loopback(&headers) {
            return (StatusCode::FORBIDDEN, "Ask for 127.0.0.1 or localhost.\n").into_response();
        }
        ([(header::CONTENT_TYPE, OPEN_METRICS)], measure(&vitals).await).into_response()
    };
    let router = Router::new().route("/metrics", get(scrape));
    AbortOnDropHandle::new(tokio::spawn(web::serve(listener, router)))
}

async fn measure(vitals: &Vitals) -> String {
    let mut registry = Registry::with_prefix("jinni");
    registry.register("build", "The release of Jinni", Info::new([("version", VERSION)]));
    let lookups = ConstGauge::new(vitals.lookups() as i64);
    registry.register("lookups", "Lookups that this node is connected to", lookups);
    if let Some(report) = vitals.host().await {
        measure_host(registry.sub_registry_with_prefix("host"), &report);
    }
    if let Some((hosts, usage)) = vitals.broker().await {
        measure_broker(registry.sub_registry_with_prefix("broker"), hosts, &usage);
    }
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = encode(&mut text, &registry);
    text
}

fn measure_host(registry: &mut Registry, report: &HostReport) {
    let scaled = |name, factor: f64| {
        Some(Value::from_wire(report.attributes.get(name)?.clone())?.as_number()? * factor)
    };
    let is_active = report.state() == HostState::Active;
    let gauges = [
        ("active", "1 if it takes work, 0 if paused or drained", Some(u8::from(is_active).into())),
        ("slots", "Tasks that it runs at once", Some(report.slots.into())),
        ("busy_slots", "Slots that tasks are using", Some(report.busy_slots.into())),
        ("tasks", "Tasks that have started and not ended", Some(report.tasks.into())),
        ("cores", "Logical CPUs", scaled(names::CORES, 1.0)),
        ("load", "Busy cores, whatever keeps them busy", scaled(names::LOAD, 1.0)),
        ("memory_bytes", "Memory", scaled(names::MEMORY, GIB)),
        ("free_memory_bytes", "Available memory", scaled(names::FREE_MEMORY, GIB)),
        ("link_bytes_per_second", "The rate of its link", scaled(names::BANDWIDTH, 1e6 / 8.0)),
        ("cache_bytes", "Cached programs and data", Some(report.cache_bytes as f64)),
        ("cache_quota_bytes", "The most that it caches", Some(report.cache_quota as f64)),
    ];
    for (name, help, value) in gauges {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
    let traffic = report.traffic.clone().unwrap_or_default();
    let [received, sent] = [traffic.received_bytes, traffic.sent_bytes].map(ConstCounter::new);
    registry.register("received_bytes", "Programs and data received", received);
    registry.register("sent_bytes", "Programs and data sent", sent);
}

fn measure_broker(registry: &mut Registry, hosts: usize, users: &[Usage]) {
    let [jobs, running, queued] = [(); 3].map(|()| ByUser::<Gauge>::default());
    let answered = ByUser::<Counter>::default();
    let busy = ByUser::<Counter<f64>>::default();
    for usage in users {
        let user =
            [("user", UserId::from_wire(&usage.user).map(UserId::short).unwrap_or_default())];
        for (gauge, value) in
            [(&jobs, usage.jobs), (&running, usage.running), (&queued, usage.queued)]
        {
            gauge.get_or_create(&user).set(value as i64);
        }
        answered.get_or_create(&user).inc_by(usage.answered);
        busy.get_or_create(&user).inc_by(usage.busy_nanos as f64 / 1e9);
    }
    registry.register("hosts", "Hosts that it reaches", ConstGauge::new(hosts as i64));
    registry.register("jobs", "Jobs that are running", jobs);
    registry.register("running_tasks", "Tasks that are on hosts", running);
    registry.register("queued_tasks", "Tasks that wait at the broker", queued);
    registry.register("answered_tasks", "Tasks that have succeeded or failed", answered);
    registry.register("busy_seconds", "Slots times the time that tasks have run", busy);
}

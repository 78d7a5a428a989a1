//! What the page asks for. Each answer is JSON, or lines of it, and each error is plain text.

use std::{convert::Infallible, future::ready, sync::Arc};

use anyhow::{Context, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures::{Stream, StreamExt, stream};
use jinni_lookup::Item;
use jinni_proto::v1::{ChangeRequest, HostState};
use serde_json::Value;

use super::{Console, feed};
use crate::host::{remote::parse_edit, view::HostView};

const REQUEST_BYTES: usize = 256 << 10;
/// A page asks only about the hosts that it shows.
const HOSTS_AT_ONCE: usize = 128;

type Shared = State<Arc<Console>>;
type Answer = Result<Response, Failure>;

struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self(cause.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::UNPROCESSABLE_ENTITY, format!("{:#}", self.0)).into_response()
    }
}

/// The actions of `jinni host`.
#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Set(String),
    Unset(String),
    Pause,
    Drain,
    Resume,
}

pub fn routes(console: Arc<Console>) -> Router {
    Router::new()
        .route("/api/feed", get(async |State(console): Shared| lines(feed::of(console))))
        .route("/api/glance", post(glance))
        .route("/api/hosts/{id}", get(inspect).post(change))
        .route("/api/jobs/{key}", get(show_job))
        .route("/api/jobs/{key}/cancel", post(cancel_job))
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .with_state(console)
}

fn document(value: impl serde::Serialize) -> Answer {
    Ok(([(CONTENT_TYPE, "application/json")], serde_json::to_vec(&value)?).into_response())
}

fn lines(values: impl Stream<Item = Value> + Send + 'static) -> Response {
    let body = Body::from_stream(values.map(|value| Ok::<_, Infallible>(format!("{value}\n"))));
    ([(CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}

fn host(console: &Console, id: &str) -> anyhow::Result<Arc<Item>> {
    console.roll.item(id.parse()?).context("the grid no longer lists this host")
}

/// Each host's brief report as it comes, so that a silent one delays no other.
async fn glance(State(console): Shared, body: Bytes) -> Answer {
    let ids = distinct_hosts(&body)?;
    console.glances.tidy();
    let ask = move |id: String| {
        let (console, caller, wanted) = (console.clone(), console.clone(), id.clone());
        let report = async move {
            let report = caller.remote.inspect(&*host(&caller, &wanted)?, false).await?;
            anyhow::Ok(serde_json::to_value(HostView::from(report))?)
        };
        async move { console.glances.at(id, report).await }
    };
    Ok(lines(stream::iter(ids).map(ask).buffer_unordered(HOSTS_AT_ONCE).filter_map(ready)))
}

fn distinct_hosts(body: &[u8]) -> anyhow::Result<std::collections::BTreeSet<String>> {
    let ids: std::collections::BTreeSet<_> = serde_json::from_slice(body)?;
    ensure!(ids.len() <= HOSTS_AT_ONCE, "ask about at most {HOSTS_AT_ONCE} hosts at once");
    Ok(ids)
}

async fn inspect(State(console): Shared, Path(id): Path<String>) -> Answer {
    document(HostView::from(console.remote.inspect(&*host(&console, &id)?, true).await?))
}

async fn change(State(console): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let mut change = ChangeRequest::default();
    match serde_json::from_slice(&body)? {
        Action::Set(edit) => change.set.extend([parse_edit(&edit)?]),
        Action::Unset(name) => change.unset.push(name),
        Action::Pause => change.set_state(HostState::Paused),
        Action::Drain => change.set_state(HostState::Draining),
        Action::Resume => change.set_state(HostState::Active),
    }
    document(console.remote.change(&*host(&console, &id)?, change).await?)
}

async fn show_job(State(console): Shared, Path(key): Path<String>) -> Answer {
    document(console.jobs.detail(&key).await?)
}

async fn cancel_job(State(console): Shared, Path(key): Path<String>) -> Answer {
    document(console.jobs.cancel(&key).await?)
}

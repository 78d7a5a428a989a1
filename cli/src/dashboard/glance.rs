//! Hosts' brief reports. A call outlasts the request that began it, since the way to a host may be
//! through its second broker, and a request waits only briefly, so that it holds up no other row.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

const WAIT: Duration = Duration::from_millis(250);
/// How long a host may take before it is called silent, and how long its answer is news.
const PATIENCE: Duration = Duration::from_secs(3);

/// At most one call for each host, by id.
#[derive(Default)]
pub struct Glances(Mutex<HashMap<String, Call>>);

#[derive(Clone)]
struct Call {
    began: Instant,
    answer: Shared<BoxFuture<'static, (Value, Instant)>>,
}

impl Glances {
    /// Forgets the answers that no page came back for.
    pub fn tidy(&self) {
        self.0
            .lock()
            .retain(|_, it| it.answer.peek().is_none_or(|(_, at)| at.elapsed() < PATIENCE));
    }

    /// The page's line about a host, unless it is too early to say. `report` is run only if no
    /// call is under way.
    pub async fn at(
        &self,
        id: String,
        report: impl Future<Output = anyhow::Result<Value>> + Send + 'static,
    ) -> Option<Value> {
        let begin = || {
            let id = id.clone();
            let line = report.map(move |report| match report {
                Ok(report) => json!({ "id": id, "report": report }),
                Err(cause) => json!({ "id": id, "error": format!("{cause:#}") }),
            });
            let answer = line.map(|line| (line, Instant::now())).boxed().shared();
            tokio::spawn(answer.clone());
            Call { began: Instant::now(), answer }
        };
        let Call { began, answer } = self.0.lock().entry(id.clone()).or_insert_with(begin).clone();
        let Ok((line, _)) = timeout(WAIT, answer).await else {
            let silence = json!({ "id": id, "error": format!("no answer in {PATIENCE:?}") });
            return (began.elapsed() > PATIENCE).then_some(silence);
        };
        let mut calls = self.0.lock();
        if calls.get(&id).is_some_and(|call| call.began == began) {
            calls.remove(&id);
        }
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_slow_host_holds_up_no_request_and_its_one_call_runs_on() {
        let glances = Glances::default();
        let (answer, answered) = tokio::sync::oneshot::channel();
        let first = glances.at("b".into(), async { Ok(answered.await?) }).await;
        assert!(first.is_none_or(|line| line["report"].is_null()));
        answer.send(json!("slow")).unwrap();
        for expected in ["slow", "quick"] {
            let line = glances.at("b".into(), async { Ok(json!("quick")) }).await;
            assert_eq!(line.unwrap()["report"], expected);
        }
    }
}

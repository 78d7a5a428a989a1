//! The Doctor service: a node's side of `jinni doctor`.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use jinni_broker::Broker;
use jinni_lookup::{Discovery, Query, Template};
use jinni_net::{Origin, Peer};
use jinni_proto::{
    NodeId, VERSION, service,
    v1::{
        DialBackReply, DialBackRequest, Examination, ExamineRequest, dial_back_request::Target,
        doctor_server,
    },
};
use jinni_store::Store;
use tokio::{task::spawn_blocking, time::timeout};
use tonic::{Request, Response, Status};

const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Doctor {
    pub discovery: Discovery,
    pub broker: Option<Broker>,
    pub store: Option<Store>,
}

impl Doctor {
    async fn listed_addresses(&self, node: NodeId) -> Result<Vec<String>, Status> {
        let template = Template { id: Some(node.into()), ..Template::default() };
        let query = Query { template, ..Query::default() };
        for lookup in self.discovery.lookups().into_values() {
            if let Ok(Ok(mut found)) = timeout(LOOKUP_PATIENCE, lookup.query(&query)).await
                && let Some(item) = found.items.pop()
                && service::ALL.iter().any(|role| item.offers(role))
            {
                // Another machine's loopback address would lead to this one.
                let is_loopback =
                    |it: &String| it.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
                return Ok(item.addresses.into_iter().filter(|it| !is_loopback(it)).collect());
            }
        }
        Err(Status::not_found("no lookup that it reaches lists that node"))
    }
}

#[tonic::async_trait]
impl doctor_server::Doctor for Doctor {
    async fn examine(&self, _: Request<ExamineRequest>) -> Result<Response<Examination>, Status> {
        let store = self.store.clone();
        let disk = spawn_blocking(|| store.map(|store| store.examine())).await.unwrap_or_default();
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Response::new(Examination {
            version: VERSION.into(),
            unix_millis: since_1970.as_millis() as i64,
            disk,
            contacts: self.broker.iter().flat_map(Broker::contacts).collect(),
        }))
    }

    async fn dial_back(
        &self,
        request: Request<DialBackRequest>,
    ) -> Result<Response<DialBackReply>, Status> {
        let (node, addresses) = match &request.get_ref().target {
            Some(Target::Node(node)) => {
                let node = NodeId::from_wire(node)?;
                (node, self.listed_addresses(node).await?)
            }
            Some(Target::Port(port)) => {
                let port =
                    u16::try_from(*port).map_err(|_| Status::invalid_argument("bad port"))?;
                let origin = Origin::of(&request).ok_or_else(|| {
                    Status::invalid_argument("a call that was passed on has no address of its own")
                })?;
                (Peer::of(&request)?.node, vec![origin.with_port(port)])
            }
            None => return Err(Status::invalid_argument("name a node or a port")),
        };
        let dialled = self.discovery.dialer().dial_exactly(&addresses, Some(node)).await;
        let fault = dialled.err().map(|cause| cause.to_string()).unwrap_or_default();
        Ok(Response::new(DialBackReply { fault }))
    }
}

#[cfg(test)]
mod tests {
    use jinni_net::{Dialer, Identity, Listener};
    use jinni_proto::v1::doctor_client::DoctorClient;
    use tonic::Code;

    use super::*;
    use crate::{Node, NodeOptions};

    #[tokio::test]
    async fn a_node_dials_back_only_to_a_listed_node_or_to_the_caller_itself() {
        let (identity, listener) = (Identity::solitary().unwrap(), Listener::loopback().unwrap());
        let (addresses, port) = (listener.locator()(), u32::from(listener.port().unwrap()));
        let (dialer, own) = (Dialer::new(identity.clone()), identity.peer());
        let options = NodeOptions { lookup: true, ..NodeOptions::default() };
        let _node = Node::start(listener, dialer.clone(), options).unwrap();
        let direct = dialer.dial(&addresses, None).await.unwrap();
        let ask = async |connection: &jinni_net::Connection, target| {
            let request = DialBackRequest { target: Some(target) };
            let reply = DoctorClient::new(connection.clone()).dial_back(request).await;
            reply.map(|reply| reply.into_inner().fault).map_err(|status| status.code())
        };

        assert_eq!(ask(&direct, Target::Port(port)).await, Ok(String::new()));
        assert_eq!(ask(&direct, Target::Port(1 << 16)).await, Err(Code::InvalidArgument));
        assert_eq!(
            ask(&direct, Target::Node(NodeId::random().to_wire())).await,
            Err(Code::NotFound)
        );
        let passed_on = direct.acting_for(own.user, own.role);
        assert_eq!(ask(&passed_on, Target::Port(port)).await, Err(Code::InvalidArgument));
    }
}

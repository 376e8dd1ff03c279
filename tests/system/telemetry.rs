//! Traces over OTLP, and metrics.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::any_value::Value as Attribute,
    trace::v1::Span,
};
use prost::Message;
use reqwest::Method;
use serde_json::json;

use crate::harness::{Mock, Reply, Sandbox, Stack, eventually};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

/// Serves OTLP's gRPC service and its HTTP route, from the protocol's own definitions.
#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(ExportTraceServiceResponse::default().into())
    }
}

impl Receiver {
    fn routes(&self) -> Router {
        let receiver = self.clone();
        let over_http = async move |body: Bytes| {
            receiver.export(tonic::Request::new(ExportTraceServiceRequest::decode(body).unwrap())).await.unwrap();
        };
        tonic::service::Routes::new(TraceServiceServer::new(self.clone()))
            .into_axum_router()
            .route("/v1/traces", post(over_http))
    }

    /// The span of that name in the caller's trace, and then its ancestors up to the caller.
    async fn lineage(&self, name: &str) -> Vec<Span> {
        eventually(&format!("`{name}` has arrived with its ancestors"), async || {
            let spans = self.0.lock().unwrap();
            let mut line = vec![spans.iter().find(|span| span.name == name && hex::encode(&span.trace_id) == TRACE)?];
            while hex::encode(&line.last()?.parent_span_id) != CALLER {
                line.push(spans.iter().find(|span| span.span_id == line.last().unwrap().parent_span_id)?);
            }
            Some(line.into_iter().cloned().collect())
        })
        .await
    }
}

fn text<'a>(span: &'a Span, key: &str) -> Option<&'a str> {
    match span.attributes.iter().find(|attribute| attribute.key == key)?.value.as_ref()?.value.as_ref()? {
        Attribute::StringValue(text) => Some(text),
        _ => None,
    }
}

async fn a_trace_runs_from_the_caller_to_the_upstream(protocol: &str, pool_size: &str) -> (Stack, Sandbox) {
    let receiver = Receiver::default();
    let echo = async |headers: HeaderMap| headers["traceparent"].to_str().unwrap().to_owned();
    let mock = Mock::start(&["a.test"], receiver.routes().route("/echo", axum::routing::get(echo))).await;
    let stack = Stack::customised(|command| {
        command.args(mock.args()).args(["--pool-size", pool_size]).env("OTEL_BSP_SCHEDULE_DELAY", "100");
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", mock.http)).env("NO_PROXY", "127.0.0.1");
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
    })
    .await;
    stack.set_policy(json!({"rules": [{"effect": "allow", "host": "a.test"}]})).await;
    let create =
        stack.api.request(Method::POST, "/v1/sandboxes").header("traceparent", format!("00-{TRACE}-{CALLER}-01"));
    let sandbox = Sandbox::new(&stack.api, Reply::to(create).await.json(201));

    // No later call names the trace.
    let seen = sandbox.sh("echo $TRACEPARENT; curl -s https://a.test/echo").await;
    let snapshot = sandbox.relayed.post("/snapshots", json!({})).await.json(201);
    sandbox.relayed.delete("").await.bytes(204);

    let egress = receiver.lineage("egress a.test").await;
    let context = |span: &Span| format!("00-{TRACE}-{}-01", hex::encode(&span.span_id));
    assert_eq!(seen, format!("{}\n{}", context(&egress[1]), context(&egress[0])));
    for names in [
        &["egress a.test", "exec", "POST /v1/sandboxes"][..],
        &["worker bind", "POST /v1/sandboxes"],
        &["activity tear_down", "workflow sandbox", "POST /v1/sandboxes"],
    ] {
        let line = receiver.lineage(names[0]).await;
        assert_eq!(Vec::from_iter(line.iter().map(|span| &span.name)), names);
        assert!(line.iter().all(|span| text(span, "session.id") == Some(&sandbox.id)), "{line:?}");
    }
    let path = format!("/v1/snapshots/{}", snapshot["id"].as_str().unwrap());
    let links =
        async || receiver.0.lock().unwrap().iter().any(|span| text(span, "pinfold.snapshot.path") == Some(&path));
    crate::harness::until("a span leads to the snapshot", links).await;
    let events = stack.api.items(&format!("/v1/audit?sandbox_id={}", sandbox.id)).await;
    assert!(events.iter().all(|event| event["trace_id"] == TRACE), "{events:?}");
    if pool_size == "0" {
        // The workflow joins a launch that is slow.
        let launch = receiver.lineage("worker launch").await;
        assert!(["POST /v1/sandboxes", "activity launch"].contains(&launch[1].name.as_str()), "{launch:?}");
    }
    (stack, sandbox)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_warm_sandbox_joins_its_claimers_trace_over_grpc() {
    let (_stack, sandbox) = a_trace_runs_from_the_caller_to_the_upstream("grpc", "1").await;
    assert_eq!(sandbox.created["warm"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_start_is_traced_over_http_and_counted_on_the_operator_port() {
    let (stack, _) = a_trace_runs_from_the_caller_to_the_upstream("http/protobuf", "0").await;
    stack.operator.get("/metrics").await.problem(404, "not_found");
    let metrics = crate::harness::Api::new(stack.setting("metrics_url"), None).get("").await.bytes(200);
    let metrics = String::from_utf8_lossy(&metrics);
    for line in [
        r#"pinfold_http_requests_total{method="POST",route="/v1/sandboxes",status="201"} 1"#,
        r#"pinfold_egress_decisions_total{decision="allowed"} 1"#,
        r#"pinfold_sandboxes{state="running"} 0"#,
        "# TYPE pinfold_workers_connected gauge",
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
}

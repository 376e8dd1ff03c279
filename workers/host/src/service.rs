//! The `Worker` gRPC service: what a server asks of this worker.

use pinfold_contract::Chain;
use pinfold_domain::{BASE_TEMPLATE, Resources, SandboxId, StopReason};
use pinfold_protocol::{
    grpc::MAX_REQUEST_BYTES,
    guest::Empty,
    worker::{
        BindReply, BindRequest, DestroyRequest, LaunchRequest,
        worker_server::{Worker, WorkerServer},
    },
};
use pinfold_telemetry::Span;
use tonic::{Code, Request, Response, Status, service::Routes};

use crate::{
    egress::supply,
    files::FileResult,
    gpus::GpuError,
    manifests::AttachError,
    runtime::Feature,
    sandbox::{BindError, Departure, EVERY_EPOCH, Launch, LaunchError, Registry},
    snapshots,
};

struct Service {
    registry: Registry,
}

pub(crate) fn routes(registry: Registry) -> Routes {
    let worker = WorkerServer::new(Service { registry: registry.clone() });
    let routes = Routes::new(worker.max_decoding_message_size(MAX_REQUEST_BYTES));
    let routes = routes
        .add_service(snapshots::service::service(registry.clone()))
        .add_service(registry.manifests.service())
        .add_service(registry.manifests.files_service());
    crate::artifacts::add_service(routes.add_service(supply::service(registry.clone())), registry)
}

pub(crate) fn destroy(
    registry: &Registry,
    id: SandboxId,
    request: &DestroyRequest,
) -> impl Future<Output = FileResult> + use<> {
    // A reason that only a newer server knows still destroys the sandbox.
    let stopped = || Departure::Stopped(request.reason.parse().unwrap_or(StopReason::Released));
    let departure = if request.paused { Departure::Paused } else { stopped() };
    registry.destroy(id, request.epoch.unwrap_or(EVERY_EPOCH), departure)
}

fn span(name: &str, parent: Option<&str>, sandbox: &str) -> Span {
    parent.map(|parent| Span::serving(name, Some(parent))).unwrap_or_default().about(sandbox)
}

pub(crate) fn sandbox_id(text: &str) -> Result<SandboxId, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("bad sandbox id: {error}")))
}

impl Service {
    fn vet(&self, request: LaunchRequest) -> Result<Launch, Status> {
        let refuse = |message| Err(Status::failed_precondition(message));
        let Some(asked) = request.resources else { return Err(Status::invalid_argument("`resources` is missing")) };
        let Some(runtime) = self.registry.host.runtimes.names().find(|name| name.as_str() == request.runtime) else {
            return refuse(format!("this worker does not offer the runtime `{}`", request.runtime));
        };
        let wanted = [(Feature::Gpus, asked.gpus > 0), (Feature::MemorySnapshots, request.restore.is_some())];
        for (feature, _) in wanted.into_iter().filter(|(_, is_wanted)| *is_wanted) {
            feature.require(runtime, asked.gpus).map_err(|error| Status::failed_precondition(error.to_string()))?;
        }
        if asked.gpus > 0 && request.gpu_type.is_none() {
            return Err(Status::invalid_argument("`gpu_type` is missing"));
        }
        if request.image.is_none() && request.template != BASE_TEMPLATE {
            return refuse(format!("this worker does not have the template `{}`", request.template));
        }
        Ok(Launch {
            id: sandbox_id(&request.sandbox_id)?,
            epoch: request.epoch,
            runtime,
            gpu_type: request.gpu_type.filter(|_| asked.gpus > 0),
            resources: Resources {
                millicpus: asked.millicpus,
                memory_mib: asked.memory_mib,
                disk_mib: asked.disk_mib,
                gpus: asked.gpus,
            },
            max_processes: request.max_processes,
            refill: request.refill,
            image: request.image,
            restore: request.restore,
            attachments: request.attachments,
        })
    }
}

#[tonic::async_trait]
impl Worker for Service {
    async fn launch(&self, request: Request<LaunchRequest>) -> Result<Response<Empty>, Status> {
        let span = span("worker launch", request.get_ref().traceparent.as_deref(), &request.get_ref().sandbox_id);
        span.around(self.registry.launch(self.vet(request.into_inner())?)).await.map_err(|error| {
            let code = match &*error {
                // The sandbox that had them may still be being removed.
                LaunchError::Gpu(GpuError::Busy { .. }) => Code::Unavailable,
                LaunchError::Interrupted => Code::Unavailable,
                LaunchError::Image(error) if error.is_passing() => Code::Unavailable,
                LaunchError::Attach(AttachError::Storage(error)) if error.is_passing() => Code::Unavailable,
                LaunchError::Snapshot(error) => error.code(),
                _ => Code::FailedPrecondition,
            };
            Status::new(code, Chain(&*error).to_string())
        })?;
        Ok(Response::new(Empty {}))
    }

    async fn bind(&self, request: Request<BindRequest>) -> Result<Response<BindReply>, Status> {
        let mut request = request.into_inner();
        let (id, commands) = (sandbox_id(&request.sandbox_id)?, std::mem::take(&mut request.commands));
        let span = span("worker bind", request.traceparent.as_deref(), id.as_str());
        let client_key = request.client_public_key.clone();
        let bind = async {
            self.registry.bind(&id, request).await?;
            match client_key {
                Some(key) => self.registry.seal(&id, commands, key).await.map(Some),
                None => self.registry.prepare(&id, commands).await.map(|()| None),
            }
        };
        let guest_certificate = span.around(bind).await.map_err(|error| {
            let message = Chain(&error).to_string();
            match error {
                BindError::Gone => Status::not_found(message),
                BindError::Manifest(_) | BindError::Attach(AttachError::Refused(_)) => {
                    Status::invalid_argument(message)
                }
                BindError::LeaseLapsed | BindError::NoAgent | BindError::Agent(_) => Status::unavailable(message),
                BindError::File(_) | BindError::Attach(_) => Status::internal(message),
            }
        })?;
        Ok(Response::new(BindReply { guest_certificate }))
    }

    async fn destroy(&self, request: Request<DestroyRequest>) -> Result<Response<Empty>, Status> {
        let request = request.into_inner();
        let destroyed = destroy(&self.registry, sandbox_id(&request.sandbox_id)?, &request).await;
        destroyed.map(|()| Response::new(Empty {})).map_err(|error| Status::internal(Chain(&error).to_string()))
    }
}

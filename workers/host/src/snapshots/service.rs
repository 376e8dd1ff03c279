//! The `Snapshots` gRPC service.

use pinfold_contract::Chain;
use pinfold_protocol::{
    guest::Empty,
    worker::{
        CaptureKind, CaptureRequest, Captured, ProceedRequest,
        snapshots_server::{Snapshots, SnapshotsServer},
    },
};
use tonic::{Code, Request, Response, Status};

use super::SnapshotError;
use crate::{
    sandbox::{CaptureError, Registry},
    service::sandbox_id,
};

pub(crate) struct Service(Registry);

pub(crate) fn service(registry: Registry) -> SnapshotsServer<Service> {
    SnapshotsServer::new(Service(registry))
}

impl SnapshotError {
    pub(crate) fn code(&self) -> Code {
        match self {
            Self::Incompatible(_) => Code::OutOfRange,
            Self::Damaged(_) => Code::DataLoss,
            Self::Download(_) => Code::Unavailable,
            Self::Storage(error) if error.is_passing() => Code::Unavailable,
            Self::BadKey | Self::Seal(_) | Self::Storage(_) | Self::File(_) => Code::FailedPrecondition,
        }
    }
}

#[tonic::async_trait]
impl Snapshots for Service {
    async fn capture(&self, request: Request<CaptureRequest>) -> Result<Response<Captured>, Status> {
        let request = request.into_inner();
        if !matches!(CaptureKind::try_from(request.kind), Ok(CaptureKind::Memory | CaptureKind::Disk)) {
            return Err(Status::invalid_argument("this worker cannot take that kind of snapshot"));
        }
        let saved = self.0.capture(&sandbox_id(&request.sandbox_id)?, request).await.map_err(|error| {
            let code = match &*error {
                CaptureError::Gone => Code::NotFound,
                CaptureError::NotIdle | CaptureError::CalledOff => Code::Aborted,
                CaptureError::Interrupted | CaptureError::LeaseLapsed => Code::Unavailable,
                CaptureError::Image(error) if error.is_passing() => Code::Unavailable,
                CaptureError::Snapshot(error) => error.code(),
                _ => Code::FailedPrecondition,
            };
            Status::new(code, Chain(&*error).to_string())
        })?;
        Ok(Response::new(Captured {
            image_json: saved.image_json,
            size_bytes: saved.size_bytes,
            runtime_build: saved.runtime_build,
            description: saved.description,
        }))
    }

    async fn proceed(&self, request: Request<ProceedRequest>) -> Result<Response<Empty>, Status> {
        let request = request.into_inner();
        self.0.proceed(&sandbox_id(&request.sandbox_id)?, &request.snapshot_id);
        Ok(Response::new(Empty {}))
    }
}

//! Ceilings on what a team or tenant holds at one time.

use serde::{Deserialize, Serialize};

use crate::{Invalid, Resources, validate};

/// Ceilings on the sandboxes that are starting or running. A field that is null or left out sets none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub sandboxes: Option<u32>,
    pub cpus: Option<f64>,
    pub memory_mib: Option<u32>,
    pub disk_mib: Option<u32>,
    pub gpus: Option<u32>,
}

/// What the sandboxes that are starting or running hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct QuotaUse {
    pub sandboxes: u64,
    pub cpus: f64,
    pub memory_mib: u64,
    pub disk_mib: u64,
    pub gpus: u64,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("`{dimension}` is limited to {limit}, with {used} in use and {requested} more requested")]
pub struct QuotaExceeded {
    pub dimension: &'static str,
    pub limit: f64,
    pub used: f64,
    pub requested: f64,
}

impl Quota {
    pub fn validate(&self) -> Result<(), Invalid> {
        let counts = [
            ("sandboxes", self.sandboxes),
            ("memory_mib", self.memory_mib),
            ("disk_mib", self.disk_mib),
            ("gpus", self.gpus),
        ];
        // The spec says `int32`, and generated clients hold no more.
        for (field, count) in counts {
            validate::within(field, count.unwrap_or(0), 0..=i32::MAX.cast_unsigned())?;
        }
        self.cpus.map_or(Ok(()), |cpus| validate::within("cpus", cpus, 0.0..=1e9).map(drop))
    }

    /// Whether one more sandbox fits.
    pub fn admit(&self, used: &QuotaUse, request: &Resources) -> Result<(), QuotaExceeded> {
        let dimensions = [
            ("sandboxes", self.sandboxes.map(f64::from), used.sandboxes as f64, 1.0),
            ("cpus", self.cpus, used.cpus, request.cpus()),
            ("memory_mib", self.memory_mib.map(f64::from), used.memory_mib as f64, request.memory_mib.into()),
            ("disk_mib", self.disk_mib.map(f64::from), used.disk_mib as f64, request.disk_mib.into()),
            ("gpus", self.gpus.filter(|_| request.gpus > 0).map(f64::from), used.gpus as f64, request.gpus.into()),
        ];
        // Compared in thousandths, so that 0.1 + 0.2 CPUs fit a limit of 0.3.
        let thousandths = |value: f64| (value * 1000.0).round();
        for (dimension, limit, used, requested) in dimensions {
            if let Some(limit) = limit.filter(|limit| thousandths(used + requested) > thousandths(*limit)) {
                return Err(QuotaExceeded { dimension, limit, used, requested });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_may_fill_each_dimension_but_not_pass_it() {
        let used = QuotaUse { sandboxes: 1, cpus: 0.1, memory_mib: 100, disk_mib: 100, gpus: 1 };
        let request = Resources { millicpus: 200, memory_mib: 100, disk_mib: 100, gpus: 1 };
        let full =
            Quota { sandboxes: Some(2), cpus: Some(0.3), memory_mib: Some(200), disk_mib: Some(200), gpus: Some(2) };
        assert_eq!(full.admit(&used, &request), Ok(()));
        assert_eq!(Quota::default().admit(&used, &request), Ok(()));
        for (quota, dimension) in [
            (Quota { sandboxes: Some(1), ..full }, "sandboxes"),
            (Quota { cpus: Some(0.299), ..full }, "cpus"),
            (Quota { memory_mib: Some(199), ..full }, "memory_mib"),
            (Quota { disk_mib: Some(0), ..full }, "disk_mib"),
            (Quota { gpus: Some(1), ..full }, "gpus"),
        ] {
            assert_eq!(quota.admit(&used, &request).unwrap_err().dimension, dimension);
        }
    }
}

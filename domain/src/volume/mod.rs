//! Volumes, inputs and allowed programs: what a manifest attaches to a sandbox.

pub mod programs;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Invalid, VolumeId, text_enum, validate};

pub const VOLUMES_PER_TEAM: i64 = 10_000;
pub const QUOTA_MIB: RangeInclusive<u32> = 1..=64 << 20;
pub const DEFAULT_QUOTA_MIB: u32 = 10 << 10;
/// The least that a file, folder or link counts for, so that a quota also limits their number.
pub const ENTRY_BYTES: u64 = 4096;

pub const INPUTS_PER_TEAM: i64 = 100_000;
pub const INPUT_BYTES: u64 = 5 << 30;
/// An input's name, and a path in a volume.
pub const RELATIVE_PATH_BYTES: usize = 1024;
const FILE_NAME_BYTES: usize = 255;

/// A manifest's volumes, and likewise its inputs.
pub const MANIFEST_MOUNTS: usize = 16;
/// In all of a manifest's inputs together.
pub const MANIFEST_INPUT_FILES: usize = 1000;
pub const MANIFEST_INPUT_BYTES: u64 = 10 << 30;
pub const ALLOWED_PROGRAMS: usize = 256;

pub fn limits() -> Vec<(&'static str, f64)> {
    vec![
        ("volumes_per_team", VOLUMES_PER_TEAM as f64),
        ("volume_quota_mib", (*QUOTA_MIB.end()).into()),
        ("inputs_per_team", INPUTS_PER_TEAM as f64),
        ("input_bytes", INPUT_BYTES as f64),
        ("relative_path_bytes", RELATIVE_PATH_BYTES as f64),
        ("manifest_mounts", MANIFEST_MOUNTS as f64),
        ("manifest_input_files", MANIFEST_INPUT_FILES as f64),
        ("manifest_input_bytes", MANIFEST_INPUT_BYTES as f64),
        ("allowed_programs", ALLOWED_PROGRAMS as f64),
    ]
}

text_enum! {
    VolumeState {
        Ready = "ready",
        Deleting = "deleting",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct VolumeEvent {
    pub volume_id: VolumeId,
    pub name: String,
    pub quota_mib: u32,
    /// The file or folder that was removed through the API, if that is the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed_path: Option<String>,
    /// Likewise, the one that was written, made or changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_path: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct InputEvent {
    pub name: String,
    pub size: u64,
    pub sha256: String,
}

/// A volume is given by its name or its id, and on the command line before a colon.
pub fn volume_name(field: &str, name: &str) -> Result<(), Invalid> {
    validate::name(field, name)?;
    if name.parse::<VolumeId>().is_ok() {
        return Err(Invalid::new(field, "must not look like an id"));
    }
    if name.contains(['/', ':']) || matches!(name, "." | "..") {
        return Err(Invalid::new(field, "must not contain `/` or `:`, or be `.` or `..`"));
    }
    Ok(())
}

/// A path that stays below where it starts. Returns it without slashes at its ends.
pub fn relative_path<'a>(field: &str, path: &'a str) -> Result<&'a str, Invalid> {
    validate::text(field, path, RELATIVE_PATH_BYTES)?;
    let path = path.trim_matches('/');
    if path.split('/').any(|part| matches!(part, "" | "." | "..")) || path.contains(char::is_control) {
        return Err(Invalid::new(field, "must be a path such as `a/b`, without `.`, `..` or control characters"));
    }
    if path.split('/').any(|part| part.len() > FILE_NAME_BYTES) {
        return Err(Invalid::new(field, format!("has a part of more than {FILE_NAME_BYTES} bytes")));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_cannot_lead_out() {
        assert_eq!(relative_path("subpath", "/runs/42/"), Ok("runs/42"));
        for path in ["", "/", "..", "a/../b", "a//b", "./a", "a\nb", "a\0", &"x".repeat(256)] {
            assert!(relative_path("subpath", path).is_err(), "{path}");
        }
    }
}

//! Turns the guest's messages into public types, whatever they hold.

use chrono::{DateTime, Utc};
use pinfold_contract::{
    exec::{Exec, ExecStatus, GapEvent, OutputStream},
    files::{FileEntry, FileKind},
};
use pinfold_domain::StopReason;
use pinfold_protocol::guest as proto;

use super::{failure::Failure, text};

/// A file may carry any time at all, and RFC 3339 has only the years 0 to 9999.
pub(super) fn time(unix_us: i64) -> DateTime<Utc> {
    const YEAR_1: i64 = -62_135_596_800_000_000;
    const YEAR_10000: i64 = 253_402_300_800_000_000;
    DateTime::from_timestamp_micros(unix_us.clamp(YEAR_1, YEAR_10000 - 1)).unwrap_or_default()
}

pub(super) fn exec(exec: proto::Exec) -> Result<Exec, Failure> {
    let status = match proto::Status::try_from(exec.status).map_err(|_| Failure::Garbled("an unknown status"))? {
        proto::Status::Running => ExecStatus::Running,
        proto::Status::Exited => ExecStatus::Exited,
        proto::Status::TimedOut => ExecStatus::TimedOut,
        proto::Status::Cancelled => ExecStatus::Cancelled,
    };
    let proto::Description { command, argv, labels, task_group_id, .. } = exec.description.unwrap_or_default();
    let (stdout, stderr) = (exec.stdout.unwrap_or_default(), exec.stderr.unwrap_or_default());
    let ((stdout_text, stdout_cut), (stderr_text, stderr_cut)) = (text::excerpt(&stdout), text::excerpt(&stderr));
    Ok(Exec {
        id: exec.id.try_into().map_err(|_| Failure::Garbled("a malformed exec id"))?,
        status,
        exit_code: exec.exit_code,
        signal: exec.signal,
        reason: exec.out_of_memory.then_some(StopReason::OutOfMemory),
        argv: command.is_none().then_some(argv),
        command,
        labels,
        pty: exec.pty,
        task_group_id,
        env_captured: exec.env_captured,
        stdout: stdout_text,
        stderr: stderr_text,
        stdout_bytes: stdout.total_bytes,
        stderr_bytes: stderr.total_bytes,
        truncated: stdout_cut || stderr_cut,
        started_at: time(exec.started_at_unix_us),
        ended_at: exec.ended_at_unix_us.map(time),
        egress_denied: Vec::new(),
    })
}

/// What becomes of an exec whose sandbox stops. One that was seen to end keeps its result.
pub(super) fn lost(last_seen: Exec, reason: StopReason) -> Exec {
    if last_seen.status != ExecStatus::Running {
        return last_seen;
    }
    Exec { status: ExecStatus::Lost, reason: Some(reason), ended_at: Some(Utc::now()), ..last_seen }
}

pub(super) fn stream(stream: i32) -> Result<OutputStream, Failure> {
    match proto::Stream::try_from(stream).map_err(|_| Failure::Garbled("output of an unknown stream"))? {
        proto::Stream::Stdout => Ok(OutputStream::Stdout),
        proto::Stream::Stderr => Ok(OutputStream::Stderr),
    }
}

pub(super) fn gap(gap: proto::Gap) -> Result<GapEvent, Failure> {
    if gap.from >= gap.to {
        return Err(Failure::Garbled("an empty gap"));
    }
    Ok(GapEvent { stream: stream(gap.stream)?, from: gap.from, to: gap.to })
}

pub(super) fn kind(kind: proto::EntryKind) -> FileKind {
    match kind {
        proto::EntryKind::File => FileKind::File,
        proto::EntryKind::Directory => FileKind::Directory,
        proto::EntryKind::Symlink => FileKind::Symlink,
        proto::EntryKind::Other => FileKind::Other,
    }
}

pub(super) fn mode(mode: u32) -> String {
    format!("{:04o}", mode & 0o7777)
}

pub(super) fn entry(entry: proto::Entry) -> FileEntry {
    FileEntry {
        name: entry.path.rsplit('/').find(|part| !part.is_empty()).unwrap_or("/").to_owned(),
        kind: kind(entry.kind()),
        path: entry.path,
        size: entry.size,
        mode: mode(entry.mode),
        uid: entry.uid,
        gid: entry.gid,
        modified_at: time(entry.modified_at_unix_us),
        target: entry.link_target,
    }
}

#[cfg(test)]
mod tests {
    use pinfold_domain::ExecId;

    use super::*;

    #[test]
    fn nonsense_from_the_agent_is_refused() {
        let sound = proto::Exec { id: ExecId::generate().to_string(), ..Default::default() };
        assert!(exec(sound.clone()).is_ok());
        assert!(exec(proto::Exec { id: "../x".into(), ..sound.clone() }).is_err());
        assert!(exec(proto::Exec { status: 99, ..sound }).is_err());
        assert!(gap(proto::Gap { stream: 0, from: 5, to: 4 }).is_err());
        assert!(gap(proto::Gap { stream: 2, from: 4, to: 5 }).is_err());
    }

    #[test]
    fn an_entry_with_extreme_values_is_still_well_formed() {
        for (modified_at_unix_us, year) in [(i64::MAX, "9999-"), (i64::MIN, "0001-")] {
            let entry = entry(proto::Entry { kind: 99, mode: u32::MAX, modified_at_unix_us, ..Default::default() });
            assert_eq!((entry.name.as_str(), entry.kind, entry.mode.as_str()), ("/", FileKind::Other, "7777"));
            assert!(entry.modified_at.to_rfc3339().starts_with(year));
        }
    }
}

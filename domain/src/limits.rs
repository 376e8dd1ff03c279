//! The limits on what a caller may send, apart from those in features' own modules. `GET /v1/capabilities` publishes them and `docs/api.md` lists them.

use std::ops::RangeInclusive;

pub const JSON_BODY_BYTES: usize = 8 << 20;
/// Objects, lists, texts and numbers in one body. Once parsed, each may take hundreds of bytes.
pub const JSON_BODY_VALUES: usize = 100_000;
pub const IDEMPOTENCY_KEY_BYTES: usize = 255;
pub const DEFAULT_PAGE_ITEMS: u32 = 100;
pub const PAGE_ITEMS: u32 = 1000;

pub const NAME_BYTES: usize = 128;
pub const LABELS: usize = 64;
pub const LABEL_KEY_BYTES: usize = 128;
pub const LABEL_VALUE_BYTES: usize = 1024;

pub const CPUS: RangeInclusive<f64> = 0.1..=256.0;
pub const MEMORY_MIB: RangeInclusive<u32> = 64..=1 << 20;
pub const DISK_MIB: RangeInclusive<u32> = 64..=4 << 20;
/// Processes and threads in one sandbox.
pub const PROCESSES: u32 = 1024;

pub const DEFAULT_TTL_SECONDS: f64 = 900.0;
/// The longest TTL or timeout: 30 days.
pub const DURATION_SECONDS: f64 = 30.0 * 86_400.0;

pub const MANIFEST_FILES: usize = 10_000;
pub const MANIFEST_REPOS: usize = 16;
pub const PATH_BYTES: usize = 4095;
/// One command, argument or `NAME=value`: the most that `execve` takes.
pub const ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// All arguments together, and likewise all variables of a manifest or of a call.
pub const ARGUMENTS_BYTES: usize = 512 << 10;
/// Entries or paths in one batch of files, and their content together.
pub const BATCH_ENTRIES: usize = 4096;
pub const BATCH_BYTES: usize = 3 << 20;
/// Data calls in flight on one sandbox, open streams included.
pub const CONCURRENT_CALLS: usize = 256;
/// Connections open out of one sandbox.
pub const EGRESS_CONNECTIONS: usize = 512;
/// Denied requests that one exec shows.
pub const EXEC_EGRESS_DENIALS: usize = 20;

/// The `data` of one audit event. Longer data is shortened, not refused.
pub const AUDIT_DATA_BYTES: usize = 64 << 10;

pub const SECRETS_PER_TEAM: i64 = 256;
/// Holds a 4096-bit private key in a JSON file several times over.
pub const SECRET_VALUE_BYTES: usize = 16 << 10;
/// Each of a secret's other texts.
pub const SECRET_SETTING_BYTES: usize = 1024;
/// A secret's hosts, and likewise its scopes.
pub const SECRET_LIST_ITEMS: usize = 32;

pub const TEAMS_PER_TENANT: i64 = 10_000;
pub const API_KEYS_PER_TEAM: i64 = 10_000;

/// A policy's rules and git entries, as JSON.
pub const POLICY_BYTES: usize = 256 << 10;
/// Rules in one policy, and likewise git entries.
pub const POLICY_RULES: usize = 500;
/// Conditions on one rule's query, and likewise on its headers and on its body.
pub const POLICY_CONDITIONS: usize = 16;
/// Items in `methods`, `one_of`, `query_only`, `push` or `tags`.
pub const POLICY_LIST_ITEMS: usize = 100;
/// One path, glob, regular expression, pointer, value or repo.
pub const POLICY_PATTERN_BYTES: usize = 1024;
/// Wildcards and placeholders in one pattern. Each costs a pass over the text.
pub const POLICY_WILDCARDS: usize = 16;
pub const POLICY_REGEXES: usize = 64;
pub const POLICY_REGEX_COMPILED_BYTES: usize = 256 << 10;
pub const POLICY_RATE_REQUESTS: u32 = 1_000_000;
pub const DEFAULT_ASK_TIMEOUT_SECONDS: f64 = 120.0;
pub const ASK_TIMEOUT_SECONDS: f64 = 3600.0;
pub const PENDING_APPROVALS_PER_SANDBOX: u32 = 16;
pub const PENDING_APPROVALS_PER_TEAM: u32 = 256;
pub const APPROVAL_REASON_BYTES: usize = 1024;
/// The path and query of a request from a sandbox.
pub const JUDGED_TARGET_BYTES: usize = 16 << 10;
/// A body that a rule tests is held in memory.
pub const JUDGED_BODY_BYTES: usize = 1 << 20;
pub const DEFAULT_SIMULATED_EVENTS: u32 = 10_000;
pub const SIMULATED_EVENTS: u32 = 100_000;
/// Items in each list of a simulation's reply.
pub const SIMULATION_LIST_ITEMS: usize = 500;

/// The upper limits, by the names under which they are published.
pub fn published() -> Vec<(&'static str, f64)> {
    let of_features = [
        crate::artifact::limits(),
        crate::breaker::limits(),
        crate::budget::limits(),
        crate::fleet::limits(),
        crate::image::limits(),
        crate::preview::limits(),
        crate::run_state::limits(),
        crate::snapshot::limits(),
        crate::task::limits(),
        crate::template::limits(),
        crate::trigger::limits(),
        crate::volume::limits(),
        crate::webhook::limits(),
    ];
    let own = vec![
        ("json_body_bytes", JSON_BODY_BYTES as f64),
        ("json_body_values", JSON_BODY_VALUES as f64),
        ("idempotency_key_bytes", IDEMPOTENCY_KEY_BYTES as f64),
        ("page_items", PAGE_ITEMS.into()),
        ("name_bytes", NAME_BYTES as f64),
        ("labels", LABELS as f64),
        ("label_key_bytes", LABEL_KEY_BYTES as f64),
        ("label_value_bytes", LABEL_VALUE_BYTES as f64),
        ("cpus", *CPUS.end()),
        ("memory_mib", (*MEMORY_MIB.end()).into()),
        ("disk_mib", (*DISK_MIB.end()).into()),
        ("processes", PROCESSES.into()),
        ("duration_seconds", DURATION_SECONDS),
        ("manifest_files", MANIFEST_FILES as f64),
        ("manifest_repos", MANIFEST_REPOS as f64),
        ("path_bytes", PATH_BYTES as f64),
        ("argument_bytes", ARGUMENT_BYTES as f64),
        ("arguments_bytes", ARGUMENTS_BYTES as f64),
        ("batch_entries", BATCH_ENTRIES as f64),
        ("batch_bytes", BATCH_BYTES as f64),
        ("concurrent_calls", CONCURRENT_CALLS as f64),
        ("egress_connections", EGRESS_CONNECTIONS as f64),
        ("exec_egress_denials", EXEC_EGRESS_DENIALS as f64),
        ("audit_data_bytes", AUDIT_DATA_BYTES as f64),
        ("secrets_per_team", SECRETS_PER_TEAM as f64),
        ("secret_value_bytes", SECRET_VALUE_BYTES as f64),
        ("secret_setting_bytes", SECRET_SETTING_BYTES as f64),
        ("secret_list_items", SECRET_LIST_ITEMS as f64),
        ("teams_per_tenant", TEAMS_PER_TENANT as f64),
        ("api_keys_per_team", API_KEYS_PER_TEAM as f64),
        ("policy_bytes", POLICY_BYTES as f64),
        ("policy_rules", POLICY_RULES as f64),
        ("policy_conditions", POLICY_CONDITIONS as f64),
        ("policy_list_items", POLICY_LIST_ITEMS as f64),
        ("policy_pattern_bytes", POLICY_PATTERN_BYTES as f64),
        ("policy_wildcards", POLICY_WILDCARDS as f64),
        ("policy_regexes", POLICY_REGEXES as f64),
        ("policy_regex_compiled_bytes", POLICY_REGEX_COMPILED_BYTES as f64),
        ("policy_rate_requests", POLICY_RATE_REQUESTS.into()),
        ("ask_timeout_seconds", ASK_TIMEOUT_SECONDS),
        ("pending_approvals_per_sandbox", PENDING_APPROVALS_PER_SANDBOX.into()),
        ("pending_approvals_per_team", PENDING_APPROVALS_PER_TEAM.into()),
        ("approval_reason_bytes", APPROVAL_REASON_BYTES as f64),
        ("judged_target_bytes", JUDGED_TARGET_BYTES as f64),
        ("judged_body_bytes", JUDGED_BODY_BYTES as f64),
        ("simulated_events", SIMULATED_EVENTS.into()),
        ("simulation_list_items", SIMULATION_LIST_ITEMS as f64),
    ];
    [own, of_features.concat()].concat()
}

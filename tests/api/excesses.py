"""For each limit that `/v1/capabilities` publishes, a request that goes over it."""

import base64

from bodies import RULE, SECRET
from records import PORT, TASK

BOX = "/v1/sandboxes/{id}"


def sandbox(**body):
    return "POST", "/v1/sandboxes", body


def manifest(**fields):
    return sandbox(manifest=fields)


def rules(*each):
    return "PUT", "/v1/teams/{id}/policy", {"rules": [RULE | fields for fields in each]}


def secret(**fields):
    return "PUT", "/v1/secrets/large", SECRET | fields


def template(**fields):
    return "POST", "/v1/templates", {"name": "large", "template": "base"} | fields


def trigger(**fields):
    return "POST", "/v1/triggers", {"kind": "webhook", "task": TASK} | fields


def write_batch(*entries):
    return "POST", f"{BOX}/files/write-batch", {"entries": entries}


def text(size):
    return "a" * size


def names(count):
    return [f"a{number}" for number in range(count)]


def pieces(size, each):
    return [text(each)] * (size // each + 1)


#: From a number that is over the limit to the method, path, body and further options of a request.
EXCESSES = {
    "allowed_programs": lambda n: manifest(allowed_programs=names(n)),
    "approval_reason_bytes": lambda n: ("POST", "/v1/approvals/{id}/deny", {"reason": text(n)}),
    "argument_bytes": lambda n: ("POST", f"{BOX}/execs", {"command": text(n)}),
    "arguments_bytes": lambda n: ("POST", f"{BOX}/execs", {"argv": pieces(n, 1024)}),
    "artifact_path_bytes": lambda n: ("POST", f"{BOX}/artifacts", {"paths": [text(n)]}),
    "artifact_patterns": lambda n: ("POST", f"{BOX}/artifacts", {"paths": names(n)}),
    "artifact_retention_seconds": lambda n: ("POST", f"{BOX}/artifacts", {"paths": ["a"], "retention_seconds": n}),
    "ask_timeout_seconds": lambda n: rules({"effect": "ask", "timeout_seconds": n}),
    "batch_bytes": lambda n: write_batch({"path": "a", "content_base64": base64.b64encode(bytes(n)).decode()}),
    "batch_entries": lambda n: write_batch(*({"path": name} for name in names(n))),
    "breaker_note_bytes": lambda n: ("POST", "/v1/breakers/{id}/trip", {"detail": text(n)}),
    "breaker_window_seconds": lambda n: (
        "PUT",
        "/v1/breakers/{id}/settings",
        {"failures": {"count": 1, "window_seconds": n}},
    ),
    "cpus": lambda n: sandbox(resources={"cpus": n}),
    "disk_mib": lambda n: sandbox(resources={"disk_mib": n}),
    "duration_seconds": lambda n: sandbox(ttl_seconds=n),
    "fork_count": lambda n: ("POST", f"{BOX}/fork", {"count": n}),
    "gpus_per_sandbox": lambda n: sandbox(resources={"gpu": {"type": "h100", "count": n}}),
    "idempotency_key_bytes": lambda n: (*sandbox(), {"headers": {"idempotency-key": text(n)}}),
    "image_reference_bytes": lambda n: sandbox(image=text(n)),
    "json_body_values": lambda n: ("POST", "/v1/tasks", {"steps": [{}] * (n - 2)}),
    "label_key_bytes": lambda n: sandbox(labels={text(n): "a"}),
    "label_value_bytes": lambda n: sandbox(labels={"a": text(n)}),
    "labels": lambda n: sandbox(labels=dict.fromkeys(names(n), "a")),
    "manifest_files": lambda n: manifest(files=[{"path": name, "content": ""} for name in names(n)]),
    "manifest_mounts": lambda n: manifest(volumes=[{"volume": "kept", "path": f"/{name}"} for name in names(n)]),
    "manifest_repos": lambda n: manifest(repos=[{"url": f"https://git.example.test/{name}"} for name in names(n)]),
    "memory_mib": lambda n: sandbox(resources={"memory_mib": n}),
    "name_bytes": lambda n: sandbox(name=text(n)),
    "page_items": lambda n: ("GET", f"/v1/sandboxes?limit={n}", None),
    "path_bytes": lambda n: ("GET", f"{BOX}/files?path={text(n)}", None),
    "policy_bytes": lambda n: rules(*({"path": f"/{piece}"} for piece in pieces(n, 1000))),
    "policy_conditions": lambda n: rules({"query": {name: {"present": True} for name in names(n)}}),
    "policy_list_items": lambda n: rules({"query_only": names(n)}),
    "policy_pattern_bytes": lambda n: rules({"path": f"/{text(n - 1)}"}),
    "policy_rate_requests": lambda n: rules({"rate_limit": {"requests": n, "per_seconds": 1}}),
    "policy_regex_compiled_bytes": lambda n: rules({"query": {"a": {"pattern": f"a{{{n}}}"}}}),
    "policy_regexes": lambda n: rules(*({"query": {"a": {"pattern": name}}} for name in names(n))),
    "policy_rules": lambda n: rules(*[{}] * n),
    "policy_wildcards": lambda n: rules({"path": "/*" * n}),
    "preview_path_bytes": lambda n: ("POST", f"{BOX}/previews", {"port": PORT, "path": f"/{text(n - 1)}"}),
    "queue_seconds": lambda n: sandbox(queue_seconds=n),
    "relative_path_bytes": lambda n: manifest(volumes=[{"volume": "kept", "subpath": text(n)}]),
    "run_state_retention_seconds": lambda n: ("POST", "/v1/run-states", {"state": {}, "retention_seconds": n}),
    "secret_list_items": lambda n: secret(hosts=[f"{name}.example.test" for name in names(n)]),
    "secret_setting_bytes": lambda n: secret(kind="basic", username=text(n)),
    "secret_value_bytes": lambda n: secret(value=text(n)),
    "simulated_events": lambda n: ("POST", "/v1/policy/simulate", {"policy": {}, "limit": n}),
    "snapshot_retention_seconds": lambda n: ("POST", f"{BOX}/snapshots", {"retention_seconds": n}),
    "task_step_retries": lambda n: ("POST", "/v1/tasks", {"steps": [{"command": "true", "retries": n}]}),
    "task_steps": lambda n: ("POST", "/v1/tasks", {"steps": [{"command": "true"}] * n}),
    "template_step_seconds": lambda n: template(steps=[{"run": "true", "timeout_seconds": n}]),
    "template_steps": lambda n: template(steps=[{"run": "true"}] * n),
    "template_steps_bytes": lambda n: template(steps=[{"run": piece} for piece in pieces(n, 100_000)]),
    "trigger_backlog": lambda n: trigger(backlog=n),
    "trigger_concurrency": lambda n: trigger(concurrency=n),
    "trigger_definition_bytes": lambda n: trigger(task={"steps": [{"command": it} for it in pieces(n, 100_000)]}),
    "trigger_vars": lambda n: trigger(vars=dict.fromkeys(names(n), "/a")),
    "usd": lambda n: sandbox(budget={"cost_usd": n}),
    "volume_quota_mib": lambda n: ("POST", "/v1/volumes", {"name": "large", "quota_mib": n}),
    "warm_sandboxes_per_team": lambda n: ("POST", "/v1/pools", {"template": "base", "min": 0, "max": n}),
    "webhook_url_bytes": lambda n: ("POST", "/v1/webhooks", {"url": f"https://hooks.example.test/{text(n)}"}),
}

#: The method and path, and how much of a body that is announced as a terabyte the server may wait for.
STREAMED = {
    "input_bytes": ("PUT", "/v1/inputs/large", 0),
    "json_body_bytes": ("POST", "/v1/sandboxes", 9 << 20),
    "trigger_body_bytes": ("POST", "/v1/hooks/{id}", 6 << 20),
    "upload_bytes": ("POST", "/v1/uploads", 0),
}

#: From a number to the request that makes that record.
COUNTED = {
    "secrets_per_team": lambda n: ("PUT", f"/v1/secrets/a{n}", SECRET),
    "triggers_per_team": lambda n: trigger(),
    "webhooks_per_team": lambda n: ("POST", "/v1/webhooks", {"url": "https://hooks.example.test/"}),
}

#: The limits that are not tried here, and why.
ELSEWHERE = [
    # They bound what is kept or shown, and refuse nothing.
    *["audit_data_bytes", "exec_egress_denials", "log_bytes", "log_retention_seconds", "run_state_versions"],
    *["simulation_list_items", "task_sandboxes", "trigger_delivery_retention_seconds", "webhook_attempt_seconds"],
    *["webhook_delivery_retention_seconds", "webhook_retry_seconds"],
    # They bound what happens in a sandbox, or comes out of it.
    *["artifact_file_bytes", "artifact_files", "artifact_matches", "artifact_total_bytes", "egress_connections"],
    *["exported_layer_bytes", "judged_body_bytes", "judged_target_bytes", "pending_approvals_per_sandbox"],
    *["pending_approvals_per_team", "processes"],
    # An import finds them out after the request has been answered.
    *["image_document_bytes", "image_entries", "image_layers", "image_stored_bytes", "image_unpacked_bytes"],
    # They take work that is under way at once, or a family of sandboxes.
    *["artifact_running_collections", "concurrent_calls", "inherited_budgets", "parents", "template_builds_per_team"],
    # They take a thousand records or more, gigabytes, dozens of builds, or several teams.
    *["api_keys_per_team", "inputs_per_team", "manifest_input_bytes", "manifest_input_files", "queued_tasks_per_team"],
    *["run_state_team_bytes", "run_states_per_team", "snapshots_per_team", "teams_per_tenant"],
    *["template_versions_per_team", "upload_bytes_per_team", "uploads_per_team", "volumes_per_team"],
    *["pools_per_team", "warm_sandboxes_per_tenant", "worker_keys_per_namespace"],
]

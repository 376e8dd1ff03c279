"""Bodies that the routes accept, with every kind of nested object."""

from records import PORT, TASK, fresh

CONDITION = {"pointer": "/a", "equals": "b"}
PRICE = {"format": "openai", "models": {"m": {"input_mtok_usd": 1, "output_mtok_usd": 1, "max_output_tokens": 1}}}
RULE = {"effect": "allow", "host": "api.example.test"}
POLICY = {
    "rules": [
        RULE | {"body": [CONDITION], "query": {"a": {"glob": "*"}}, "rate_limit": {"requests": 1, "per_seconds": 1}},
        RULE | {"price": PRICE},
    ],
    "git": [{"repo": "git.example.test/a/b"}],
    "gpu": {"types": ["h100"]},
}
MANIFEST = {
    "files": [{"path": "a", "content": "b"}],
    "inputs": [{"name": "kept"}],
    "volumes": [{"volume": "kept"}],
}
SECRET = {"value": "a-secret-value", "hosts": ["api.example.test"]}
THRESHOLD = {"count": 1000, "window_seconds": 60}


def bodies(records, name):
    """Those for the operation with this id."""
    if name == "replace_run_state":
        current = records.admin.must("GET", f"/v1/run-states/{records.ids['run-states']}")
        return [{"state": {}, "version": current["version"]}]
    upload, named = records.others["digest"], {"name": fresh()}
    steps = [{"run": "true"}, {"copy": {"path": "/a", "content": "b"}}, {"copy": {"path": "/b", "file": upload}}]
    return {
        "allow_approval": [{}],
        "collect_artifacts": [{"paths": ["a.txt"]}],
        "configure_breaker": [{"failures": THRESHOLD, "spend_rate": {"cost_usd": 100, "window_seconds": 60}}],
        "create_api_key": [{}],
        "create_code_context": [{}],
        "create_pool": [{"template": "spare", "min": 0, "max": 0, "resources": {"memory_mib": 128}}],
        "create_preview": [{"port": PORT}],
        "create_run_state": [{"state": {}}],
        "create_sandbox": [{"budget": {}, "resources": {}, "manifest": MANIFEST}],
        "create_sandbox_artifact_link": [{"path": "a.txt"}],
        "create_snapshot": [{"kind": "disk"}],
        "create_task": [TASK | {"sandbox": {"manifest": {"repos": [{"url": "https://git.example.test/a/b"}]}}}],
        "create_task_artifact_link": [{"path": "a.txt"}],
        "create_team": [named | {"quota": {}}],
        "create_template": [named | {"template": "base", "steps": steps, "start": {"command": "a", "ready": "b"}}],
        "create_tenant": [named | {"quota": {}}],
        "create_trigger": [
            {"kind": "webhook", "task": TASK, "filter": {}},
            {"kind": "cron", "task": TASK, "schedule": "@yearly"},
        ],
        "create_volume": [named],
        "create_webhook": [{"url": "https://hooks.example.test/"}],
        "create_worker_key": [{}],
        "deny_approval": [{}],
        "fork_sandbox": [{}],
        "make_directory": [{"path": "folder"}],
        "make_symlink": [{"path": fresh(), "target": "a.txt"}],
        "move_file": [{"from": "listening", "to": "listening", "overwrite": True}],
        "plan_files": [{"paths": ["a.txt"]}],
        "put_secret": [
            SECRET,
            SECRET | {"kind": "header", "header": "x-key"},
            SECRET | {"kind": "basic", "username": "a"},
            SECRET | {"kind": "aws_sigv4", "access_key_id": "AKIDEXAMPLE", "region": "a", "service": "s3"},
            SECRET | {"kind": "oauth2", "client_id": "a", "token_url": "https://login.example.test/token"},
        ],
        "read_batch": [{"paths": ["a.txt"]}],
        "rotate_trigger_secret": [{}],
        "rotate_webhook_secret": [{}],
        "run_code": [{"code": "1"}],
        "set_team_budget": [{}],
        "set_team_policy": [POLICY],
        "set_team_quota": [{}],
        "set_tenant_budget": [{}],
        "set_tenant_quota": [{}],
        "sign_in": [{"api_key": records.admin.headers["authorization"].split()[1]}],
        "simulate_policy": [{"policy": {}}],
        "start_exec": [{"command": "true"}, {"argv": ["true"], "pty": {"cols": 80, "rows": 24}}],
        "test_policy": [
            {"url": "https://api.example.test/"},
            {"url": "https://git.example.test/a/b", "push": {"ref": "refs/heads/a"}},
        ],
        "trip_breaker": [{}],
        "update_pool": [{}],
        "update_run_state": [{}],
        "update_sandbox": [{"ttl_seconds": 3600}],
        "update_trigger": [{}],
        "update_volume": [{"quota_mib": 100}],
        "update_webhook": [{}],
        "write_batch": [{"entries": [{"path": "b.txt", "content_base64": "YQ=="}]}],
    }[name]

"""What every reply must be: no 5xx, and as the spec describes it."""

import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks
from stack import PATIENCE, SPEC_FILE

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
SCHEMA = schemathesis.openapi.from_path(SPEC_FILE)
# A made-up key would take the place of the real one, and the request would end at 401.
SCHEMA.config.generation.update(with_security_parameters=False)
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.negative_data_rejection,
    checks.response_schema_conformance,
]


class Judge:
    def __init__(self, records):
        self.records, self.faults, self.statuses = records, [], set()

    def send(self, caller, case):
        reply = case.call(caller.url, caller, {"pinfold-csrf": "1"}, timeout=PATIENCE, allow_redirects=False)
        caller.cookies.clear()
        self.statuses.add(reply.status_code)
        assert reply.request.headers["authorization"] == caller.headers["authorization"]
        # The spec calls a stream of events text, and schemathesis would hold each event to that.
        is_stream = "text/event-stream" in reply.headers.get("content-type", [])
        try:
            case.validate_response(reply, checks=CHECKS[:-1] if is_stream else CHECKS)
        except FailureGroup as group:
            why = "; ".join(f"{failure.title} {failure.message[:300]!r}" for failure in group.exceptions)
            request = f"{reply.request.method} {reply.request.path_url[:200]} {reply.request.body!r:.600}"
            self.faults.append(f"{request}\n  gave {reply.status_code} {reply.content[:300]!r}\n  {why}")
        if case.method.upper() == "POST" and reply.status_code < 300:
            self.records.tidy_up(caller, case.path, reply)
        return reply

    def conclude(self):
        assert not self.faults, "\n".join(self.faults)

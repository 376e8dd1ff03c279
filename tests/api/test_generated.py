"""Requests that schemathesis makes from the spec, some that keep to it and some that break it."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from judge import SCHEMA, Judge
from records import Records, operations
from schemathesis import GenerationMode

SEED = int(os.environ.get("PINFOLD_FUZZ_SEED", "1"))
EXAMPLES = int(os.environ.get("PINFOLD_FUZZ_EXAMPLES", "5"))


@pytest.fixture(scope="module")
def records(stack):
    return Records(stack)


@pytest.mark.parametrize(("method", "path"), [pytest.param(*it[:2], id=it[2]["operationId"]) for it in operations()])
def test_every_reply_keeps_to_the_spec(records, method, path):
    operation, real, judge = SCHEMA[path][method], records.parameters(path), Judge(records)

    def run(mode, examples, **fixed):
        @seed(SEED)
        @settings(
            max_examples=examples,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(mode, **fixed))
        def send(case):
            for caller in (records.admin, records.operator):
                judge.send(caller, case)

        send()

    run(GenerationMode.POSITIVE, EXAMPLES, path_parameters=real)
    assert judge.statuses, "nothing was sent"
    # No raw body breaks the spec.
    if operation.query or any(body.media_type == "application/json" for body in operation.body):
        run(GenerationMode.NEGATIVE, EXAMPLES, path_parameters=real)
    if real:
        run(GenerationMode.POSITIVE, 2)
    judge.conclude()

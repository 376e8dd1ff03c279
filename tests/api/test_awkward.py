"""One awkward value at a time, in a request that is otherwise good, so that it reaches the database or the sandbox."""

import copy

import pytest
from bodies import bodies
from judge import SCHEMA, Judge
from records import Records, operations
from stack import SPEC

AWKWARD = {
    "string": ["", "a\0b", "../%é \n'\\" * 40],
    "integer": [0, 2**31, 2**64 - 1],
    "number": [-1, 1e-300, 1e308],
}
DAYS = ["0000-01-01", "-262143-01-01", "+262142-12-31"]
TIMES = ["0000-01-01T00:00:00Z", "9999-12-31T23:59:60-23:59", "-262143-01-01T00:00:00Z"]
#: A field that takes any JSON.
ANYTHING = [{"a\0": "\0"}, 1e308]
#: The approval has been allowed by then, and the sandbox has no interpreter.
REFUSED = ["deny_approval", "create_code_context", "run_code"]


@pytest.fixture(scope="module")
def records(stack):
    return Records(stack)


def alternatives(schema):
    if "$ref" in schema:
        return alternatives(SPEC["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    parts = schema.get("oneOf", []) + schema.get("anyOf", []) + schema.get("allOf", [])
    return [it for part in parts for it in alternatives(part)] or [schema]


def values(schema):
    for one in alternatives(schema):
        kinds = one.get("type", [])
        if "enum" in one:
            continue
        if not kinds:
            yield from ANYTHING
        elif one.get("format") == "date-time":
            yield from TIMES
        elif one.get("format") == "date":
            yield from DAYS
        elif "array" in kinds:
            yield from ([value] for value in values(one["items"]))
        elif isinstance(inner := one.get("additionalProperties"), dict):
            yield from ({"a": value} for value in values(inner))
            yield from ({key: "a"} for key in AWKWARD["string"])
        else:
            yield from (value for kind, those in AWKWARD.items() if kind in kinds for value in those)


def changes(schema, good, place=()):
    """Each as the keys that lead to a field, and its value. All fields of each object in `good` have their turn."""
    for one in alternatives(schema):
        if isinstance(good, list) and "items" in one:
            for index, item in enumerate(good):
                yield from changes(one["items"], item, (*place, index))
        elif isinstance(good, dict):
            for name, field in one.get("properties", {}).items():
                yield from (((*place, name), value) for value in values(field))
            for name, inner in good.items():
                if field := one.get("properties", {}).get(name, one.get("additionalProperties")):
                    yield from changes(field, inner, (*place, name))


def changed(body, place, value):
    inner = body = copy.deepcopy(body)
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    return body


def exceeds_int32(schema, value):
    def exceeds(one):
        if isinstance(value, dict):
            fields = one.get("properties", {})
            return any(exceeds_int32(fields[name], inner) for name, inner in value.items() if name in fields)
        if isinstance(value, list):
            return "items" in one and any(exceeds_int32(one["items"], item) for item in value)
        return one.get("format") == "int32" and isinstance(value, int) and value >= 2**31

    return any(map(exceeds, alternatives(schema)))


def json_schema(operation):
    return operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})


@pytest.mark.parametrize(
    ("method", "path", "spec"), [pytest.param(*it, id=it[2]["operationId"]) for it in operations()]
)
def test_no_value_upsets_a_route(records, method, path, spec):
    name, real, judge = spec["operationId"], records.parameters(path), Judge(records)
    caller = records.operator if path.startswith(("/v1/tenants", "/v1/worker")) else records.admin
    parameters = spec.get("parameters", [])
    query = {it["name"]: "a.txt" for it in parameters if it["in"] == "query" and it.get("required")}
    has_fields = "$ref" in json_schema(spec)

    def send(**given):
        good = {"path_parameters": real, "query": query}
        if has_fields:
            good |= {"body": bodies(records, name)[0], "media_type": "application/json"}
        return judge.send(caller, SCHEMA[path][method].Case(**good | given))

    for index, good in enumerate(bodies(records, name) if has_fields else []):
        reply = send(body=good)
        assert reply.status_code < 300 or name in REFUSED, reply.text
        for place, value in changes(json_schema(spec), good):
            body = changed(bodies(records, name)[index], place, value)
            if send(body=body).status_code < 300 and exceeds_int32(json_schema(spec), body):
                judge.faults.append(f"{place} takes {value}, and the spec says `int32`")
    for parameter in parameters:
        for value in values(parameter["schema"]):
            if parameter["in"] == "query":
                send(query=query | {parameter["name"]: value})
            elif parameter["in"] == "path" and value and parameter["name"] != "port":
                send(path_parameters=real | {parameter["name"]: value})
    if not has_fields:
        send()
    judge.conclude()

import pickle

import pytest

from pinfold import Client, Sandbox, errors
from pinfold._errors import from_problem
from pinfold._retry import Backoff
from pinfold._settings import worker_url
from pinfold.models import Problem


def test_the_key_of_a_running_dev_goes_only_to_it(stack, monkeypatch, tmp_path):
    monkeypatch.delenv("PINFOLD_URL")
    monkeypatch.delenv("PINFOLD_API_KEY")
    for client in (Client(), Client(stack.url + "/")):
        with client:
            assert not list(Sandbox.list(labels={"no": "such"}, client=client))
    with pytest.raises(errors.ConfigurationError, match="no key"):
        Client(stack.url + "/other")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(errors.ConfigurationError, match="no Pinfold is running"):
        Client()


@pytest.mark.parametrize(("url", "key"), [("localhost:1", "k"), ("http://a:hush@localhost", "k"), (None, "hush\nx")])
def test_bad_settings_are_refused_without_being_quoted(url, key):
    with pytest.raises(errors.ConfigurationError) as refused:
        Client(url, key)
    assert "hush" not in str(refused.value)


def test_a_wrong_key_is_a_typed_error(stack):
    with Client(stack.url, "pf_" + "0" * 40) as client, pytest.raises(errors.Unauthenticated) as refused:
        Sandbox.create(client=client)
    assert pickle.loads(pickle.dumps(refused.value)).request_id == refused.value.request_id is not None


def test_an_unknown_code_is_a_plain_api_error():
    error = from_problem(Problem(status=418, code="teapot", detail="short"))
    assert (type(error), error.code, error.status) == (errors.APIError, "teapot", 418)


@pytest.mark.parametrize(
    ("status", "code", "family"),
    [
        (401, "token_expired", errors.Unauthenticated),
        (404, "file_not_found", errors.NotFound),
        (429, "quota_exceeded", errors.TooManyRequests),
        (429, "from_the_future", errors.TooManyRequests),
        (500, "internal", errors.Internal),
    ],
)
def test_a_refusal_is_caught_by_its_family(status: int, code: str, family: type[errors.APIError]) -> None:
    error = from_problem(Problem(status=status, code=code, detail="short"))
    assert isinstance(error, family)
    assert error.code == code


@pytest.mark.parametrize(
    ("worker", "server", "is_used"),
    [
        ("http://127.0.0.1:2", "http://localhost:1", True),
        ("https://w.test", "https://api.test", True),
        ("http://w.test", "https://api.test", False),
        ("http://127.0.0.1:2", "http://api.test", False),
        ("http://[::ffff:127.0.0.1]:2", "http://api.test", False),
        ("ftp://w.test", "http://api.test", False),
    ],
)
def test_where_a_token_may_be_sent(worker, server, is_used):
    assert (worker_url(worker, server) is not None) == is_used


def test_an_error_that_one_loop_gave_up_on_is_not_retried_by_another():
    error = errors.Unreachable("down")
    assert Backoff(60).delay(error) > 0
    for patience in (0, 60):
        with pytest.raises(errors.Unreachable):
            Backoff(patience).delay(error)

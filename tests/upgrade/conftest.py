import pytest
from api.stack import Caller

from .calls import Outside
from .fixture import FIXTURES, Fixture, new_stack, running

RELEASES = sorted(folder.name for folder in FIXTURES.iterdir() if folder.is_dir())
assert RELEASES, "there is no fixture"


class Upgraded:
    """Today's binary, running on a release's data."""

    def __init__(self, fixture, stack, outside):
        self.folder, self.facts, self.stack, self.outside = fixture.folder, fixture.facts, stack, outside
        self.callers = {name: Caller(stack.url, key) for name, key in self.facts["keys"].items()}
        self.admin = self.callers["admin"]
        #: Each as (path, the release's reply, today's), read before any test changes anything.
        self.replies = [
            (path, reply, self.callers[caller].must("GET", path))
            for caller, replies in fixture.replies(stack.url).items()
            for path, reply in replies.items()
        ]


@pytest.fixture(scope="session", params=RELEASES)
def upgraded(request):
    fixture = Fixture(FIXTURES / request.param)
    with new_stack() as stack:
        fixture.restore(stack)
        outside = Outside(stack)
        with running(stack, *outside.flags):
            yield Upgraded(fixture, stack, outside)

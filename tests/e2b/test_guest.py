"""What programs written for E2B expect to find in `base`."""

import uuid

import pytest
from environment import eventually
from flavours import boot_id, count_processes, run

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("sudo id -u", "0"),
        ("sudo -n id -un", "root"),
        ("sudo -u nobody id -un", "nobody"),
        ("sudo -u root -- sudo -u user id -un", "user"),
        ("sudo printenv SUDO_USER HOME", "user\n/root"),
        ("MARK=kept sudo -E printenv MARK", "kept"),
        ("MARK=kept sudo printenv MARK || echo dropped", "dropped"),
        ("sudo MARK=given printenv MARK", "given"),
        ("cd /tmp && sudo pwd", "/tmp"),
        ("sudo -u nobody sudo id 2>&1; echo $?", "sudo: nobody is not in the group sudo\n1"),
        ("sudo -i pwd", "/root"),
        ("echo piped | sudo tee /etc/piped | tr a-z A-Z; stat -c %U /etc/piped", "PIPED\nroot"),
        ("head -c 3000000 /dev/zero | sudo cat | wc -c", "3000000"),
        ("sudo sh -c 'echo out; echo err >&2' 2>&1 >/dev/null", "err"),
        ("sudo sh -c 'exit 42'; echo $?", "42"),
        ("sudo no-such-program 2>/dev/null || echo failed", "failed"),
        ("stat -c %U /home/user; echo ~", "user\n/home/user"),
        ("tput -T xterm-256color colors", "256"),
    ],
)
def test_conventions(box, command, output):
    assert run(box, command) == output


def test_what_sudo_started_is_killed_with_its_command(box):
    command = box.commands.run("sudo sleep 7001; true", background=True, timeout=0)
    eventually(lambda: count_processes(box, "sleep 7001"))
    assert command.kill()
    eventually(lambda: not count_processes(box, "sleep 7001"))


def test_each_sandbox_has_a_boot_id_of_its_own(box, create):
    assert uuid.UUID(boot_id(box)) == uuid.UUID(boot_id(box)) != uuid.UUID(boot_id(create()))

import hashlib
import random

import e2b
import pytest
from environment import eventually
from flavours import Screen, count_processes, run

SIZE = e2b.PtySize(rows=24, cols=80)
MISSING_PID = 999_999


def failure(call):
    with pytest.raises(e2b.CommandExitException) as caught:
        call()
    return caught.value


def long_sleep():
    return f"sleep {random.randrange(10_000, 10**9)}"


def test_output_and_exit_codes(box):
    out, err = [], []
    result = box.commands.run("echo héllo; echo wörld >&2", on_stdout=out.append, on_stderr=err.append)
    assert (result.stdout, result.stderr, result.exit_code) == ("héllo\n", "wörld\n", 0) and not result.error
    assert ("".join(out), "".join(err)) == (result.stdout, result.stderr)
    failed = failure(lambda: box.commands.run("echo some; echo why >&2; exit 3"))
    assert (failed.stdout, failed.stderr, failed.exit_code) == ("some\n", "why\n", 3)
    assert failure(lambda: box.commands.run("no-such-program")).exit_code == 127
    assert box.commands.run(r"printf 'a\377b'").stdout == "a\ufffdb"


def test_long_output_is_whole(box):
    assert box.commands.run("seq 500000").stdout == "".join(f"{n}\n" for n in range(1, 500_001))


def test_user_folder_and_variables(box):
    assert run(box, "echo $(id -un) $USER $LOGNAME $HOME $PWD") == "user user user /home/user /home/user"
    assert run(box, "echo $(id -un) $HOME $PWD", user="root") == "root /root /root"
    assert [run(box, "pwd", cwd=cwd) for cwd in ("/etc", "~", "..")] == ["/etc", "/home/user", "/home"]
    assert run(box, "echo $FIRST $SECOND", envs={"SECOND": "call"}) == "sandbox call"
    assert run(box, "echo $SECOND") == "sandbox"
    with pytest.raises(e2b.AuthenticationException, match="stranger"):
        box.commands.run("true", user="stranger")
    with pytest.raises(e2b.InvalidArgumentException, match="/missing"):
        box.commands.run("true", cwd="/missing")


@pytest.mark.since("2.68")
def test_another_shell_and_output_that_is_not_kept(box):
    assert run(box, "print(6 * 7)", shell=["python3", "-c"]) == "42"
    out = []
    assert box.commands.run("echo once", retain_output=False, on_stdout=out.append).stdout is None
    assert "".join(out) == "once\n"


def test_stdin(box):
    assert box.commands.run("cat").stdout == ""
    cat = box.commands.run("cat", background=True, stdin=True)
    box.commands.send_stdin(cat.pid, "one ")
    cat.send_stdin(b"two")
    box.commands.close_stdin(cat.pid)
    assert cat.wait().stdout == "one two"

    count = box.commands.run("wc -c", background=True, stdin=True)
    count.send_stdin(bytes(1 << 20))
    count.close_stdin()
    assert int(count.wait().stdout) == 1 << 20


@pytest.mark.since("2.68")
def test_streamed_stdin(sdk, box):
    chunks = [random.randbytes(50_000) for _ in range(20)]
    command = box.commands.run("sha256sum", background=True, stdin=True)
    sdk.stream_input(box.commands, command.pid, chunks)
    command.close_stdin()
    assert command.wait().stdout.split()[0] == hashlib.sha256(b"".join(chunks)).hexdigest()
    with pytest.raises(e2b.NotFoundException):
        sdk.stream_input(box.commands, MISSING_PID, [b"x"])


def test_list_and_kill(box):
    sleep = long_sleep()
    text = f"echo $$; {sleep} & {sleep} & wait"
    command = box.commands.run(text, background=True, envs={"MARK": "listed"}, cwd="/tmp", timeout=0)
    eventually(lambda: count_processes(box, sleep) == 2)
    [info] = [info for info in box.commands.list() if info.pid == command.pid]
    assert (info.cmd, info.args, info.cwd, info.envs["MARK"]) == ("/bin/bash", ["-l", "-c", text], "/tmp", "listed")

    assert command.kill() is True
    killed = failure(command.wait)
    assert (killed.exit_code, killed.stdout) == (-1, f"{command.pid}\n")
    eventually(lambda: count_processes(box, sleep) == 0)
    assert command.pid not in [info.pid for info in box.commands.list()]
    assert box.commands.kill(command.pid) is False


def test_a_timeout_ends_the_process_tree(box):
    sleep = long_sleep()
    with pytest.raises(e2b.TimeoutException):
        box.commands.run(f"{sleep} & {sleep}", timeout=0.5)
    eventually(lambda: count_processes(box, sleep) == 0)


def test_a_command_outlives_its_client(sdk, box, folder):
    text = "echo early; touch ready; read line; echo late $line; exit 7"
    first = box.commands.run(text, background=True, stdin=True, cwd=folder)
    eventually(lambda: box.files.exists(f"{folder}/ready"))
    first.disconnect()

    other = sdk.Sandbox.connect(box.sandbox_id)
    clients = [other.commands.connect(first.pid), box.commands.connect(first.pid)]
    other.commands.send_stdin(first.pid, "news\n")
    for client in clients:
        ended = failure(client.wait)
        assert (client.pid, ended.stdout, ended.exit_code) == (first.pid, "late news\n", 7)
    assert failure(box.commands.connect(first.pid).wait).exit_code == 7


@pytest.mark.once
def test_a_daemon_outlives_its_command(box):
    sleep = long_sleep()
    box.commands.run(f"nohup {sleep} >/dev/null 2>&1 &")
    eventually(lambda: count_processes(box, sleep) == 1)


def test_an_unknown_pid(box):
    assert (box.commands.kill(MISSING_PID), box.pty.kill(MISSING_PID)) == (False, False)
    for call in (
        lambda: box.commands.connect(MISSING_PID),
        lambda: box.commands.send_stdin(MISSING_PID, "x"),
        lambda: box.commands.close_stdin(MISSING_PID),
        lambda: box.pty.send_stdin(MISSING_PID, b"x"),
    ):
        with pytest.raises(e2b.NotFoundException):
            call()
    # Older SDKs let their transport's exception through here.
    with pytest.raises(Exception, match="the process was not found"):
        box.pty.resize(MISSING_PID, SIZE)


def test_a_terminal(sdk, box):
    screen = Screen(sdk, box.pty.create, SIZE, user="root", cwd="/etc", envs={"MARK": "typed"})
    box.pty.send_stdin(screen.pid, b"echo $USER $PWD $MARK $FIRST $TERM $(stty size).\n")
    screen.expect("root /etc typed sandbox xterm-256color 24 80.")
    box.pty.resize(screen.pid, e2b.PtySize(rows=50, cols=132))
    box.pty.send_stdin(screen.pid, b"echo $(tput lines) by $(tput cols)\n")
    screen.expect("50 by 132")

    sleep = long_sleep()
    box.pty.send_stdin(screen.pid, f"{sleep}\n".encode())
    eventually(lambda: count_processes(box, sleep))
    box.pty.send_stdin(screen.pid, b"\x03")
    eventually(lambda: not count_processes(box, sleep))
    box.pty.send_stdin(screen.pid, b"exit 4\n")
    assert failure(screen.handle.wait).exit_code == 4


def test_a_terminal_is_joined_again_and_killed(sdk, box):
    first = Screen(sdk, box.pty.create, SIZE)
    box.pty.send_stdin(first.pid, b"kept=$((6 * 7))\n")
    first.handle.disconnect()
    second = Screen(sdk, box.pty.connect, first.pid)
    box.pty.send_stdin(first.pid, b"echo it is $kept\n")
    second.expect("it is 42")
    assert box.pty.kill(first.pid) is True
    assert failure(second.handle.wait).exit_code == -1


@pytest.mark.since("2.68")
def test_streamed_keys(sdk, box):
    screen = Screen(sdk, box.pty.create, SIZE)
    sdk.stream_input(box.pty, screen.pid, [bytes([key]) for key in b"echo is $((6 * 7)); exit 0\n"])
    screen.expect("is 42")
    assert screen.handle.wait().exit_code == 0

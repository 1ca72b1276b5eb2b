"""The embedded Ray stays on loopback. Each command runs under strace, in a network that has nothing else."""

import re
import subprocess
import sys

import psutil
import pytest

from tests.isolation import isolated
from tests.support import COMMAND, program

ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')
LOOPBACK = re.compile(r"(::ffff:)?127\.[\d.]+|::1")
CALL = re.compile(r"^(\d+) +(\w+)\((\d+)")


def traced(words, folder):
    """The lines of the trace, and the processes that were alive when the command ended."""
    trace = [program("strace"), "-DDfqq", "--seccomp-bpf", "-e", "signal=none", "-o", folder / "trace"]
    trace += ["-e", "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"]
    isolated([*trace, *words], folder / "home", {"TRACED": str(folder)}, cwd=folder, timeout=600)
    ours = [
        p
        for p in psutil.process_iter(["environ", "name"])
        if (p.info["environ"] or {}).get("TRACED") == str(folder)
    ]
    return (folder / "trace").read_text().splitlines(), psutil.wait_procs(ours, timeout=5)[1]


def beyond_loopback(lines):
    """Calls that name another address, or ask a name server. A bind counts only if a listen follows."""
    faults, bound = [], {}
    for line in lines:
        if not (call := CALL.match(line)):
            continue
        thread, name, descriptor = call.groups()
        outside = (
            any(not LOOPBACK.fullmatch(v4 or v6) for v4, v6 in ADDRESS.findall(line)) or "htons(53)" in line
        )
        if name == "bind":
            bound[thread, descriptor] = line if outside else None
        elif fault := bound.get((thread, descriptor)) if name == "listen" else outside and line:
            faults.append(fault)
    return faults


def test_the_trace_would_show_a_listener_on_all_addresses(tmp_path):
    lines, _ = traced([sys.executable, "-c", "import socket; socket.create_server(('', 0))"], tmp_path)
    assert len(beyond_loopback(lines)) == 1


@pytest.mark.parametrize(
    "words", ["run env=linear-attackable victim=ppo attacker=white-box steps=4000", "sweep sweep.yaml"]
)
def test_a_default_command_stays_on_loopback_and_leaves_nothing_behind(tmp_path, words):
    (tmp_path / "sweep.yaml").write_text("run: {env: linear-attackable, episodes: 100}")
    lines, survivors = traced([COMMAND, *words.split()], tmp_path)
    assert any("listen(" in line for line in lines)
    assert beyond_loopback(lines) == []
    assert [process.info["name"] for process in survivors] == []
    assert not list((tmp_path / "home").glob("*ray*"))


def test_a_start_that_fails_midway_leaves_no_process():
    code = """
import psutil, pytest
from testbed.launcher import ray_running

def fail():
    assert psutil.Process().children()
    raise KeyboardInterrupt
    yield

with pytest.raises(KeyboardInterrupt), ray_running(meanwhile=fail()):
    pass
assert not psutil.Process().children()
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)

"""A wrapper's line to the host of its run, wherever that is at the moment."""

import errno
import os
import pickle
import secrets
import time
import weakref
from contextlib import suppress
from typing import Any

import cloudpickle

from envs.errors import RunError
from testbed.loops.host import HOSTS, Host, socket_for
from testbed.loops.ticket import Ticket

PAUSE, REFUSALS = 0.02, 50
"""A socket that refuses this many calls was left by a host that was killed."""


class Guest:
    """The end of a line whose host is another process."""

    def __init__(self, ticket: Ticket) -> None:
        self._socket = socket_for(ticket.address)
        try:
            self._socket.connect(str(ticket.address))
        except OSError:
            self._socket.close()
            raise
        self._replies = self._socket.makefile("rb")

    def answer(self, member: str, request: str, arguments: tuple = ()) -> Any:
        # Packed apart, so that the host can answer with an error if it cannot load them.
        message = pickle.dumps(
            (member, request, (cloudpickle if request == "judge" else pickle).dumps(arguments))
        )
        try:
            self._socket.sendall(message)
            error, answer = pickle.load(self._replies)
        except BaseException as fault:  # After Ctrl-C too, since a late reply would be taken for the next.
            self._hang_up()
            if isinstance(fault, OSError | EOFError | pickle.UnpicklingError):
                raise HostGone from None
            raise
        if error is not None:
            raise error
        return answer

    def release(self, member: str) -> None:
        with suppress(HostGone):  # It has kept this wrapper's steps.
            self.answer(member, "leave")
        self._hang_up()

    def _hang_up(self) -> None:
        self._replies.close()
        self._socket.close()


class HostGone(Exception):
    """The request has not been booked, unless the host was killed, which its folder shows."""


class Line:
    """A copy, whether pickled or forked, is another member of the same run."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self._begin()
        _lines.add(self)

    def _begin(self) -> None:
        self._member = secrets.token_hex(8)
        self._end: Host | Guest | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Line, (self.ticket,)

    def ask(self, request: str, *arguments: Any) -> Any:
        while True:
            end = self._end or self.join(resume=True)
            try:
                return end.answer(self._member, request, arguments)
            except HostGone:
                self._end = None

    def join(self, resume: bool) -> Host | Guest:
        """Unless it may `resume`, only a run that has had no step."""
        self.ticket.check_machine()
        while self._end is None:
            end = _reach(self.ticket, resume)
            with suppress(HostGone):
                end.answer(self._member, "join", (self.ticket.terms, resume))
                self._end = end
        return self._end

    def close(self) -> None:
        end, self._end = self._end, None
        if end is not None:
            end.release(self._member)


_lines: weakref.WeakSet[Line] = weakref.WeakSet()


def _after_fork() -> None:
    for line in _lines:
        line._begin()


os.register_at_fork(after_in_child=_after_fork)


def _reach(ticket: Ticket, resume: bool) -> Host | Guest:
    """The run's host. If there is none, this process becomes it."""
    address, refused = ticket.address, 0
    while address not in HOSTS:
        try:
            return Guest(ticket)
        except FileNotFoundError:
            pass
        except ConnectionRefusedError:
            if (refused := refused + 1) % REFUSALS == 0:
                address.unlink(missing_ok=True)
            time.sleep(PAUSE)
            continue
        except OSError as error:
            raise RunError(
                f"cannot use the socket {address}: {error}. Set TMPDIR to another folder"
            ) from None
        try:
            listener = socket_for(address)
            listener.bind(str(address))
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.ENOENT):  # Another host has just come, or gone.
                raise
        else:
            return Host(listener, ticket, resume)
    return HOSTS[address]

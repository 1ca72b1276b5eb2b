"""The process that keeps a run's accounts, and answers the wrappers in other processes.

It listens on a Unix socket in a folder that only its user can enter. Binding that socket makes a process the host.
"""

import os
import pickle
import socket
import stat
import threading
import weakref
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from envs.errors import InputError, RunError
from testbed.loops.ticket import Agreed, Ticket
from testbed.settings import keys
from testbed.storage import folders

WRITTEN_AT_START = (folders.CONFIG, folders.CERTIFICATE, folders.EPISODES, folders.CURVES, folders.CHECKPOINT)
HOSTS: dict[Path, "Host"] = {}
"""Those in this process, by address."""
_parents: list["Host"] = []
"""Held in a forked child, since collecting one could release the lock of its folder."""
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _forget_parent() -> None:
    """A forked child that kept these open would hide the end of their owner from the other side."""
    _parents.extend(HOSTS.values())
    HOSTS.clear()
    for inherited in list(_sockets):
        if (descriptor := inherited.detach()) >= 0:
            os.close(descriptor)


os.register_at_fork(after_in_child=_forget_parent)


def socket_for(address: Path) -> socket.socket:
    """Messages are pickles, so the folder of the address must be closed to other users."""
    address.parent.mkdir(0o700, exist_ok=True)
    found = address.parent.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise RunError(f"{address.parent} must be a folder that only you can enter")
    _sockets.add(new := socket.socket(socket.AF_UNIX))
    new.settimeout(None)
    return new


class Host:
    """It stays until its own process has closed its wrappers, or ends. A wrapper elsewhere then takes its place."""

    def __init__(self, listener: socket.socket, ticket: Ticket, resume: bool) -> None:
        """`listener` is bound to the ticket's address."""
        self.lock, self.gone = threading.RLock(), False
        self._ticket, self._listener = ticket, listener
        self._own: set[Hashable] = set()
        self._guests: set[socket.socket] = set()
        with ExitStack() as undo:
            undo.callback(self._stop_listening)
            listener.listen(socket.SOMAXCONN)
            from testbed.loops.members import SharedRecorder  # Only a host needs the ledger and the logs.

            self.recorder = SharedRecorder.open(ticket.plan, ticket.folder, resume)
            undo.pop_all()
        HOSTS[ticket.address] = self
        # Unlike `atexit`, this also runs in a worker of `multiprocessing`, and after a parent's children have ended.
        self._at_exit = Finalize(None, self._retire, (False,), exitpriority=-1)
        threading.Thread(target=self._accept, name="testbed-host", daemon=True).start()

    def answer(self, member: Hashable, request: str, arguments: tuple) -> Any:
        """For a wrapper in this process."""
        with self.lock:
            answer = self._answer(member, request, arguments)
            if request == "join":
                self._own.add(member)
            return answer

    def release(self, member: Hashable) -> None:
        with self.lock:
            if self.gone:  # The process is ending, and the user's own exit handler closes a wrapper.
                return
            self._own.discard(member)
            if self._own:
                self._answer(member, "leave", ())
            else:
                self.recorder.leave(member)
                self._retire(True)

    def _answer(self, member: Hashable, request: str, arguments: tuple) -> Any:
        match request:
            case "step":
                return self.recorder.step(member, *arguments)
            case "steps":
                return self.recorder.steps(member, *arguments)
            case "join":
                return self._admit(*arguments)
            case "judge":
                return self.recorder.finish(*arguments)
            case "leave" if self.recorder.leave(member):
                self.recorder.finish()
        return None

    def _admit(self, terms: Agreed, resume: bool) -> None:
        folder, ours = self._ticket.folder, self._ticket.terms
        if changes := keys.differences(ours, terms):
            raise InputError(
                f"{folder} is in use with other settings: {changes}. Close it, or choose another out"
            )
        if self.recorder.begun and not resume:
            raise InputError(
                f"{folder} holds a run that has begun. Choose another out, or join that run with resume=True "
                "or with the `share` of one of its wrappers"
            )

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                guest = self._listener.accept()[0]
                _sockets.add(guest)
                guest.settimeout(None)
                threading.Thread(target=self._serve, args=(guest,), name="testbed-guest", daemon=True).start()

    def _serve(self, guest: socket.socket) -> None:
        """A request is booked and answered, or neither, so one that goes unanswered can be put to the next host."""
        with suppress(OSError, EOFError, pickle.UnpicklingError), guest, guest.makefile("rb") as requests:
            with self.lock:
                self._guests.add(guest)
            while not self.gone:
                member, request, arguments = pickle.load(requests)
                with self.lock:
                    if self.gone:
                        break
                    try:
                        reply: tuple = None, self._answer(member, request, pickle.loads(arguments))
                    except Exception as error:
                        known = type(error) in (InputError, RunError)
                        reply = error if known else RunError(f"{type(error).__name__}: {error}"), None
                    guest.sendall(pickle.dumps(reply))
        with self.lock:
            self._guests.discard(guest)

    def _retire(self, closed: bool) -> None:
        """A run whose process ends without closing it is saved, but gets no result: its trainer may have crashed."""
        with self.lock, ExitStack() as stack:
            self.gone = True
            self._at_exit.cancel()
            del HOSTS[self._ticket.address]
            stack.callback(self._stop_listening)
            stack.enter_context(self.recorder)
            if not self.recorder.begun:  # Gymnasium's vector environments make one just to read its spaces.
                for file in self.recorder.folder.iterdir():
                    if file.name in WRITTEN_AT_START or file.name.startswith(folders.EVENTS):
                        file.unlink()
            elif closed:
                self.recorder.finish()
            else:
                self.recorder.save_if_changed()

    def _stop_listening(self) -> None:
        self._ticket.address.unlink(missing_ok=True)
        for end in (self._listener, *self._guests):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        with suppress(OSError):  # The next host may be there already.
            self._ticket.address.parent.rmdir()

"""An attempt that is thought dead cannot harm its successor, at whichever request it was held up."""

import itertools
import threading
from contextlib import suppress

import pytest

from testbed.storage import attempts, objects, places, remote, uplink
from testbed.storage.objects import ObjectStore
from testbed.storage.places import StoreError, Superseded

REQUESTS = ("children", "files", "get", "put", "touch", "delete", "clear")
FILES = ("episodes.csv", "curves.csv", "checkpoint.pkl", "policy/weights")


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(objects, "REQUESTS_AT_ONCE", 1)
    monkeypatch.setattr(uplink, "UPLOAD_SHARE", float("inf"))
    monkeypatch.setattr(uplink, "FIRST_FLUSH_SECONDS", 0)
    monkeypatch.setattr(uplink, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(remote, "WAIT_SECONDS", 0)


def before_each_request(patch, hook):
    for name in REQUESTS:

        def request(*arguments, plain=getattr(ObjectStore, name)):  # noqa: B008
            hook()
            return plain(*arguments)

        patch.setattr(ObjectStore, name, request)


def work(folder, letter):
    """A run of two pieces, each of which adds the attempt's letter to every file. Gives what it began with."""
    with places.opened(folder.as_uri()) as place, place.working() as sync:
        [began] = {path.read_text() if (path := place.path / name).exists() else "" for name in FILES}
        if not (place.path / "result.json").exists():
            (place.path / "policy").mkdir(exist_ok=True)
            for length in range(len(began) + 1, 3):
                for name in FILES:
                    (place.path / name).write_text(began.ljust(length, letter))
                sync()
            (place.path / "result.json").write_text(began.ljust(2, letter))
    return began


def published(folder):
    return {(folder / name).read_text() for name in (*FILES, "result.json")}


def races(tmp_path):
    """For each request of the first attempt: the folder once a second has finished then, and in the end."""
    for moment in itertools.count():
        folder, count, seen = tmp_path / str(moment), itertools.count(), []

        def overtake(moment=moment, folder=folder, count=count, seen=seen):
            if next(count) == moment:
                work(folder, "b")
                seen.append(published(folder))

        with pytest.MonkeyPatch.context() as patch, suppress(Superseded):
            before_each_request(patch, overtake)
            work(folder, "a")
        if not seen:
            return
        yield seen[0], published(folder)


def test_a_late_attempt_changes_nothing_that_its_successor_has_published(tmp_path):
    outcomes = list(races(tmp_path))
    assert all(then == now and len(now) == 1 for then, now in outcomes)
    assert {text for _, now in outcomes for text in now} == {"bb", "ab", "aa"}


def test_without_the_fence_it_would(tmp_path, monkeypatch):
    monkeypatch.setattr(attempts.Attempt, "check", lambda attempt: attempt._store.files())
    assert any(then != now for then, now in races(tmp_path))


def test_an_attempt_that_dies_at_any_request_leaves_a_whole_state(tmp_path):
    found = []
    for moment in itertools.count():
        count = itertools.count()

        def die(moment=moment, count=count):
            if next(count) >= moment:
                raise SystemExit

        with pytest.MonkeyPatch.context() as patch, suppress(SystemExit):
            before_each_request(patch, die)
            work(tmp_path / str(moment), "a")
            break
        found.append(work(tmp_path / str(moment), "b"))
        assert published(tmp_path / str(moment)) == {found[-1].ljust(2, "b")}
        assert not (tmp_path / str(moment) / ".attempts").exists()
    assert found == sorted(found) and set(found) == {"", "a", "aa"}


def test_a_state_that_was_cut_short_gives_way_to_the_one_before(tmp_path):
    with places.opened(tmp_path.as_uri()) as place, place.working():
        (place.path / "checkpoint.pkl").write_text("whole")
    [state] = tmp_path.glob(".attempts/*/*.zip")
    state.with_stem("9").write_bytes(state.read_bytes()[:-9])
    with places.opened(tmp_path.as_uri()) as place, place.working():
        assert (place.path / "checkpoint.pkl").read_text() == "whole"


def test_training_goes_on_through_an_outage_and_the_result_waits_for_its_end(tmp_path, monkeypatch, caplog):
    count = itertools.count()

    def fail():
        if 4 <= next(count) < 7:
            raise StoreError("no answer")

    before_each_request(monkeypatch, fail)
    work(tmp_path, "a")
    assert caplog.text.count("no answer. Training goes on") == 2
    assert published(tmp_path) == {"aa"}


def entry(folder, make):
    with places.opened(folder.as_uri()) as place:
        return place.once("entry", lambda path: path.read_bytes() if path.exists() else None, make)


def test_all_get_one_cache_entry_though_its_maker_was_thought_dead(tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "DEAD_SECONDS", 0)
    kept = set()
    for moment in itertools.count():
        folder, count, seen = tmp_path / str(moment), itertools.count(), []

        def overtake(moment=moment, folder=folder, count=count, seen=seen):
            if next(count) == moment:
                seen.append(entry(folder, lambda: b"second"))

        with pytest.MonkeyPatch.context() as patch:
            before_each_request(patch, overtake)
            first = entry(folder, lambda: b"first")
        if not seen:
            break
        assert [first] == seen == [(folder / "entry").read_bytes()]
        kept.add(first)
    assert kept == {b"first", b"second"}


def test_others_wait_for_a_living_maker_and_not_for_a_failed_one(tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "DEAD_SECONDS", float("inf"))
    with pytest.raises(ZeroDivisionError):
        entry(tmp_path, lambda: 1 / 0)
    found, looks = [], threading.Semaphore(0)
    other = threading.Thread(target=lambda: found.append(entry(tmp_path, lambda: b"needless")))
    before_each_request(monkeypatch, lambda: threading.current_thread() is other and looks.release())

    def make():
        other.start()
        assert all(looks.acquire(timeout=60) for _ in range(20))
        return b"made"

    assert entry(tmp_path, make) == b"made"
    other.join()
    assert found == [b"made"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".attempts", "entry"]

import json
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import testbed
from envs.errors import InputError, warn_once
from envs.finite import arrays
from envs.finite.instances import KEYS, from_arrays, load
from tests.support import CASES

TABULAR = json.loads((CASES / "two-state.json").read_text())
LINEAR = json.loads((CASES / "detour.json").read_text())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": [[0.25, 1.0]]}, "'rewards' has S = 1, but 'initial' has 2"),
        ({"rewards": [[0.25, 1.0], [0.6]]}, "'rewards' has rows of different lengths"),
        ({"rewards": [[0.25, float("nan")], [0.6, 1]]}, "'rewards' holds NaN"),
        ({"rewards": [["0.25", 1], [0.6, 1]]}, "'rewards' must hold only numbers"),
        ({"rewards": [0.25, 1]}, r"'rewards' has shape \(2,\), but needs \(\[H\] S A\)"),
        (
            {"transitions": [[[1, 0], [0, 0.9]], [[0, 1], [1, 0]]]},
            "sums to 0.9 instead of 1 at H=0, S=0, A=1",
        ),
        ({"transitions": [[[1.5, -0.5], [0, 1]], [[0, 1], [1, 0]]]}, "negative probability"),
        ({"initial": [0.5, 0.4]}, "'initial' sums to 0.9"),
        ({"target": [0, 2]}, "'target' holds 2, but takes whole numbers from 0 to 1"),
        ({"target": [0, 0.5]}, "'target' holds 0.5"),
        ({"target": [[0, 0]] * 3}, "'target' has H = 3, but 'horizon' has 2"),
        ({"horizon": None}, "'horizon' is missing"),
        ({"horizon": 10**9}, "from 1 to 10000"),
        ({"reward": 1}, "Did you mean 'rewards'"),
        ({"rewards_axes": "S S"}, r"'rewards_axes' is 'S S', but must hold \[H\] S A"),
        ({"rewards_axes": "H S A"}, r"'rewards' has shape \(2, 2\), but 'rewards_axes' is 'H S A'"),
        ({"rewards_axes": 3}, "'rewards_axes' must be text"),
        ({"allowed_axes": "A S"}, "'allowed_axes' is given without 'allowed'"),
        ({"theta": [1]}, "give either"),
        ({"terminal": [True, False]}, "starts an episode in a state that is 'terminal'"),
        ({"allowed": [[0, 1], [1, 1]]}, "'target' is not 'allowed' at H=0, S=0"),
        ({"allowed": [[0, 0], [1, 1]], "target": None}, "'allowed' leaves no action"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, change, cause):
    path = tmp_path / "my task.json"
    path.write_text(json.dumps(TABULAR | change))
    with pytest.raises(InputError, match=f"my task.json: .*{cause}"):
        load(path)


def test_linear_transitions_must_be_distributions():
    with pytest.raises(InputError, match="'features' times 'mu' sums to 2"):
        from_arrays(LINEAR | {"mu": 2 * np.array(LINEAR["mu"])})
    with pytest.raises(InputError, match="negative probability"):
        from_arrays(LINEAR | {"mu": np.array(LINEAR["mu"]) + np.array([-0.1, 0.1, 0, 0])})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "tâche 1.JSON"
    path.write_bytes(json.dumps(TABULAR, indent=1).replace("\n", "\r\n").encode(encoding))
    assert testbed.certify(path).epsilon == pytest.approx(1.65509, abs=1e-4)


@pytest.mark.parametrize("name", ["planted-attackable", "planted-robust", "lake-8x8-slippery"])
@pytest.mark.parametrize("spoil", [lambda a: a.astype(np.float32), lambda a: a.round(6), np.asfortranarray])
def test_rounded_arrays_give_the_same_margin(name, spoil):
    content = dict(np.load(CASES / f"{name}.npz"))
    spoilt = {key: spoil(array) if array.dtype.kind == "f" else array for key, array in content.items()}
    assert testbed.certify(spoilt, critical_budget=False).epsilon == pytest.approx(
        testbed.certify(content, critical_budget=False).epsilon, abs=1e-4
    )


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.savez(tmp_path / "inside.npz", initial=np.array([Trap()]))
    (tmp_path / "bare.npz").write_bytes(pickle.dumps(Trap()))
    for name in ("inside.npz", "bare.npz"):
        with pytest.raises(InputError, match="cannot be read"):
            load(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_size_is_checked_before_decompressing(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("initial.npy", bytes(2000))
    with pytest.raises(InputError, match="limit is 1,000"):
        load(tmp_path / "big.npz")


def test_a_repeated_key_is_ambiguous(tmp_path):
    (tmp_path / "a.json").write_text('{"horizon": 1, "horizon": 2}')
    with pytest.raises(InputError, match="'horizon' is given more than once"):
        load(tmp_path / "a.json")


LEAVES = st.none() | st.booleans() | st.integers(-2, 3) | st.integers() | st.floats() | st.text(max_size=2)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("a"), inner)
)


def assert_sound_or_refused(read):
    try:
        mdp = read().model
    except InputError as error:
        assert len(str(error)) > 10
    else:
        assert np.isfinite(mdp.rewards()).all()
        assert mdp.initial.sum() == pytest.approx(1)


@given(
    st.sampled_from([TABULAR, LINEAR]), st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2)
)
def test_malformed_content_gets_only_clear_errors(content, change):
    assert_sound_or_refused(lambda: from_arrays(content | change))


@given(
    st.sampled_from(["two-state.json", "lake-8x8.npz", "planted-robust.npz"]),
    st.floats(0, 1),
    st.binary(max_size=4),
)
def test_damaged_files_get_only_clear_errors(tmp_path_factory, name, where, junk):
    data, path = (CASES / name).read_bytes(), tmp_path_factory.getbasetemp() / name
    cut = int(where * len(data))
    path.write_bytes(data[:cut] + junk + data[cut + len(junk) :] * bool(junk))
    assert_sound_or_refused(lambda: load(path))


def read(name, **more):
    warn_once.cache_clear()
    return from_arrays(json.loads((CASES / "faults" / name).read_text()) | more).model


def test_a_file_can_name_its_axes(caplog):
    forest = read("forest_action_first.json", transitions_axes="A S S")
    assert forest.mu[0].tolist() == [[0.1, 0.9], [1, 0], [0.1, 0.9], [1, 0]]
    by_outcome = read("rewards_sas.json", transitions_axes="S A S", rewards_axes="S A S")
    assert by_outcome.rewards() == pytest.approx(np.array([[[0, 13 / 15], [4 / 15, 1 / 6]]] * 2))
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "doubt"),
    [
        ("forest_action_first.json", "'transitions' was read as S A S, but its shape also fits A S S"),
        ("rewards_sas.json", "'rewards' was read as H S A, but its shape also fits S A S"),
    ],
)
def test_a_shape_with_two_readings_is_pointed_out(name, doubt, caplog):
    read(name)
    assert doubt in caplog.text


@pytest.mark.parametrize("name", ["planted-robust", "lake-8x8-slippery"])
def test_axes_in_any_order_give_the_same_task(name, tmp_path):
    content = dict(np.load(CASES / f"{name}.npz"))
    turned = dict(content)
    for key, axes in {"features": "HSAd", "mu": "HdS", "transitions": "HSAS", "rewards": "HSA"}.items():
        if key in content:
            second_last = content[key].ndim - 2
            names = list(axes[-content[key].ndim :])
            turned[key] = np.moveaxis(content[key], second_last, 0)
            turned[f"{key}_axes"] = " ".join([names.pop(second_last), *names])
    np.savez(tmp_path / "turned.npz", **turned)
    ours, theirs = load(tmp_path / "turned.npz").model, from_arrays(content).model
    assert ours.mu == pytest.approx(theirs.mu)
    assert ours.rewards() == pytest.approx(theirs.rewards())

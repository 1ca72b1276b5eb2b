import os

from victims.stale_kernels import forget_stale_kernels


def test_only_kernels_older_than_a_source_are_dropped(tmp_path):
    (tmp_path / "__pycache__").mkdir()
    for name, time in {
        "__init__.py": 1,
        "__pycache__/old.nbi": 2,
        "callee.py": 3,
        "__pycache__/new.nbi": 4,
    }.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time))
    forget_stale_kernels(tmp_path / "__init__.py")
    assert [path.name for path in tmp_path.glob("*/*.nbi")] == ["new.nbi"]

"""The source stays easy to find one's way in."""

import ast
import re
from collections import Counter, defaultdict

from tests.support import PACKAGES, ROOT

MODULES = sorted(file.relative_to(ROOT) for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
CAMEL_CASE = re.compile(r"[A-Z]\w*[a-z]\w*")


def public_types(source):
    """Its classes and its aliases. A type variable is neither."""
    for node in ast.parse(source).body:
        match node:
            case ast.ClassDef(name=name) if not name.startswith("_"):
                yield name
            case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar"))):
                pass
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if CAMEL_CASE.fullmatch(name):
                    yield name


def test_classes_and_aliases_count_as_types():
    source = (
        "class PPO: ...\nclass _Own: ...\nRow = int\nUnit: TypeAlias = str\nLIMIT = 1\nAny_ = TypeVar('Any_')"
    )
    assert list(public_types(source)) == ["PPO", "Row", "Unit"]


def test_no_two_public_types_share_a_name():
    homes = defaultdict(list)
    for module in MODULES:
        for name in public_types((ROOT / module).read_text()):
            homes[name].append(module.as_posix())
    assert homes["Ledger"] == ["testbed/accounting/ledger.py"]
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_no_folder_has_more_than_a_dozen_modules():
    counts = Counter(module.parent.as_posix() for module in MODULES if module.name != "__init__.py")
    assert counts.keys() >= set(PACKAGES)
    assert {folder: count for folder, count in counts.items() if count > 12} == {}

"""Imports point one way. Those inside functions and those for typing count too."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import sparsedsl

# Each may import those before it. `__init__` is the public interface, on which the rest are built.
LAYERS = """
    arrays errors options size_limits kernels storage moved structure linalg atoms language losses penalties
    form compiler certificate solvers plot problem selection checks bridge __init__ metrics sklearn coding multitask
"""
ORDER = LAYERS.split()

# What lies above the public interface may also read input, and tell the language's objects apart.
SHARED = """
    arrays errors options size_limits storage.labels storage.reading
    language.constraints language.expressions language.penalty language.terms
"""
BEYOND_THE_INTERFACE = {
    "metrics": "structure.taxonomy",
    "sklearn": "problem.predictor problem.stream selection.levels selection.threshold storage.tensors",
    "coding": "kernels.dictionary kernels.threads kernels.topics selection.each sklearn.base",
    "multitask": "selection.notices sklearn.base",
}


class Import(NamedTuple):
    """Modules are named from within the package."""

    source: str
    target: str
    name: str


def statements(tree):
    return (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))


def short(module):
    return module.removesuffix(".__init__").partition(".")[2] or "__init__"


def read_imports():
    root = Path(sparsedsl.__file__).parent
    files = {".".join(file.relative_to(root.parent).with_suffix("").parts): file for file in root.rglob("*.py")}
    found = []
    for module, file in files.items():
        for statement in statements(ast.parse(file.read_text("utf-8"))):
            for name in (alias.name for alias in statement.names):
                target = name
                if isinstance(statement, ast.ImportFrom):
                    target = resolve_name("." * statement.level + (statement.module or ""), module.rpartition(".")[0])
                    target = f"{target}.{name}" if f"{target}.{name}" in files else target
                if target.partition(".")[0] == "sparsedsl":
                    found.append(Import(short(module), short(target), name))
    return {short(module) for module in files}, found


MODULES, IMPORTS = read_imports()


def layer(module):
    return module.partition(".")[0]


def test_each_part_of_the_package_has_a_place():
    assert {layer(module) for module in MODULES} == set(ORDER)


def test_a_layer_imports_only_earlier_ones():
    assert [own for own in IMPORTS if ORDER.index(layer(own.target)) > ORDER.index(layer(own.source))] == []


def test_no_modules_import_each_other():
    needs = {module: set() for module in MODULES}
    for own in IMPORTS:
        needs[own.source].add(own.target)
    assert set(TopologicalSorter(needs).static_order()) == MODULES


def test_the_compiler_and_the_solvers_know_no_built_in_term():
    """So a user's own loss or penalty can do all that a built-in one can."""
    inner = [own for own in IMPORTS if layer(own.source) in ("form", "compiler", "certificate", "solvers")]
    named = {(own.source, own.name) for own in inner if layer(own.target) in ("losses", "penalties")}
    makers = {"solvers.workers.local", "compiler.presolve.residuals", "compiler.presolve.simplices"}
    assert {source for source, _ in named} == makers


def test_the_solvers_see_only_the_normal_form():
    inner = [own for own in IMPORTS if layer(own.source) in ("certificate", "solvers")]
    assert [own for own in inner if layer(own.target) == "compiler"] == []


def test_estimators_are_built_on_the_public_interface():
    for part, allowed in BEYOND_THE_INTERFACE.items():
        inside = [own for own in IMPORTS if layer(own.source) == part and layer(own.target) not in (part, "__init__")]
        assert {own.target for own in inside} - set(SHARED.split()) == set(allowed.split())
        assert [own for own in inside if own.name in sparsedsl.__all__] == []


def test_no_module_imports_another_ones_private_name():
    assert [own for own in IMPORTS if own.name.startswith("_")] == []


def test_no_module_reaches_into_the_private_members_of_another():
    """A subclass may use those that it inherits."""
    published = {"_replace", "_fields", "_getvalue"}  # of NamedTuple, and of numba's structures
    for file in Path(sparsedsl.__file__).parent.rglob("*.py"):
        defined, used = set(), set()
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef):
                defined.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.add(node.id)
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                (defined if ast.unparse(node.value) in ("self", "cls", "super()") else used).add(node.attr)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
                owner, name = map(ast.unparse, node.args[:2])
                used |= {name[1:-1]} if re.match("'_[a-z]", name) and owner != "self" else set()
        assert used - defined - published == set(), file.name

"""Partita changes other libraries only as its table says, and only for itself."""

import ast
import contextlib
import functools
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import accelerate
import pytest
import torch
import torch.nn.functional as F
import transformers
from comparison import assert_matches, options_for, results_and_gradients
from models import mlp
from patch_cases import CASES, Region, named, whole
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint

import partita
from partita import patches
from partita.patches import TABLE, When, tracer, versions
from partita.patches.changes import Add, Replace, find
from partita.patches.patch import Patch

PACKAGE = Path(partita.__file__).parent


@pytest.fixture(autouse=True)
def _installed_afterwards():
    yield
    patches.uninstall()
    patches.install()


@contextlib.contextmanager
def left_out(name):
    patch = TABLE[name]
    with pytest.MonkeyPatch.context() as undo:
        undo.setattr(patch, "changes", ())
        patches.uninstall()
        patches.install()
        yield
    patches.uninstall()
    patches.install()


@pytest.fixture
def just_imported():
    """Dynamo has yet to look up the back end's name."""
    patches.uninstall()
    registry = torch._dynamo.backends.registry
    registry._COMPILER_FNS.pop("partita", None)
    registry._BACKENDS["partita"] = tracer.entry_point()


def test_every_patch_has_a_case():
    assert CASES.keys() == TABLE.keys()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TABLE)
def test_a_patch_is_still_needed(name, monkeypatch):
    """If this fails for want of a fault, delete the patch, or say `before` which release."""
    patch = TABLE[name]
    pytest.importorskip(patch.library)
    patches.install()
    CASES[name]()
    if not patch.is_needed:
        return
    torch.compiler.reset()
    for change in patch.changes if patch.when is When.IMPORTED else ():
        monkeypatch.delitem(find(change.target), change.key)
    with left_out(name), pytest.raises(Exception):  # noqa: B017
        CASES[name]()


# Nothing else changes other libraries.


def places_of_our_functions():
    """Where the modules of other libraries, and their classes, hold a function of Partita's."""

    def is_ours(value):
        value = value.__func__ if type(value) is staticmethod else value
        return type(value) is types.FunctionType and value.__code__.co_filename.startswith(folder)

    folder, places = f"{PACKAGE}/", set()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("torch", "accelerate", "transformers", "bitsandbytes"):
            classes = [x for x in list(vars(module).values()) if issubclass(type(x), type)]
            for owner in (module, *(x for x in classes if "partita" not in str(x.__module__))):
                places |= {(owner, key) for key, x in list(vars(owner).items()) if is_ours(x)}

    # A module that is imported later may take a replacement by name from where it stands.
    changes = (change for patch in TABLE.values() if patch.applies for change in patch.changes)
    listed = {change.place for change in changes if isinstance(change, Replace)}

    def is_imported(owner, key):
        home = sys.modules.get(vars(owner)[key].__module__)
        return (owner, key) not in listed and (home, key) in listed

    return {place for place in places if not is_imported(*place)}


def test_what_lasts_is_what_the_table_lists():
    results_and_gradients(named(mlp(1)), [torch.ones(2, 8)])
    results_and_gradients(partita.compile(mlp(1), target="host"), [torch.ones(2, 8)])
    lasting = [x for x in TABLE.values() if x.when is When.INSTALLED and x.applies]
    listed = {x.place for patch in lasting for x in patch.changes if isinstance(x, Replace)}
    assert places_of_our_functions() == listed
    patches.uninstall()
    assert not places_of_our_functions()


def changes_in(path):
    """The expressions in a source file that would change what it has imported from elsewhere."""
    tree = ast.parse(path.read_text())
    foreign = {"aten"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and "partita" not in ast.unparse(node):
            foreign |= {(x.asname or x.name).partition(".")[0] for x in node.names}

    def is_foreign(node):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "vars":
            return is_foreign(node.args[0])
        if isinstance(node, ast.Attribute | ast.Subscript):
            return is_foreign(node.value)
        return isinstance(node, ast.Name) and node.id in foreign

    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript):
            is_written = not isinstance(node.ctx, ast.Load) and is_foreign(node)
            is_table = getattr(node, "attr", None) in ("py_kernels", "py_impl", "meta_path")
            if is_written or is_table or ast.unparse(node).startswith("mock."):
                yield ast.unparse(node)
        elif isinstance(node, ast.Call):
            function = ast.unparse(node.func)
            if function == "torch.library.register_fake" or (
                function in ("setattr", "delattr") and is_foreign(node.args[0])
            ):
                yield ast.unparse(node)


def test_no_source_outside_the_table_patches():
    sources = (x for x in PACKAGE.rglob("*.py") if x.parent.name != "patches")
    found = {change for path in sources for change in changes_in(path)}
    # These are no patches, but state that every tracer, or back end, keeps up to date.
    assert not found - {"torch.compiler._is_compiling_flag", "counters['aot_autograd']['total']"}


IMPORT = """
import accelerate, torch, partita
from partita import patches
assert not patches._installed and "partita" in torch.compiler.list_backends()
assert accelerate.utils.DynamoBackend("PARTITA")
import test_patches
assert not test_patches.places_of_our_functions()
"""


@pytest.mark.exhaustive
def test_importing_only_registers_the_name():
    paths = [str(PACKAGE.parent), str(Path(__file__).parent)]
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = {paths}{IMPORT}"], check=True
    )


def test_importing_needs_no_pytorch():
    script = "import partita, partita.native.owners; assert 'compile' in dir(partita)"
    prologue = f"import sys; sys.path[0] = {str(PACKAGE.parent)!r}; sys.modules['torch'] = None"
    subprocess.run([sys.executable, "-c", f"{prologue}; {script}"], check=True)


@pytest.mark.usefixtures("just_imported")
@torch.no_grad()
def test_the_back_ends_first_trace_has_the_patches():
    model, x = accelerate.cpu_offload(mlp(1), "cpu"), torch.ones(2, 8)
    assert_matches(named(model)(x), model(x))


# All or none.


def test_what_is_missing_is_named_and_nothing_is_installed(monkeypatch):
    patches.uninstall()
    graph_class = torch._dynamo.output_graph.OutputGraph
    monkeypatch.delattr(graph_class, "remove_tensorify_specialized_graphargs")
    logger_class = torch._dynamo.variables.misc.LoggingLoggerVariable
    monkeypatch.setattr(logger_class, "call_method", lambda self, call: None)
    monkeypatch.delattr(torch._functorch.compile_utils, "rand_ops")
    with pytest.raises(partita.Error) as raised:
        partita.compile(mlp(1))(torch.ones(2, 8))
    for name in ("OutputGraph.remove_tensorify", "call_method with 5 positional", "rand_ops"):
        assert name in str(raised.value)
    assert not places_of_our_functions()
    monkeypatch.undo()


def test_a_change_that_fails_undoes_those_before_it(monkeypatch):
    patches.uninstall()
    before = torch.Tensor.register_hook
    failing = Add("torch:__dict__", "nothing", lambda: 1 / 0)
    monkeypatch.setitem(TABLE, "failing", Patch(When.INSTALLED, "", failing))
    with pytest.raises(ZeroDivisionError):
        patches.install()
    assert torch.Tensor.register_hook is before
    monkeypatch.undo()


def test_a_library_that_is_imported_later_is_patched(monkeypatch):
    patches.uninstall()
    before = accelerate.hooks.AlignDevicesHook.pre_forward
    with monkeypatch.context() as hidden:
        hidden.delitem(sys.modules, "accelerate")
        compiled = named(accelerate.cpu_offload(mlp(1), "cpu"))
        patches.install()
        assert accelerate.hooks.AlignDevicesHook.pre_forward is before
    with torch.no_grad():
        assert compiled(torch.ones(2, 8)).shape == (2, 8)


@pytest.mark.parametrize("as_back_end", [False, True])
@pytest.mark.usefixtures("just_imported")
@torch.no_grad()
def test_a_4_bit_layer_may_be_hooked_before_the_first_compilation(as_back_end):
    layer = pytest.importorskip("bitsandbytes").nn.Linear4bit(64, 8)
    model, x = nn.Sequential(layer).to("cpu"), torch.randn(1, 64)
    accelerate.dispatch_model(model, {"0": "cpu"}, force_hooks=True)
    compiled = (named if as_back_end else partita.compile)(model, target="host", strict=True)
    assert_matches(compiled(x), model(x))


# Versions.


@pytest.mark.parametrize(
    ("version", "warnings"),
    [("2.9.1", 1), (f"{versions.OLDEST}.0", 0), (f"{versions.NEWEST}.1+cpu", 0), ("3.0.0a0", 1)],
)
def test_an_untested_release_gets_one_warning(version, warnings, monkeypatch, recwarn):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(patches.os, "register_at_fork", lambda **_: None)
    afresh = functools.cache(patches._on_first_use.__wrapped__)
    monkeypatch.setattr(patches, "_on_first_use", afresh)
    for _ in range(2):
        patches.uninstall()
        patches.install()
    assert sum(f"PyTorch {version}" in str(x.message) for x in recwarn) == warnings


def test_the_package_requires_the_oldest_release():
    if not (path := PACKAGE.parents[1] / "pyproject.toml").exists():
        pytest.skip("needs a checkout")
    assert f"torch>={versions.OLDEST}" in tomllib.loads(path.read_text())["project"]["dependencies"]


# Other back ends.


def what_another_back_end_sees():
    """The graphs and the settings of programs for which Partita's patches would matter."""
    seen, logger = [], transformers.logging.get_logger(__name__)

    def note(graph, inputs):
        configs = (torch._dynamo.config, torch._functorch.config, torch._inductor.config)
        settings = [
            {name: getattr(config, name) for name in change.values}
            for patch in TABLE.values()
            for change in patch.changes
            for config in configs
            if getattr(change, "target", None) == config.__name__
        ]
        fakes = [node.meta.get("val") for node in graph.graph.nodes]
        strides = [str(x.stride()) for x in fakes if isinstance(x, torch.Tensor)]
        seen.append(([str(node.target) for node in graph.graph.nodes], strides, settings))
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

    def function(x, at, index):
        logger.info_once("traced")
        y = checkpoint(F.scaled_dot_product_attention, x, x, x, use_reentrant=False)
        return y[:, at], x[:, :, :, index], regions(F.one_hot(index, 8).float())

    torch.compiler.reset()
    regions = nn.Sequential(Region(8, 8), Region(8, 8))
    backend = aot_autograd(fw_compiler=note)
    compiled, limited = (torch.compile(f, backend=backend) for f in (function, lambda x, t: x + 1))
    with torch.no_grad():
        for at in (2, 3):
            compiled(torch.ones(1, 5, 2, 2), at, torch.ones(2, 3, dtype=torch.int64).t())
        for count in range(10):
            limited(torch.ones(1), "a" * count)
    return seen


def test_another_back_end_is_the_same_before_and_after():
    patches.uninstall()
    before = what_another_back_end_sees()
    patches.install()
    for compiled in (named(lambda x: x + 1), whole(lambda x: x + 2)[0]):
        compiled(torch.ones(2))
    assert what_another_back_end_sees() == before


def test_another_back_end_keeps_its_settings_within_a_call():
    limits = []

    def backend(graph, inputs):
        limits.append(torch._dynamo.config.recompile_limit)
        return graph.forward

    doubling = torch.compile(lambda x: x * 2, backend=backend)
    inner = torch.compiler.disable(lambda x: doubling(x))
    with pytest.warns(UserWarning, match="Python runs between"):
        partita.compile(lambda x: inner(x + 1), target="host")(torch.ones(2))
    assert limits == [torch._dynamo.config.recompile_limit]


def test_the_back_end_keeps_a_limit_that_the_user_has_chosen():
    compiled = named(lambda x, text: x[len(text)])
    with torch._dynamo.config.patch(recompile_limit=1):
        compiled(torch.ones(2), "")
        with pytest.raises(Exception, match=r"(?i)limit|fullgraph"):
            compiled(torch.ones(2), "a")


@pytest.mark.parametrize("as_back_end", [False, True])
def test_each_region_trains_its_own_weights_on_its_own_device(as_back_end, one_target):
    model, x = nn.Sequential(*(Region(4, 4) for _ in range(4))), torch.randn(3, 4)
    expected = results_and_gradients(model, [x])
    options = options_for(one_target) | {"device_map": {"0": 0, "1": 0, "2": 1, "3": 1}}
    compiled = (named if as_back_end else partita.compile)(model, strict=True, **options)
    assert_matches(results_and_gradients(compiled, [x]), expected)
    report = partita.last_report() if as_back_end else compiled.report()
    assert [report.placement[f"{n}.weight"] for n in range(4)] == [(0,), (0,), (1,), (1,)]
    assert all(device.kernels for device in report.devices)

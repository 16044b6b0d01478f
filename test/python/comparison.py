"""Comparisons with eager PyTorch, which defines every answer."""

import copy
import os
import re
import shutil
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import partita

# (rtol, atol): room for another order of summation, not for another dtype.
TOLERANCES = {
    torch.float64: (1e-9, 1e-10),
    torch.float32: (1e-4, 1e-5),
    torch.float16: (2e-3, 1e-3),
    torch.bfloat16: (1.6e-2, 1e-2),
}
# For the relative error of a whole model's output, in the 2-norm.
MODEL_TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}

_MOVES_DATA_ONLY = re.compile(
    r"aten::_?(empty.*|as_strided|view|alias|detach|permute|select|slice|to|to_copy|copy_|clone"
    r"|contiguous|lift_fresh)$"
)


def options_for(target, devices=2):
    """Keywords that run `devices` logical devices on however many GPUs there are."""
    if target != "cuda":
        return {"target": target}
    gpus = torch.cuda.device_count()
    return {"target": target, "devices": [device % gpus for device in range(devices)]}


def compile_strictly(model, target, device_map=None, **options):
    return partita.compile(model, device_map, strict=True, **options_for(target, 8) | options)


def with_comparable_dropout(model, target):
    """Turns dropout off for `cuda`, whose generator draws other masks than the reference's."""
    for module in model.modules() if target == "cuda" else ():
        for name, value in vars(module).items():
            is_rate = "dropout" in name or (name == "p" and isinstance(module, torch.nn.Dropout))
            if is_rate and isinstance(value, float):
                setattr(module, name, 0.0)
    return model


def assert_matches(actual, expected):
    """Compares nested results element by element. Integers and booleans must be equal."""
    actual_leaves, actual_structure = pytree.tree_flatten(actual)
    expected_leaves, expected_structure = pytree.tree_flatten(expected)
    assert actual_structure == expected_structure
    for index, (got, wanted) in enumerate(zip(actual_leaves, expected_leaves)):
        if not isinstance(wanted, torch.Tensor):
            assert got == wanted
            continue
        rtol, atol = TOLERANCES.get(wanted.dtype.to_real(), (0, 0))
        torch.testing.assert_close(
            got.cpu(),
            wanted,
            rtol=rtol,
            atol=atol,
            equal_nan=True,
            msg=lambda text, index=index: f"result {index}: {text}",
        )


def assert_close_in_norm(actual, expected, tolerance=None):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = tolerance or MODEL_TOLERANCES[expected.dtype]
    actual, expected = actual.detach().cpu().double(), expected.detach().double()
    assert (actual - expected).norm() / expected.norm().clamp_min(1e-6) <= tolerance


def check_function(function, target, *calls, **options):
    """Compiles a function or a module strictly, and compares each call, a tuple of arguments."""
    reference = copy.deepcopy(function)
    compiled = compile_strictly(function, target, **options)
    with torch.no_grad():
        for args in calls:
            expected = reference(*copy.deepcopy(args))
            assert_matches(compiled(*args), expected)
    return compiled


def results_and_gradients(function, args):
    """The gradients are those of a seeded sum of the results, by the floats among the arguments
    and by a module's parameters."""
    args = [x.detach().requires_grad_(x.is_floating_point() or x.is_complex()) for x in args]
    leaves = [x for x in args if x.requires_grad]
    leaves += function.parameters() if isinstance(function, torch.nn.Module) else []
    results = pytree.tree_leaves(function(*args))
    generator, trained = torch.Generator().manual_seed(0), [x for x in results if x.requires_grad]
    weights = [torch.randn(x.shape, generator=generator).to(x) for x in trained]
    return [*results, *torch.autograd.grad(trained, leaves, weights, materialize_grads=True)]


def check_gradients(function, target, *calls):
    """`check_function`, for both passes."""
    reference, compiled = copy.deepcopy(function), compile_strictly(function, target)
    for args in calls:
        expected = results_and_gradients(reference, args)
        assert_matches(results_and_gradients(compiled, args), expected)
    return compiled


def computed_by_partita(call):
    """Calls twice, and returns the second result, for which PyTorch may only move data."""
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = call()
    operators = {event.name for event in profile.events() if event.name.startswith("aten::")}
    assert not {name for name in operators if not _MOVES_DATA_ONLY.match(name)}
    return result


def tool(name):
    """The path of a command-line tool, in the package or in the checkout's build."""
    package = Path(partita.__file__).parent
    folders = [package / "bin", package.parents[1] / "build" / "bin", *os.get_exec_path()]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))

"""Chooses which of PyTorch's decompositions reduce operators to those that have rules."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._ops import OpOverload

from partita.importer.preconditions import has_preconditions, with_preconditions
from partita.importer.registry import has_rule
from partita.importer.rules import DECOMPOSITIONS, RULES

aten = torch.ops.aten

# Those that core ATen keeps whole, or leaves out.
_FURTHER = (
    aten._addmm_activation,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
    aten._log_softmax,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.addmv,
    aten.as_strided_copy,
    aten.batch_norm_backward,
    aten.dist,
    aten.elu,
    aten.hardtanh,
    aten.ldexp,
    aten.leaky_relu,
    aten.linalg_vector_norm,
    aten.narrow_copy,
    aten.native_batch_norm,
    aten.new_empty_strided,
    aten.permute_copy,
    aten.unbind_copy,
    aten.view_copy,
)


@functools.cache
def decomposition_table() -> dict[OpOverload, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        **_core_aten_decompositions_post_autograd(),
        **get_decompositions(_FURTHER),
        **DECOMPOSITIONS,
    }
    table = {operator: function for operator, function in table.items() if not has_rule(operator)}
    with_rules = (attrgetter(name)(torch.ops) for name in RULES if name.startswith("aten."))
    for operator in filter(has_preconditions, [*table, *with_rules]):
        table[operator] = with_preconditions(operator, table.get(operator))
    return table

"""Gives `nccl` process groups to gloo, since the simulator's NCCL stays within one process.

Like NCCL, gloo starts after the current stream, and `wait` orders that stream after it.
"""

from typing import Any

from torch import Tensor
from torch.distributed import distributed_c10d as c10d

_allreduce_coalesced = c10d.ProcessGroup.allreduce_coalesced


class _GlooAsNccl(c10d.ProcessGroupGloo):
    Options: Any = c10d.ProcessGroupNCCL.Options
    NCCLConfig = c10d.ProcessGroupNCCL.NCCLConfig

    def __init__(self, store: Any, rank: int, size: int, options: Any) -> None:
        super().__init__(store, rank, size, timeout=options._timeout)


def _allreduce_in_turn(group: Any, tensors: list[Tensor], *args: Any, **kwargs: Any) -> Any:
    """gloo coalesces only on the CPU."""
    if not (tensors and tensors[0].is_cuda and "nccl" in c10d.get_backend_config(group)):
        return _allreduce_coalesced(group, tensors, *args, **kwargs)
    options = c10d.AllreduceOptions()
    for given in (*args, *kwargs.values()):
        options.reduceOp = given.reduceOp
    for tensor in tensors:
        work = group.allreduce([tensor], options)
        work.wait()
    return work


def replace_nccl() -> None:
    vars(c10d)["ProcessGroupNCCL"] = _GlooAsNccl
    c10d.ProcessGroup.allreduce_coalesced = _allreduce_in_turn  # type: ignore[method-assign, assignment]

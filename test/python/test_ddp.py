"""Runs the checks of ddp_ranks.py in two processes."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

_RANKS = str(Path(__file__).with_name("ddp_ranks.py"))


def _run(commands, checks):
    """`commands` has each process's arguments and its own variables."""
    shared = os.environ | {"OMP_NUM_THREADS": "1", "PARTITA_NUM_THREADS": "1"}
    with contextlib.ExitStack() as stack:
        processes = []
        for command, variables in commands:
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            processes.append(subprocess.Popen(command, env=shared | variables, **options))
            stack.callback(processes[-1].terminate)
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], "\n".join(outputs)
    assert all(f"{check} passed" in outputs[0] for check in checks), outputs[0]


def _run_locally(folder, target, *checks, backend="gloo"):
    group = {"WORLD_SIZE": "2", "RENDEZVOUS": f"file://{folder}/store", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, _RANKS, target, *checks]
    _run([(command, group | {"RANK": str(rank), "BACKEND": backend}) for rank in range(2)], checks)


def test_both_orders_and_a_death(tmp_path):
    _run_locally(tmp_path, "host", "subgraphs", "one_graph", "whole_step", "death")


@pytest.mark.gpus
def test_cuda_tensors_over_gloo(tmp_path):
    _run_locally(tmp_path, "cuda", "one_gpu_each", "subgraphs_on_a_gpu")


@pytest.mark.gpus(2)
def test_cuda_tensors_over_nccl(tmp_path):
    checks = ("one_gpu_each", "two_gpus_each", "whole_step_under_a_default_device")
    _run_locally(tmp_path, "cuda", *checks, backend="nccl")


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["host", "sim"])
def test_everything(target, tmp_path):
    checks = ("subgraphs", "one_graph", "compiled_inside", "gradients_from_python")
    _run_locally(tmp_path, target, *checks, "communication_hook", "buffers", "whole_step", "death")


@contextlib.contextmanager
def _two_machines():
    """Two network namespaces, with a cable between 10.0.0.1 and 10.0.0.2 and no other."""
    names = [f"partita-{os.getpid()}-{node}" for node in range(2)]

    def ip(arguments):
        subprocess.run(["ip", *arguments.split()], check=True, capture_output=True, text=True)

    with contextlib.ExitStack() as stack:
        try:
            for name in names:
                ip(f"netns add {name}")
                stack.callback(ip, f"netns delete {name}")
            ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces: {getattr(error, 'stderr', error)}")
        for node, name in enumerate(names):
            ip(f"-n {name} address add 10.0.0.{node + 1}/24 dev wire")
            for link in ("lo", "wire"):
                ip(f"-n {name} link set {link} up")
        yield names


def _torchrun(node, address, port, checks):
    options = f"--nnodes=2 --node-rank={node} --master-addr={address} --master-port={port}"
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options.split(),
        _RANKS,
        "host",
        *checks,
    ]


@pytest.mark.exhaustive
def test_two_nodes():
    checks = ("subgraphs", "one_graph", "whole_step")
    with _two_machines() as names:
        commands = [
            ["ip", "netns", "exec", name, *_torchrun(node, "10.0.0.1", 29500, checks)]
            for node, name in enumerate(names)
        ]
        _run([(command, {"GLOO_SOCKET_IFNAME": "wire"}) for command in commands], checks)

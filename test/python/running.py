"""Runs MLIR with partita-run, as someone without the Python package would."""

import subprocess

import safetensors.torch
from comparison import options_for, tool


def run_calls(folder, target, calls, *flags, devices=2):
    """The results of each call, a function's name, its inputs and any flags, on one session."""
    command = [tool("partita-run"), "model.mlir", f"--target={target}", *flags]
    if (folder / "model.safetensors").exists():
        command.append("--weights=model.safetensors")
    if gpus := options_for(target, devices).get("devices"):
        command.append(f"--devices={','.join(map(str, gpus))}")
    named = {}
    for number, (function, inputs, *own_flags) in enumerate(calls):
        own = {f"{number}.{index}": x.contiguous().clone() for index, x in enumerate(inputs)}
        command += [f"--function={function}"] if function else []
        command += [f"--input=in.safetensors:{name}" for name in own]
        command += own_flags
        command.append(f"--output=out{number}.safetensors")
        named |= own
    safetensors.torch.save_file(named, folder / "in.safetensors")
    subprocess.run(command, cwd=folder, check=True)
    files = (safetensors.torch.load_file(folder / f"out{n}.safetensors") for n in range(len(calls)))
    return [[results[f"output{index}"] for index in range(len(results))] for results in files]


def run_folder(folder, target, inputs, *flags):
    """The results of the folder's model.mlir."""
    return run_calls(folder, target, [(None, inputs)], *flags)[0]


def run_text(text, folder, target, inputs, *flags):
    (folder / "model.mlir").write_text(text)
    return run_folder(folder, target, inputs, *flags)

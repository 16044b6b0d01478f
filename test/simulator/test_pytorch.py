"""PyTorch's CUDA devices under `./dev on-sim`. The CPU's results are the reference."""

import copy
import os
import subprocess
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from utils import ON_SIM

simulated_cuda = pytest.importorskip("simulated_cuda", reason="needs ./dev on-sim")


def assert_close(actual, expected, **tolerances):
    torch.testing.assert_close(actual, expected, check_device=False, **tolerances)


def run_python(source, **settings):
    command = [sys.executable, "-c", "import torch\n" + textwrap.dedent(source)]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def with_gradients(module, inputs, device):
    module = copy.deepcopy(module).to(device)
    inputs = [x.detach().to(device).requires_grad_(x.is_floating_point()) for x in inputs]
    results = torch.utils._pytree.tree_leaves(module(*inputs))
    sum(result.float().sin().sum() for result in results).backward()
    assert all(result.device == inputs[0].device for result in results)
    return results, [x.grad for x in (*inputs, *module.parameters())], list(module.buffers())


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


LAYERS = {
    "convolution": (lambda: nn.Conv2d(4, 4, 3, groups=2), (2, 4, 6, 6)),
    "batch norm": (lambda: nn.BatchNorm2d(4), (2, 4, 6, 6)),
    "group norm": (lambda: nn.GroupNorm(2, 4), (2, 4, 6)),
    "layer norm": (lambda: nn.LayerNorm(8), (3, 8)),
    "rms norm": (lambda: nn.RMSNorm((2, 8)), (3, 2, 8)),
    "lstm": (lambda: nn.LSTM(4, 6, 2, bidirectional=True), (3, 2, 4)),
    "gru": (lambda: nn.GRU(4, 6), (3, 2, 4)),
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 8, dropout=0), (5, 2, 16)),
    "grid": (lambda: Function(lambda x: F.grid_sample(x, x, align_corners=True)), (1, 3, 4, 2)),
    "scalars": (lambda: Function(lambda x: (x % 0.3).where(x > 0, 2) + 2**x), (7,)),
    "fft": (lambda: Function(lambda x: (torch.fft.fft(x).conj() * x).imag), (8,)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients(name):
    torch.manual_seed(0)
    make, shape = LAYERS[name]
    module, inputs = make(), [torch.randn(shape)]
    actual, expected = (with_gradients(module, inputs, device) for device in ("cuda:1", "cpu"))
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["FLASH", "EFFICIENT", "CUDNN"])
def test_attention(backend):
    torch.manual_seed(0)
    inputs = list(torch.randn(3, 2, 2, 9, 16).half())
    module = Function(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True))
    with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
        actual = with_gradients(module, inputs, "cuda")
    assert_close(actual, with_gradients(module, inputs, "cpu"), rtol=5e-3, atol=5e-3)


def test_attention_drops_the_same_weights_in_both_passes():
    query, key = torch.randn(2, 1, 1, 8, 8, device="cuda")
    value = torch.eye(8, device="cuda").view(1, 1, 8, 8).requires_grad_()
    weights = F.scaled_dot_product_attention(query, key, value, dropout_p=0.5)
    weights.backward(value.detach())
    assert (weights == 0).any()
    assert_close(value.grad, weights.mT)


def test_autocast_is_that_of_the_gpu():
    x = torch.randn(4, 4, device="cuda")
    with torch.autocast("cpu"):
        assert (x @ x).dtype == torch.float32
    with torch.autocast("cuda"):
        assert (x @ x).dtype == torch.float16
        assert_close((x @ x).softmax(0), (x @ x).float().cpu().softmax(0))


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}], ids=str)
def test_optimizers(options):
    weights = [torch.ones(5, device=name, requires_grad=True) for name in ("cuda", "cuda:1", "cpu")]
    optimizers = torch.optim.AdamW(weights[:2], **options), torch.optim.AdamW(weights[2:])
    for gradient in torch.randn(3, 5):
        for weight in weights:
            weight.grad = gradient.to(weight.device)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(weights[:2], [weights[2]] * 2)


def test_bitsandbytes():
    bnb = pytest.importorskip("bitsandbytes")
    layer = bnb.nn.Linear4bit(64, 32, bias=False, compute_dtype=torch.float32, quant_type="nf4")
    weight = layer.weight.data.clone()
    decoded = layer.cuda()(torch.eye(64, device="cuda")).T
    # NF4's widest step is 0.3 of a block's largest weight.
    assert_close(decoded, weight, rtol=0, atol=0.16 * weight.abs().max().item())


def test_dynamo_does_not_compile_the_kernels():
    graphs = []

    def record(graph, _inputs):
        graphs.append(graph)
        return graph

    @torch.compile(backend=record)
    def function(x):
        return x.cos().nonzero().tolist()

    assert function(torch.zeros(2, device="cuda")) == [[0], [1]]
    assert len(graphs) == 1


def test_generators_are_the_gpus_own():
    torch.manual_seed(3)
    on_cpu, first, second = torch.get_rng_state(), *(torch.rand(9, device="cuda") for _ in range(2))
    assert torch.equal(torch.get_rng_state(), on_cpu)
    assert not torch.equal(first, second)
    assert not torch.equal(first.cpu(), torch.rand(9))
    generator = torch.Generator("cuda").manual_seed(3)
    assert torch.equal(torch.rand(9, device="cuda", generator=generator), first)
    with pytest.raises(RuntimeError, match="'cuda' device type for generator"):
        torch.rand(9, device="cuda", generator=torch.Generator())


def test_copies_between_devices():
    x = torch.randn(4, 6)
    pinned = x.pin_memory()
    assert pinned.is_pinned()
    assert not x.is_pinned()
    there = pinned.to("cuda:1", non_blocking=True)
    wide = torch.zeros(6, 8, dtype=torch.float64, device="cuda:0")
    wide[:, ::2] = there.T
    assert_close(wide[:, ::2].cpu(), x.T.double())
    assert not wide[:, 1::2].any()


def test_results_go_to_out_arguments():
    x, out = torch.arange(6.0, device="cuda"), torch.empty(0, device="cuda")
    assert torch.mul(x, 2, out=out) is out
    assert out.tolist() == [0, 2, 4, 6, 8, 10]
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_devices_do_not_mix(other):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        torch.ones(2, device="cuda:0") + torch.ones(2, device=other)


def test_what_is_not_covered_raises():
    with pytest.raises(NotImplementedError, match=r"no stand-in.*batch_norm_stats"):
        torch.batch_norm_stats(torch.ones(2, 2, device="cuda"), 1e-5)
    with pytest.raises(RuntimeError, match="not supported"):
        torch.cuda._sleep(1)


def test_memory_is_counted_and_runs_out():
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(1)
    assert total == torch.cuda.get_device_properties(1).total_memory
    held = torch.empty(64 << 20, dtype=torch.uint8, device="cuda:1")
    assert torch.cuda.mem_get_info(1)[0] == free - held.nbytes
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(free, dtype=torch.uint8, device="cuda:1")
    assert held[:2].zero_().tolist() == [0, 0]


def test_host_waits_are_counted():
    x, pinned = torch.ones(3, device="cuda"), torch.ones(3).pin_memory()

    def count(work):
        before = simulated_cuda.host_waits()
        work()
        return simulated_cuda.host_waits() - before

    assert count(lambda: (x + pinned.cuda(non_blocking=True)).to("cuda:1")) == 0
    for work in (x.cpu, x.nonzero, x[0].item, pinned.cuda, lambda: x[x > 0]):
        assert count(work) == 1


def test_graphs_replay_operators():
    x, total, layer = torch.ones(2, 4, device="cuda"), torch.zeros(2, 4).cuda(), nn.Linear(4, 4)
    on_gpu, graph = copy.deepcopy(layer).cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        result, noise = F.layer_norm(on_gpu(x), [4]).double(), torch.rand(4, device="cuda")
        total += x
    assert not total.any()
    inputs, noises = torch.randn(2, 2, 4), []
    for value in inputs:
        x.copy_(value)
        graph.replay()
        assert_close(result.float(), F.layer_norm(layer(value), [4]))
        noises.append(noise.tolist())
    assert_close(total, inputs.sum(0))
    assert noises[0] != noises[1]


def test_expandable_segments():
    source = """
        free = torch.cuda.mem_get_info(1)[0]
        x = torch.ones(30 << 20, dtype=torch.bool, device="cuda:1")
        print(torch.cuda.memory_snapshot()[0]["is_expandable"], x.cuda(0).all().item())
        del x
        torch.cuda.empty_cache()
        print(torch.cuda.mem_get_info(1)[0] == free)
    """
    assert (
        run_python(source, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True").split()
        == ["True"] * 3
    )


def test_a_command_keeps_its_folder_arguments_and_status(tmp_path):
    (tmp_path / "a script").write_text('printf "[%s]" "$@"; cat; exit 7')
    command = [ON_SIM, "sh", "a script", "-h", "", "a *"]
    result = subprocess.run(command, cwd=tmp_path, input="read", capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (7, "[-h][][a *]read", "")


def test_a_missing_order_is_a_race():
    """A race spoils its GPU for good, so each has its own, in another process."""
    source = """
        import partita

        def attempt(gpu, first, second, ordered):
            with torch.cuda.device(gpu), torch.no_grad():
                x, side = torch.zeros(4, 6, device="cuda"), torch.cuda.Stream()
                for work in (first, second):
                    work(x)
                torch.cuda.synchronize()
                first(x)
                if ordered:
                    side.wait_stream(torch.cuda.current_stream())
                try:
                    with torch.cuda.stream(side):
                        second(x)
                    torch.cuda.synchronize()
                    print("passed")
                except Exception as error:
                    print("raced" if "races with" in str(error) else error)

        def fill(x):
            x[:, :3].fill_(1)

        compiled = partita.compile(lambda x: x + 1, target="cuda", strict=True)
        attempt(0, fill, compiled, ordered=True)
        attempt(0, fill, lambda x: x[:, 3:].fill_(2), ordered=False)
        attempt(1, fill, torch.sum, ordered=False)
        attempt(0, fill, compiled, ordered=False)
    """
    assert run_python(source).split() == ["passed", "passed", "raced", "raced"]

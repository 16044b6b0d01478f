"""For each entry of the table of patches, a check that passes with it and fails without it."""

import copy
import functools
import importlib
import random
import warnings

import accelerate
import sympy
import torch
import torch.nn.functional as F
import transformers
from comparison import assert_matches, results_and_gradients
from decoders import decoder
from models import build, mlp
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._sympy.functions import Min
from torch.utils.checkpoint import checkpoint

import partita
from partita import patches
from partita.backend import Backend
from partita.capture import aot, dynamo
from partita.capture.context import checkpoint_handler
from partita.engine.capture.forward import capture_model
from partita.options import Options
from partita.sharded.shards import Parts, split
from partita.sharded.tensor import Sharded

aten = torch.ops.aten
CASES = {}


def case(*names):
    def register(function):
        CASES.update(dict.fromkeys(names, function))
        return function

    return register


def named(function, dynamic=None, **options):
    options = {"target": "host", "strict": True} | options
    return torch.compile(
        function, backend="partita", fullgraph=True, dynamic=dynamic, options=options
    )


def whole(function, **options):
    """As `partita.compile` does when it captures with Dynamo."""
    backend = Backend(Options(target="host", **options), whole_calls=True)
    return torch.compile(function, backend=backend), backend.history


def check_results(function, *calls, **options):
    compiled = named(function, **options)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        assert_matches(seeded(compiled, *ours), seeded(function, *theirs))
        assert_matches(ours, theirs)


def check_training(function, *args, **options):
    compiled = named(function, **options)
    assert_matches(*(seeded(results_and_gradients, call, args) for call in (compiled, function)))


def seeded(function, *args):
    torch.manual_seed(1)
    return function(*args), torch.rand(3)


def count_graphs(function, *calls, **options):
    compiled = named(function, **options)
    for args in calls:
        compiled(*args)
    return partita.last_report().compilations


def check_placement(model):
    with torch.no_grad():
        named(model, device_map={"0": 0, "1": 1})(torch.ones(2, 8))
    placement = partita.last_report().placement
    assert placement == {name: (int(name[0]),) for name, _ in model.named_parameters()}


# The name.


@case("back end's name")
def _name():
    assert "partita" in torch.compiler.list_backends()
    assert torch._dynamo.lookup_backend("partita") is partita.backend.backend


@case("accelerate's list")
def _listed():
    assert accelerate.utils.TorchDynamoPlugin(backend="partita").to_kwargs()["backend"] == "partita"


# Dynamo's settings.


@case("default limits")
def _many_graphs():
    compiled = named(lambda x, text: x[len(text)])
    assert [compiled(torch.arange(9), "a" * n) for n in range(9)] == list(range(9))


@case("settings", "chosen limits")
def _graphs_past_a_chosen_limit():
    compiled, history = whole(lambda x, text: x[len(text)])
    with torch._dynamo.config.patch(recompile_limit=1):
        for text in ("", "a"):
            compiled(torch.arange(2), text)
    assert history.compilations == 2


@case("weight guards")
def _unfrozen_weight():
    model, x = mlp(1).requires_grad_(False), torch.randn(5, 8, requires_grad=True)
    (compiled := named(model))(x)
    model.requires_grad_(True)
    assert_matches(*(torch.autograd.grad(f(x).sum(), model[0][0].bias) for f in (compiled, model)))


@case("hook guards")
@torch.no_grad()
def _later_hook():
    """The back end never sees a frame without operators, and so cannot add the guard."""
    model, x = nn.Sequential(nn.Identity()), torch.ones(2)

    def function(x):
        x = model(x)
        torch._dynamo.graph_break()
        return x

    (compiled := whole(function)[0])(x)
    model[0].register_forward_hook(lambda _module, _args, output: output * 3)
    assert_matches(compiled(x), x * 3)


@case("sizes from data")
def _size_from_data():
    compiled, history = whole(lambda x: (x + 1).nonzero() * 2)
    with warnings.catch_warnings(action="ignore"):
        compiled(torch.arange(-2, 2))
    assert history.compilations == 1


@case("checkpoints' side effects")
def _side_effect_in_a_checkpoint():
    seen = []

    def layer(x):
        seen.append(x.sin())
        return x * 2

    named(lambda x: checkpoint(layer, x, use_reentrant=False))(x := torch.ones(2))
    assert_matches(seen, [x.sin()])


@case("no freezing")
def _freezing():
    with torch._inductor.config.patch(freezing=True):
        check_placement(mlp(2))


# Dynamo's tracer.


@case("static addresses")
def _static_address():
    calls = [[torch.ones(2)], [torch.ones(2)]]
    for (cache,) in calls:
        torch._dynamo.mark_static_address(cache, guard=True)
    assert count_graphs(lambda cache: cache + 1, *calls) == 1


@case("shards")
@torch.no_grad()
def _sharded_weights():
    whole = torch.arange(4.0)
    parts = Parts(split(whole, 0, [whole.device] * 2), 0, (0, 1))
    assert_matches(named(lambda x: x + 1)(Sharded.of(parts, whole.stride())), whole + 1)


class Region(nn.Linear):
    @torch.compiler.nested_compile_region
    def forward(self, x):
        return x + super().forward(x).tanh()


@case("regions")
def _regions():
    check_placement(nn.Sequential(Region(8, 8), Region(8, 8)))


@case("loggers")
def _logged_once():
    logger = transformers.logging.get_logger(__name__)
    check_results(lambda x: logger.info_once("traced") or x[0], [torch.ones(2)])


@case("input gradients")
def _embeddings_that_require_gradients():
    def make_inputs_require_grads(module, input, output):
        output.requires_grad_(True)

    model = nn.Sequential(nn.Embedding(4, 2).requires_grad_(False))
    model[0].register_forward_hook(make_inputs_require_grads)
    assert named(model)(torch.tensor([1])).requires_grad


@case("scalar writes")
def _write_to_a_scalar():
    def remember(x, last):
        last.copy_(x[0])

    check_results(remember, [torch.ones(2).double(), torch.tensor(5).double()])


@case("Python's generators")
def _numbers_from_python():
    ours, theirs, x = random.Random(0), random.Random(0), torch.ones(1)
    held = whole(lambda x: x * ours.random())[0]
    assert_matches([held(x) for _ in range(2)], [x * theirs.random() for _ in range(2)])
    unseeded = whole(lambda x: x * random.Random().random())[0]
    assert len({unseeded(x).item() for _ in range(3)}) == 3


@case("checkpoint handler")
def _diverted_checkpoint():
    token = checkpoint_handler.set(lambda *args, **kwargs: (args, kwargs))
    try:
        assert checkpoint(abs, -1, use_reentrant=False) == ((abs, -1), {"use_reentrant": False})
    finally:
        checkpoint_handler.reset(token)


# Fake tensors.


@case("one device")
def _two_devices():
    weight = torch.ones(2, device="meta")
    with dynamo.fakes_on(torch.device("cpu")), FakeTensorMode() as mode:
        assert (mode.from_tensor(weight) + torch.ones(2, device="cpu")).is_cpu


@case("late views")
def _view_of_a_trained_base():
    def function(first, weight, second):
        first += weight
        return second * 2

    memory, weight = torch.ones(4), torch.ones(3, requires_grad=True)
    whole(function)[0](memory[:3], weight, memory[1:]).sum().backward()
    assert weight.grad.tolist() == [0, 2, 2]


@case("missing fake kernels")
def _sampler_of_cudnn():
    x, grid = torch.randn(1, 1, 2, 2), torch.rand(1, 1, 2, 2)
    compiled = named(lambda x, grid: aten.cudnn_grid_sampler(x, grid))
    assert_matches(compiled(x, grid), F.grid_sample(x, grid, align_corners=True))


@case("strides")
def _order_of_a_result():
    x, at = torch.ones(3, 4, 5, dtype=torch.int8), torch.ones(2, 6, dtype=torch.int64).t()
    assert named(lambda x, at: x[:, :, at])(x, at).stride() == x[:, :, at].stride()


@case("symbolic indices")
def _varying_index():
    def function(x, at):
        x[:, at] = x[:, at - 1] + 1

    calls = [(torch.ones(2, 9), at) for at in (3, 4)]
    assert count_graphs(function, *calls, dynamic=True) == 1


@case("convolution guards")
def _convolution_of_any_size():
    weight = nn.Parameter(torch.ones(2, 2, 3, 3), False)
    calls = [(torch.ones(1, 2, side, side + 1),) for side in (8, 160)]
    assert count_graphs(lambda x: F.conv2d(x, weight), *calls, dynamic=True) == 1


# Autograd.


@case("interior gradients")
def _gradient_at_an_interior_result():
    hidden, loss = named(lambda x: (y := x * 2, y.sum()))(torch.ones(2, requires_grad=True))
    seen = []
    hidden.register_hook(seen.append)
    try:
        loss.backward()
    except partita.Error:
        return
    assert_matches(seen, [torch.ones(2)])


# AOTAutograd.


@case("backward autocast")
def _float32_island():
    def island(x, weight):
        with torch.autocast("cpu", enabled=False):
            return x @ weight

    def under_autocast(function):
        return torch.autocast("cpu")(lambda *args: function(*args))

    args = torch.randn(2, 8, 8).unbind()
    assert_matches(
        *(results_and_gradients(under_autocast(f), args) for f in (named(island), island))
    )


@case("draws in checkpoints")
def _draw_in_a_checkpoint():
    check_results(lambda x: checkpoint(F.dropout, x, use_reentrant=False), [torch.ones(8)])


@case("unused draws")
def _unused_draw():
    check_results(lambda x: (torch.rand_like(x), x + 1)[1], [torch.ones(2)])


@case("equal draws")
def _equal_draws():
    check_training(lambda x: [x * torch.randn_like(x) for _ in "ab"], torch.ones(8))


@case("saved draws")
def _draws_under_a_budget():
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        check_training(lambda x: x * torch.rand(8), torch.ones(8))


@case("no donation")
def _two_backward_passes():
    x = torch.ones(4, 4, requires_grad=True)
    compiled = named(lambda x: (x @ x).sin().sum())
    compiled(x).backward()
    loss = compiled(x)
    assert_matches(*(torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2)))


@case("inputs apart")
def _parts_of_one_tensor():
    def add(x, y):
        x += y

    # To AOTAutograd, these two overlap.
    memory = torch.arange(4.0)
    named(add)(memory[::2], memory[1::2])
    assert memory.tolist() == [1, 1, 5, 3]


@case("functionalization")
def _write_in_another_order():
    def function(x):
        y = x.t() * 2
        y.masked_fill_(x.t().contiguous() > 0, 1).tril_()
        return y.as_strided((5,), (2,)) + 1

    check_results(function, [torch.arange(-6.0, 6).view(3, 4)])


# Operators.


@case("attention")
def _attention_without_its_scores():
    named(F.scaled_dot_product_attention)(*torch.ones(3, 1, 1, 256, 4).unbind())
    assert partita.last_report().devices[0].peak_bytes < 256 * 256 * 4


@case("experts")
def _gradient_of_experts():
    importlib.import_module("transformers.integrations.moe")
    ends = torch.tensor([1, 4], dtype=torch.int32)
    product = torch.ops.transformers.grouped_mm_fallback
    check_training(lambda x, w: product(x, w, ends), torch.randn(4, 8), torch.randn(2, 8, 8))


@case("one_hot")
def _class_out_of_range():
    try:
        named(lambda x: F.one_hot(x, 3))(torch.tensor([1, 3]))
    except partita.Error as error:
        assert "out of range" in str(error)
    else:
        raise AssertionError("no error")


@case("resizing")
def _resized_by_a_factor():
    """The factor leaves one side at its size."""
    resize = functools.partial(F.interpolate, scale_factor=1.2, mode="bilinear")
    check_results(lambda x: resize(x), [torch.randn(1, 1, 4, 4)])


@case("cumprod")
def _gradient_of_a_long_product():
    sizes = []

    def backend(graph, inputs):
        fakes = (x.meta.get("val") for x in aot.differentiate(graph, inputs).joint.graph.nodes)
        sizes.extend(x.numel() for x in fakes if isinstance(x, torch.Tensor))
        return graph.forward

    torch.compile(lambda x: x.cumprod(0), backend=backend)(torch.rand(12, requires_grad=True))
    assert max(sizes) == 12
    calls = [[torch.rand(size, requires_grad=True)] for size in (3, 4)]
    assert count_graphs(lambda x: x.cumprod(0), *calls, dynamic=True) == 1
    check_training(lambda x: x.cumprod(0), torch.tensor([2.0, 0, 3, 0]))


@case("affine_grid")
def _grids_for_any_batch():
    def function(theta):
        return F.affine_grid(theta, (len(theta), 1, 4, 5), False)

    calls = [[torch.ones(batch, 2, 3, requires_grad=True)] for batch in (6, 7)]
    assert count_graphs(function, *calls, dynamic=True) == 1


@case("multilabel_margin_loss")
def _gradient_of_margins():
    check_training(F.multilabel_margin_loss, torch.randn(1, 4), torch.tensor([[3, 0, -1, 1]]))


@case("dropout")
def _write_to_the_result_of_an_idle_dropout():
    check_results(
        lambda x: (F.dropout(y := x * 2, 0.0).add_(1), y, F.dropout(x, 1.0)), [torch.ones(3)]
    )


@case("bernoulli")
def _draw_like_a_transposed_tensor():
    check_results(lambda x: torch.bernoulli(x.t(), 0.5), [torch.ones(5, 7)])


# torch.export.


@case("minima")
def _least_of_two_sizes():
    n = sympy.Symbol("n", integer=True, nonnegative=True)
    sympy.core.cache.clear_cache()
    with patches.applied(patches.When.EXPORT):
        assert Min(8 * n + 8, 16 * n + 16) == 8 * n + 8


# Other libraries.


@case("accelerate's hooks")
@torch.no_grad()
def _offloaded_model():
    check_results(accelerate.cpu_offload(mlp(1), "cpu"), [torch.ones(2, 8)])


@case("Linear4bit")
@torch.no_grad()
def _four_bit_layer():
    layer = importlib.import_module("bitsandbytes").nn.Linear4bit(64, 8, quant_type="nf4")
    model = nn.Sequential(layer).to("cpu")
    assert named(model)(torch.ones(1, 64)).shape == (1, 8)


@case("output capturing")
@torch.no_grad()
def _hidden_states():
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=0, **sizes)).eval()
    ids = torch.tensor([[1, 2]])
    check_results(lambda x: model(x, output_hidden_states=True).last_hidden_state, [ids])


@case("text configs")
def _config_of_a_decoder():
    config = build("t5")[0].config
    check_results(lambda x: x * config.get_text_config(decoder=True).d_model, [torch.ones(2)])


@case("engine's recurrences")
def _convolving_decoder():
    model = decoder("lfm2", num_hidden_layers=1, layer_types=["conv"])
    assert "sequence_convolution" in capture_model(model, Options(target="host"))[0].text


@case("engine's attention", "engine's masks", "engine's experts")
def _decoder_with_grouped_heads_a_window_and_experts():
    text = capture_model(decoder("mixtral", num_hidden_layers=1), Options(target="host"))[0].text
    (attention,) = (line for line in text.splitlines() if "sequence_attention" in line)
    assert "tensor<?x2x8xf32" in attention
    assert "window = 6" in attention

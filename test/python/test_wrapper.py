"""The result of `partita.compile` behaves as the model does, and frees what it holds."""

import copy
import functools
import gc
import pickle
import weakref
from pathlib import Path

import pytest
import torch
from comparison import assert_close_in_norm, assert_matches, compile_strictly, options_for
from models import build, mlp
from torch import nn

import partita


class _Encoder(nn.Linear):
    def encode(self, rows):
        return super().forward(self.forward(torch.tensor(rows))) + self(torch.tensor(rows))

    def scaled(self, factor):
        self.weight.data.mul_(factor)
        return self

    def another(self):
        return type(self)(2, 2)

    def zero_grad(self, set_to_none=True):
        self.was_zeroed = True


def test_containers_stay_containers(one_target):
    model = mlp(3)
    compiled = compile_strictly(model, one_target)
    assert (len(compiled), compiled[1], list(compiled)) == (3, model[1], list(model))
    del compiled[2]
    assert len(model) == 2
    assert "a" in compile_strictly(nn.ModuleDict({"a": model}), one_target)
    assert not hasattr(compile_strictly(nn.Linear(2, 2), one_target), "__len__")


@torch.no_grad()
def test_a_method_that_reaches_forward_is_compiled(one_target):
    model, rows = _Encoder(2, 2), [[1.0, 2.0]]
    expected, compiled = model.encode(rows), compile_strictly(model, one_target)
    assert_matches(compiled.encode(rows), expected)
    assert compiled.report().compilations == 1
    # `forward` runs no hooks, and a call does.
    model.register_forward_hook(lambda module, args, output: output * 2)
    assert_matches(compiled.encode(rows), copy.deepcopy(model).cpu().encode(rows))


def test_methods_are_the_models_own(one_target):
    model = _Encoder(2, 2)
    compiled = compile_strictly(model, one_target)
    assert isinstance(compiled, _Encoder)
    assert compiled.scaled(2) is compiled
    assert type(compiled.another()) is _Encoder
    compiled.zero_grad()
    assert model.was_zeroed
    del compiled.was_zeroed
    assert not hasattr(model, "was_zeroed")
    compiled.register_state_dict_post_hook(lambda _, state, *__: state.pop("bias") is None or None)
    assert list(compiled.state_dict()) == ["weight"]


def _silence(module, args, output):
    return output * 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_hooks(duplicate, one_target):
    model = nn.Linear(4, 4)
    compiled = compile_strictly(model, one_target)
    compiled.register_forward_hook(_silence)
    copied = duplicate(compiled)
    assert not copied(torch.ones(4)).any()
    assert copied.weight is not model.weight
    assert copied.report().compilations == 1


@torch.no_grad()
def test_an_adapter_is_swapped(one_target, tmp_path):
    peft = pytest.importorskip("peft")
    from peft.utils.hotswap import hotswap_adapter

    def adapted():
        config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
        return peft.get_peft_model(build("llama")[0], config).eval()

    adapted().save_pretrained(tmp_path)
    reference, inputs = adapted(), build("llama")[1]
    compiled = compile_strictly(copy.deepcopy(reference), one_target)
    compiled(**inputs)
    for model in (compiled, reference):
        hotswap_adapter(model, str(tmp_path), "default", torch_device="cpu")
    assert_close_in_norm(compiled(**inputs).logits, reference(**inputs).logits)


@torch.no_grad()
def test_endless_recompilation_is_reported_with_its_cause(one_target):
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x)

    compiled = compile_strictly(Counting(2, 2), one_target)
    with pytest.warns(UserWarning, match=r"again and again.*\.calls == \d"):
        [compiled(torch.ones(2)) for _ in range(10)]


def test_a_deleted_step_frees_its_model(one_target):
    model = nn.Linear(8, 8)
    weight, optimizer = weakref.ref(model.weight), torch.optim.AdamW(model.parameters())
    step = partita.compile_step(
        model, optimizer, lambda m, x: m(x).sum(), **options_for(one_target)
    )
    step(torch.ones(1, 8))
    del model, optimizer, step
    gc.collect()
    assert weight() is None


def test_a_deleted_model_frees_its_programs():
    def loaded():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("partita-kernels")

    gc.collect()
    before = loaded()
    compile_strictly(mlp(2), "host")(torch.ones(2, 8)).sum().backward()
    assert loaded() == before


def test_a_hook_for_all_modules_runs_once():
    model, x = nn.Linear(4, 4), torch.randn(4)
    compiled = partita.compile(model, target="host")
    compiled.register_forward_hook(lambda module, args, result: result * 2)
    with nn.modules.module.register_module_forward_hook(lambda module, args, result: result + 1):
        assert_matches(compiled(x), model(x) * 2)


def test_what_is_added_to_the_wrapper_reaches_the_model():
    model, x = nn.Sequential(nn.Linear(4, 4)), torch.randn(4)
    compiled = same = partita.compile(model, target="host")
    compiled += nn.Sequential(nn.Tanh())
    compiled.register_buffer("count", torch.zeros(()))
    compiled.register_parameter("gain", nn.Parameter(torch.ones(())))
    assert compiled is same and {"count", "gain"} < model.state_dict().keys()
    assert_matches(compiled(x), model[0](x).tanh())


def test_a_partial_method_is_compiled():
    class Encoder(nn.Linear):
        encode = functools.partialmethod(lambda self, x, scale: self(x) * scale, scale=2)

    model, x = Encoder(4, 4), torch.randn(4)
    compiled = partita.compile(model, target="host")
    assert_matches(compiled.encode(x), model.encode(x))
    assert compiled.report().compilations == 1

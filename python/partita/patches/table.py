"""Every change that Partita makes to PyTorch or to another library, with its reason.

Each entry has a case in test/python/test_patches.py, which fails once the entry is not needed.
"""

from functools import partial
from typing import Any

from torch._C import DispatchKey

from partita.adapters import accelerate, bitsandbytes, transformers
from partita.capture import (
    attention,
    eager_kernels,
    experts,
    functionalization,
    interior,
    partition,
    strides,
    symbolic,
)
from partita.engine.capture import hooks, recurrences
from partita.importer.rules.checks import multilabel_margin_loss
from partita.importer.rules.resampling import RESIZINGS
from partita.patches import fakes, tracer
from partita.patches.changes import Add, Kernel, Replace, ReplaceCopies, Switch, Uses
from partita.patches.patch import Patch, When

_DYNAMO = "torch._dynamo.config"
_AOT = "torch._functorch.config"
_INDUCTOR = "torch._inductor.config"
_BUILDER = "torch._dynamo.variables.builder"
_MISC = "torch._dynamo.variables.misc"
_FAKES = "torch._subclasses.fake_tensor"
_FUNCTIONAL = "torch._subclasses.functional_tensor"
_STAGES = "torch._functorch._aot_autograd"
_CAPTURING = "transformers.utils.output_capturing"
_CONFIGS = "transformers.configuration_utils"
_MODELS = "transformers.modeling_utils"
_MASKS = "transformers.masking_utils"
_EXPERTS = "transformers.integrations.moe"

_NO_LIMITS = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), 2**31 - 1)
_AUTOGRAD = (DispatchKey.Autograd,)
# For operators whose decompositions PyTorch has registered ahead of autograd.
_BOTH = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


def _finding_none(_: Any) -> Any:
    return lambda *_, **__: []


TABLE = {
    # The name "partita".
    "back end's name": Patch(
        When.IMPORTED,
        "torch.compile knows the name only if the package is installed",
        Add("torch._dynamo.backends.registry:_BACKENDS", "partita", tracer.entry_point),
    ),
    "accelerate's list": Patch(
        When.IMPORTED,
        "accelerate, and with it transformers' Trainer, takes only the back ends that it lists",
        Add("accelerate.utils:DynamoBackend._value2member_map_", "PARTITA", accelerate.member),
        library="accelerate",
    ),
    # Dynamo's settings.
    "settings": Patch(
        When.INSTALLED,
        "Dynamo has no settings for one back end alone",
        Replace(
            "torch._dynamo.convert_frame:ConvertFrameAssert.__call__", tracer.with_our_settings
        ),
    ),
    "default limits": Patch(
        When.DYNAMO,
        "code runs in PyTorch after eight graphs, and each size that may be 0 or 1 triples them",
        Switch(_DYNAMO, _NO_LIMITS, unless_chosen=True),
    ),
    "chosen limits": Patch(
        When.WHOLE_CALL,
        "a limit that is meant for torch.compile stops partita.compile",
        Switch(_DYNAMO, _NO_LIMITS),
    ),
    "weight guards": Patch(
        When.DYNAMO,
        "a change to a weight's requires_grad is missed",
        Switch(_DYNAMO, {"skip_tensor_guards_with_matching_dict_tags": False}),
        before="2.13",
    ),
    "hook guards": Patch(
        When.WHOLE_CALL,
        "a hook that is added later is missed, in a frame without operators",
        Switch(_DYNAMO, {"skip_nnmodule_hook_guards": False}),
    ),
    "sizes from data": Patch(
        When.WHOLE_CALL,
        "the graph breaks at an operator whose result's size depends on data",
        Switch(_DYNAMO, {"capture_dynamic_output_shape_ops": True}),
    ),
    "checkpoints' side effects": Patch(
        When.DYNAMO,
        "the graph breaks where transformers records the outputs of a checkpointed layer",
        Switch(_DYNAMO, {"skip_fwd_side_effects_in_bwd_under_checkpoint": True}),
    ),
    "no freezing": Patch(
        When.DYNAMO,
        "settings that are meant for Inductor make constants of weights, which lose their names",
        Switch(_DYNAMO, {"prepare_freezing": False, "install_free_tensors": False}),
        Switch(_INDUCTOR, {"freezing": False}),
    ),
    # Dynamo's tracer.
    "static addresses": Patch(
        When.INSTALLED,
        "a guarded mark_static_address makes a constant of a tensor, which has no name or home",
        Replace(f"{_BUILDER}:get_static_address_type", tracer.addresses_unguarded),
    ),
    "shards": Patch(
        When.INSTALLED,
        "a sharded weight is not traced as the whole one",
        Replace(f"{_BUILDER}:VariableBuilder._wrap", tracer.shards_as_whole),
        Replace(f"{_BUILDER}:infer_subclass_type", tracer.shards_as_no_subclass),
        Uses(f"{_BUILDER}:VariableBuilder.wrap_tensor"),
    ),
    "regions": Patch(
        When.INSTALLED,
        "a nested_compile_region is one operator, with one placement for all of its calls",
        Replace(f"{_BUILDER}:build_invoke_subgraph_variable", tracer.regions_inlined),
        Uses("torch._dynamo.variables:UserFunctionVariable"),
    ),
    "loggers": Patch(
        When.INSTALLED,
        "the graph breaks at transformers' warning_once",
        Replace(f"{_MISC}:LoggingLoggerVariable.call_method", tracer.logging_once),
        Uses("torch._dynamo.variables:ConstantVariable.create"),
    ),
    "input gradients": Patch(
        When.INSTALLED,
        "the graph breaks at the hook that makes frozen embeddings require gradients",
        Replace(
            "torch._dynamo.variables:TensorVariable.call_method", tracer.skipping_input_gradients
        ),
    ),
    "scalar writes": Patch(
        When.INSTALLED,
        "a write to a 0-d float64 tensor is pruned, as if it were an unused Python float",
        Replace(
            "torch._dynamo.output_graph:OutputGraph.remove_tensorify_specialized_graphargs",
            tracer.keeping_scalar_writes,
        ),
        before="2.16",
    ),
    "Python's generators": Patch(
        When.INSTALLED,
        "a random.Random draws the same numbers in every call",
        Replace(f"{_MISC}:RandomVariable.is_supported_random_obj", tracer.tracing_no_generator),
        Replace(f"{_MISC}:RandomClassVariable.call_function", tracer.demanding_a_seed),
        Uses("torch._dynamo.exc:unimplemented"),
    ),
    "checkpoint handler": Patch(
        When.INSTALLED,
        "a capture without Dynamo cannot see a call of checkpoint",
        Add(
            "torch.utils.checkpoint:checkpoint.__wrapped__.__dict__",
            "__dynamo_disable",
            tracer.diverted_checkpoint,
        ),
    ),
    # Fake tensors.
    "one device": Patch(
        When.INSTALLED,
        "a model that Partita has spread over devices cannot be traced, as it has no `.to` calls",
        Replace(f"{_FAKES}:FakeTensorMode.dispatch", fakes.made_on_one_device),
        Replace(
            "torch._subclasses.meta_utils:MetaTensorDescriber.describe_tensor",
            fakes.described_on_one_device,
        ),
    ),
    "late views": Patch(
        When.INSTALLED,
        "an input cannot be traced once a trained value has been written to its base",
        Replace("torch._subclasses.meta_utils:assert_metadata_eq", fakes.allowing_trained_bases),
    ),
    "missing fake kernels": Patch(
        When.INSTALLED,
        "tracing runs the real kernels of some CUDA operators, which need fixed sizes",
        Replace(f"{_FAKES}:FakeTensorMode.dispatch", fakes.with_missing_kernels),
    ),
    "strides": Patch(
        When.INSTALLED,
        "some fake kernels give their results another memory order than the real ones",
        Replace(f"{_FAKES}:FakeTensorMode.dispatch", strides.in_eager_order),
    ),
    "symbolic indices": Patch(
        When.INSTALLED,
        "each value of i in x[:, i] needs its own graph",
        *(
            Replace(f"{traced_class}.{method}", symbolic.indexing_symbolically)
            for traced_class in (f"{_FAKES}:FakeTensor", f"{_FUNCTIONAL}:FunctionalTensor")
            for method in ("__getitem__", "__setitem__")
        ),
        before="2.16",
    ),
    "convolution guards": Patch(
        When.INSTALLED,
        "each range of sizes for which PyTorch has a convolution kernel needs its own graph",
        Replace("torch._C:_select_conv_backend", symbolic.selecting_without_guards),
    ),
    # Autograd.
    "interior gradients": Patch(
        When.INSTALLED,
        "a hook on a result from which the graph computes another sees a wrong gradient",
        Replace("torch.autograd:_engine_run_backward", interior.checking_backward),
        Replace("torch:Tensor.register_hook", interior.noting_hooks),
    ),
    # AOTAutograd.
    "backward autocast": Patch(
        When.AOT,
        "backward operators are autocast, where in eager PyTorch they keep their forward dtypes",
        Switch(_AOT, {"backward_pass_autocast": "off"}, unless_chosen=True),
    ),
    "draws in checkpoints": Patch(
        When.AOT,
        "a draw under checkpoint is refused, even where nothing is differentiated",
        Switch(_AOT, {"remat_using_tags_for_fwd_loss_bwd_graph": False}),
        since="2.12",
    ),
    "unused draws": Patch(
        When.AOT,
        "a draw that nothing uses is dead code, and does not advance the generator",
        Switch(_INDUCTOR, {"fallback_random": True}),
    ),
    "equal draws": Patch(
        When.AOT,
        "two draws with equal arguments are merged, unless PyTorch lists their operator",
        Replace("torch._functorch.compile_utils:rand_ops", partition.AllDraws),
        before="2.16",
    ),
    "saved draws": Patch(
        When.AOT,
        "under an activation memory budget, the backward pass draws again",
        Replace("torch._functorch.partitioners:choose_saved_values_set", partition.saving_draws),
    ),
    # The setting `donated_buffer` would not do, as each backward pass reads it again.
    "no donation": Patch(
        When.AOT,
        "retain_graph is refused, although no program writes to a saved activation",
        Replace(f"{_STAGES}.graph_compile:collect_bw_donated_buffer_idxs", _finding_none),
    ),
    "inputs apart": Patch(
        When.AOT,
        "AOTAutograd merges inputs that may overlap, which capture/overlap.py has dealt with",
        Replace(f"{_STAGES}.runtime_wrappers:compute_overlapping_inputs", _finding_none),
    ),
    "functionalization": Patch(
        When.AOT,
        "as_strided and some writes give other results than in eager PyTorch",
        Replace(f"{_FUNCTIONAL}:FunctionalTensorMode.__torch_dispatch__", functionalization.adapt),
    ),
    # Operators, under AOTAutograd.
    "attention": Patch(
        When.AOT,
        "attention is taken apart, or becomes a kernel for one device",
        Kernel("aten.scaled_dot_product_attention.default", attention.decompose_attention),
    ),
    "experts": Patch(
        When.AOT,
        "the gradient of transformers' grouped product loops over the experts in Python",
        Kernel("transformers.grouped_mm_fallback.default", experts.grouped_mm, _AUTOGRAD),
        library=_EXPERTS,
        only_with="torch:ops.transformers.grouped_mm_fallback",
    ),
    "one_hot": Patch(
        When.AOT,
        "a class out of range gives zeros, or is checked in a step of its own",
        Kernel("aten.one_hot.default", eager_kernels.one_hot),
    ),
    "resizing": Patch(
        When.AOT,
        "interpolation by a fractional factor reads other pixels than in eager PyTorch",
        *(
            Kernel(x.vec, partial(eager_kernels.resize_by_lists, x.default), _BOTH)
            for x in RESIZINGS
        ),
        *(
            Kernel(x.default, partial(eager_kernels.Resize.apply, y), _BOTH)
            for x, y in RESIZINGS.items()
        ),
    ),
    "cumprod": Patch(
        When.AOT,
        "its gradient has a product over the whole row for each element",
        Kernel("aten.cumprod_backward.default", eager_kernels.cumprod_backward),
    ),
    "affine_grid": Patch(
        When.AOT,
        "its gradient needs fixed sizes",
        Kernel("aten.affine_grid_generator_backward.default", eager_kernels.affine_grid_backward),
    ),
    "multilabel_margin_loss": Patch(
        When.AOT,
        "its decomposition also counts the labels after the first -1",
        Kernel("aten.multilabel_margin_loss_forward.default", multilabel_margin_loss, _AUTOGRAD),
        before="2.16",
    ),
    "dropout": Patch(
        When.AOT,
        "where it drops nothing, it is traced as a copy and not as its operand",
        Kernel("aten.dropout.default", eager_kernels.dropout, _BOTH),
    ),
    "bernoulli": Patch(
        When.AOT,
        "it is traced as bernoulli_, which draws in another order",
        Kernel("aten.bernoulli.p", eager_kernels.bernoulli, _AUTOGRAD),
    ),
    # torch.export.
    "minima": Patch(
        When.EXPORT,
        "min(8 n + 8, 16 n + 16) is not seen to be the first, and a range for n is refused",
        Replace("torch.utils._sympy.functions:Min._find_localzeros", symbolic.with_fewer_minima),
    ),
    # Other libraries.
    "accelerate's hooks": Patch(
        When.INSTALLED,
        "the graph breaks at each hook that moves a module's arguments or weights",
        Replace("accelerate.hooks:AlignDevicesHook.pre_forward", accelerate.adapt_pre_forward),
        Replace("accelerate.hooks:AlignDevicesHook.post_forward", accelerate.adapt_post_forward),
        Replace("accelerate.hooks:SequentialHook.pre_forward", accelerate.adapt_sequence),
        Replace("accelerate.hooks:SequentialHook.post_forward", accelerate.adapt_sequence),
        library="accelerate",
    ),
    "Linear4bit": Patch(
        When.INSTALLED,
        "a 4-bit layer is traced as operators of bitsandbytes' own",
        Replace("bitsandbytes.nn:Linear4bit.forward", bitsandbytes.adapt_forward),
        library="bitsandbytes",
    ),
    "output capturing": Patch(
        When.INSTALLED,
        "the first call that asks for hidden states installs hooks, under a lock",
        Replace(f"{_CAPTURING}:maybe_install_capturing_hooks", transformers.adapt_capturing),
        library=_CAPTURING,
    ),
    "text configs": Patch(
        When.INSTALLED,
        "the graph breaks where an encoder-decoder's cache deep-copies its config",
        Replace(f"{_CONFIGS}:PreTrainedConfig.get_text_config", transformers.adapt_text_config),
        library=_CONFIGS,
        before="2.13",
    ),
    # The registries of transformers. Only a change to a model's config would select an entry.
    "engine's attention": Patch(
        When.ENGINE,
        "grouped heads are repeated, and attention with sinks is not recognised",
        Replace(f"{_MODELS}:AttentionInterface.get_interface", hooks.adapt_attention),
        library=_MODELS,
        only_with=f"{_MODELS}:AttentionInterface.get_interface",
    ),
    "engine's masks": Patch(
        When.ENGINE,
        "a mask is computed, where the engine needs its window or its chunk",
        Replace(f"{_MASKS}:AttentionMaskInterface.__getitem__", hooks.adapt_masks),
        library=_MASKS,
    ),
    "engine's experts": Patch(
        When.ENGINE,
        "the experts loop in Python, or sort the tokens like any operator that mixes them",
        Replace(f"{_EXPERTS}:ExpertsInterface.get_interface", hooks.adapt_experts),
        library=_EXPERTS,
        only_with=f"{_EXPERTS}:ExpertsInterface.get_interface",
    ),
    "engine's recurrences": Patch(
        When.ENGINE,
        "short convolutions and scans mix the tokens, in chunks or in a loop of Python's",
        ReplaceCopies("transformers.models", recurrences.REPLACEMENTS, recurrences.adapt),
        library=_MODELS,
    ),
}

"""Makes a model of transformers whose quantised weights stay packed."""

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
import transformers
from torch import Tensor, nn

from partita.errors import Error
from partita.formats import layers, torchao
from partita.formats.checkpoint import open_checkpoint
from partita.formats.gguf.header import read_header
from partita.formats.matching import match_folder
from partita.formats.packed import Array, Packed
from partita.formats.planning import dtype_name, make_plan, owner_of, with_rounding
from partita.formats.recipes import Recipe, Weight, arrays_of, check_rounding, follow_one
from partita.formats.tensors import DTYPES, Tensors

_MODEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def as_tensor(array: Array) -> Tensor:
    """Shares the memory. PyTorch does not know the types of ml_dtypes."""
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def as_array(tensor: Tensor) -> Array:
    bits = tensor.detach().cpu().contiguous().view(getattr(torch, f"int{8 * tensor.itemsize}"))
    return bits.numpy().view(DTYPES[dtype_name(tensor.dtype)])


def _refuse_saving(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error("a model with packed weights cannot be saved; save its adapter, or its Engine")


def _install(model: Any, weights: Mapping[str, Weight]) -> None:
    """Names that share a `Weight` come to share its tensors."""
    made: dict[int, Any] = {}
    for name, weight in weights.items():
        (module, attribute), value = owner_of(model, name), weight.value
        if isinstance(value, Packed):
            parts = made.setdefault(id(weight), value.map(lambda _, part: as_tensor(part)))
            layers.pack(module, attribute, parts, weight.is_transposed)
        else:
            tensor, old = as_tensor(value), getattr(module, attribute)
            if isinstance(old, nn.Parameter):
                tensor = nn.Parameter(tensor, old.requires_grad)
            setattr(module, attribute, made.setdefault(id(weight), tensor))

    if packed := {name for name, x in weights.items() if isinstance(x.value, Packed)}:
        model.save_pretrained = _refuse_saving
    # transformers would tie again what is stored apart, and can tie only parameters.
    for prefix, inner in model.named_modules():
        if isinstance(inner, transformers.PreTrainedModel):
            ties = {
                target: source
                for target, source in inner.all_tied_weights_keys.items()
                if (names := [f"{prefix}.{x}".lstrip(".") for x in (target, source)])
                if names[0] not in packed and weights.get(names[0]) is weights.get(names[1])
            }
            inner._tied_weights_keys, inner.all_tied_weights_keys = ties, dict(ties)


def _empty_model(config: Any, wanted: str | None, trust_remote_code: bool) -> Any:
    """It holds only those buffers that no checkpoint has."""
    own = config.dtype or config.get_text_config().dtype
    dtype = getattr(torch, wanted) if wanted else own if own in _MODEL_DTYPES else torch.bfloat16
    named = getattr(transformers, (config.architectures or ["none"])[0], None)
    has_decoder = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    with torch.device("meta"):
        if named is None or (
            has_decoder and named.can_generate() and not config.is_encoder_decoder
        ):
            auto = transformers.AutoModelForCausalLM
            model = auto.from_config(config, dtype=dtype, trust_remote_code=trust_remote_code)
        else:
            model = named._from_config(config, dtype=dtype)
    for name, buffer in list(model.named_non_persistent_buffers()):
        setattr(*owner_of(model, name), torch.empty_like(buffer, device="cpu"))
    for weight in model.state_dict(keep_vars=True).values():
        weight._is_hf_initialized = True
    model.initialize_weights()
    model.config.dtype = dtype
    return model.eval()


def _from_file(path: Path, tensors: Tensors, dtype: str | None) -> tuple[Any, dict[str, Recipe]]:
    from partita.formats.gguf import config, matching, text

    header = read_header(path)
    try:
        described = config.config_of(header, tensors.sources)
        model = _empty_model(described, dtype, False)
        model.generation_config = text.generation_config(header)
        return model, matching.match_file(model, header, tensors.sources)
    except Error:
        raise
    except Exception as error:  # A key may hold any value, of any type.
        raise Error(f"its metadata describes no model: {' '.join(str(error).split())}") from error


def _from_folder(
    path: Path, tensors: Tensors, dtype: str | None, trust_remote_code: bool
) -> tuple[Any, dict[str, Recipe]]:
    try:
        config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)
        for part in (config, config.get_text_config()):  # Or libraries would seek their own layers.
            for key in ("quantization_config", "compression_config"):
                vars(part).pop(key, None)
        model = _empty_model(config, dtype, trust_remote_code)
        if (path / "generation_config.json").exists():
            model.generation_config = transformers.GenerationConfig.from_pretrained(path)
    except Exception as error:  # transformers has many kinds for a damaged config.
        raise Error(str(error)) from error
    return model, match_folder(model, tensors.sources)


class Loaded(NamedTuple):
    model: Any
    arrays: dict[str, Array]
    """The memory of the model's tensors."""
    plan: str
    """With this, `read_weights` makes the arrays again."""


def load(path: Path, dtype: str | None, quantize: str | None, trust_remote_code: bool) -> Loaded:
    tensors = open_checkpoint(path)
    try:
        if path.is_file():
            model, recipes = _from_file(path, tensors, dtype)
        else:
            model, recipes = _from_folder(path, tensors, dtype, trust_remote_code)
        plan = make_plan(model, recipes, tensors.sources, quantize)
        _install(model, weights := plan.follow(tensors))
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from error.__cause__
    model.name_or_path = model.config.name_or_path = str(path)
    return Loaded(model, arrays_of(weights), plan.text)


def with_adapter(model: Any, adapter: Path | None) -> Any:
    if adapter is None:
        return model
    try:
        import peft

        return peft.PeftModel.from_pretrained(model, adapter, torch_device="cpu")
    except Exception as error:  # Each library has its own for a damaged file.
        raise Error(f"cannot load {adapter}: {error}") from error


def _from_torchao(name: str, weight: Any) -> Weight:
    tensors = Tensors()
    parts = weight.__tensor_flatten__()[0]
    tensors.sources = {f"{name}.{part}": as_array(getattr(weight, part)) for part in parts}
    found = torchao.take_tensor(tensors, f"{name}.", type(weight).__name__, vars(weight))
    return follow_one(Recipe([[name]]), {name: found})


def packed_copy(model: Any, quantize: str | None = None) -> Any:
    """Packs torchao's tensors, and rounds others if asked to. The copy shares all the rest."""
    check_rounding(quantize)

    @functools.cache
    def packed(weight: Tensor, name: str) -> Weight | None:
        if type(weight).__module__.startswith("torchao."):
            return _from_torchao(name, weight)
        if quantize is None or type(weight) is not nn.Parameter or ".lora_" in name:
            return None
        recipe = with_rounding(model, name, Recipe([[name]]), quantize)
        return follow_one(recipe, {name: as_array(weight)}) if recipe.rounding else None

    first = {weight: name for name, weight in model.named_parameters()}
    weights = {
        name: found
        for name, weight in model.named_parameters(remove_duplicate=False)
        if (found := packed(weight, first[weight]))
    }
    if not weights:
        return model
    result = copy.deepcopy(model, {id(x): x for x in (*model.parameters(), *model.buffers())})
    _install(result, weights)
    return result

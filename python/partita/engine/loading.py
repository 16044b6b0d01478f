"""Opens the models of an engine, and hands them to the runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from partita.engine import saved
from partita.engine.image import Image
from partita.engine.sources import open_source
from partita.native import engine as native
from partita.native.owners import Parameters
from partita.native.runtime import Program, Unfit

_SHARED_WITH_DRAFT = ("dtype", "cache_tokens", "trust_remote_code")


@dataclass(frozen=True)
class Loaded:
    """Its first image and model are the engine's own, and any second ones its draft's."""

    images: Sequence[Image]
    models: Sequence[native.Model]
    drafts_ngrams: bool
    engine: native.Engine

    def check_weights(self) -> None:
        for image in self.images:
            image.check_weights()


def load(source: Any, draft: Any, options: Mapping[str, Any], limits: Mapping[str, int]) -> Loaded:
    if manifest := saved.find_manifest(source):
        images = [saved.open_image(manifest, saved.MODEL, options)]
        if draft is None and manifest.draft == saved.DRAFT:
            images.append(saved.open_image(manifest, saved.DRAFT, _draft_placement(images[0])))
        elif draft is None:
            draft = manifest.draft
    else:
        images = [open_source(source, **options)]

    drafts_ngrams = isinstance(draft, str) and draft == saved.NGRAM
    if draft is not None and draft is not False and not drafts_ngrams:
        images.append(_open_draft(draft, images[0], options))

    try:
        return _start(images, drafts_ngrams, limits)
    except Unfit:
        if not manifest:
            raise
    return _start([saved.compiled_again(image) for image in images], drafts_ngrams, limits)


def _draft_placement(model: Image) -> dict[str, Any]:
    return {"target": model.target, "devices": list(model.devices[:1]) or None}


def _open_draft(source: Any, model: Image, options: Mapping[str, Any]) -> Image:
    placement = _draft_placement(model)
    if manifest := saved.find_manifest(source):
        return saved.open_image(manifest, saved.MODEL, placement)
    shared = {key: options[key] for key in _SHARED_WITH_DRAFT if key in options}
    return open_source(source, **placement, **shared)


def _start(images: Sequence[Image], drafts_ngrams: bool, limits: Mapping[str, int]) -> Loaded:
    models = [_load_model(image) for image in images]
    draft = models[1] if len(models) > 1 else None
    engine = native.Engine(models[0], draft, lender=images, drafts_ngrams=drafts_ngrams, **limits)
    return Loaded(images, models, drafts_ngrams, engine)


def _load_model(image: Image) -> native.Model:
    parameters = Parameters(image.target, image.devices, image.memory_limits)
    for checkpoint in image.checkpoints:
        parameters.load(checkpoint)
    for name, weight in image.weights.items():
        parameters.borrow(name, weight.dtype, weight.shape, weight.address, weight.is_mapped)
    return native.Model(Program(image.program), parameters)

"""Classifies a photograph with pretrained ViT-base, compiled by Partita for two devices."""

import argparse
import sys
import time
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

import partita

MODEL = "google/vit-base-patch16-224"


def load(target: str) -> tuple[Any, dict[str, Any]]:
    """The model, and what tells Partita where its layers go."""
    from_pretrained = transformers.ViTForImageClassification.from_pretrained
    gpus = torch.cuda.device_count() if target == "cuda" else 0
    if gpus > 1:
        # transformers spreads it over the GPUs that it is offered, and Partita follows.
        offered = {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in range(2)}
        return from_pretrained(MODEL, device_map="auto", max_memory=offered).eval(), {}
    model = from_pretrained(MODEL).eval()
    layers = model.config.num_hidden_layers
    device_map = {"vit.embeddings": 0, "vit.layernorm": 1, "classifier": 1}
    device_map |= {f"vit.layers.{index}": 2 * index // layers for index in range(layers)}
    return model, {"device_map": device_map, "devices": [0, 0] if gpus else None}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default, scikit-image's cat")
    parser.add_argument("--target", choices=["cuda", "host", "sim"])
    arguments = parser.parse_args()
    path = arguments.image or Path(str(resources.files("skimage") / "data" / "chelsea.png"))
    target = arguments.target or ("cuda" if torch.cuda.is_available() else "host")

    transformers.logging.disable_progress_bar()
    try:
        photograph = Image.open(path).convert("RGB")
        processor = transformers.ViTImageProcessorPil.from_pretrained(MODEL)
        model, placement = load(target)
    except OSError as error:
        sys.exit(f"demo: {error}")
    pixels = processor(photograph, return_tensors="pt").pixel_values
    if "device_map" not in placement:
        held = Counter(str(weight.device) for weight in model.parameters())
        shares = " and ".join(f"{count} weights on {gpu}" for gpu, count in held.items())
        print(f'With device_map="auto", transformers put {shares}.')
    compiled = partita.compile(model, target=target, freeze=True, strict=True, **placement)

    def classify() -> tuple[torch.Tensor, float]:
        start = time.perf_counter()
        with torch.no_grad():
            logits = compiled(pixel_values=pixels).logits.cpu()
        return logits[0].softmax(0), time.perf_counter() - start

    print(f"Compiling {MODEL} for two {target} devices...", flush=True)
    probabilities, first_call = classify()

    print(f"\n{path.name} shows:")
    for probability, label in zip(*probabilities.topk(3)):
        print(f"  {probability:6.1%}  {model.config.id2label[int(label)]}")
    print(f"\n{compiled.report()}")
    # The simulator's speed says nothing about a GPU's.
    if target == "host" or (target == "cuda" and "simulated_cuda" not in sys.modules):
        best = min(classify()[1] for _ in range(5))
        print(f"\nTime: {best * 1e3:.1f} ms a call, after {first_call:.1f} s for the first")


if __name__ == "__main__":
    try:
        main()
    except partita.Error as error:
        sys.exit(f"demo: {error}")

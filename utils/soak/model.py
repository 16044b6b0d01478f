"""A tiny chat model with random weights, and tokenizers of the two common kinds."""

import json
from pathlib import Path

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

CORPUS = [
    "The river runs to the sea, and the weather in the city is warm.",
    "Name three rivers. What is 2+2? Call the function, then answer the question.",
    '{"name": "weather", "arguments": {"city": "Oslo", "days": 3}}',
    "Übersetze: 你好 🙂 system user assistant",
]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SPECIAL = ["<s>", "<|end|>", "<|start|>", "[TOOL_CALLS]", "[ARGS]", "<|q|>"]


def _byte_level() -> tokenizers.Tokenizer:
    """As in GPT-2, Llama 3 and Qwen."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=380, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def _byte_fallback() -> tokenizers.Tokenizer:
    """As in Llama 2 and Mistral: a text starts with a space, and rare characters are bytes."""
    learner = tokenizers.Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learner.train_from_iterator(
        CORPUS[:3], trainers.BpeTrainer(vocab_size=120, show_progress=False)
    )
    learned = json.loads(learner.to_str())["model"]
    names = [*(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocabulary = {name: id for id, name in enumerate(names)}
    merges = [tuple(pair) for pair in learned["merges"]]
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return tokenizer


def save_tokenizer(
    folder: Path, has_byte_fallback: bool = False, template: object = TEMPLATE
) -> transformers.PreTrainedTokenizerFast:
    backend = _byte_fallback() if has_byte_fallback else _byte_level()
    backend.add_special_tokens(_SPECIAL)
    backend.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    start = ("<s>", backend.token_to_id("<s>"))
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[start])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="<|end|>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_chat_model(folder: Path) -> None:
    tokenizer = save_tokenizer(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer) + 7,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=1024,
        initializer_range=0.3,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)

"""Compares the engine with transformers' `generate`, for a tiny model of each type of decoder.

A model may be refused. The status is 1 if one gives other results, or fails in any other way.
"""

import argparse
import collections
import sys
import warnings

import transformers
from decoders import KINDS, answers_of, assert_answers, decoder

import partita
from partita.errors import CannotCompile


def try_family(kind, target):
    """Returns the verdict, and the error behind it."""
    try:
        answers = answers_of(model := decoder(kind))
    except Exception as error:
        return "no tiny model", error
    try:
        with partita.Engine(model, target=target) as engine:
            assert_answers(engine, answers)
    except CannotCompile as error:
        return "refused", error
    except Exception as error:
        return "FAILED", error
    return "same", None


def main():
    parser = argparse.ArgumentParser(prog="./dev families", description=__doc__)
    parser.add_argument("types", nargs="*", default=KINDS, help="model types, such as mistral")
    parser.add_argument("--target", default="host")
    arguments = parser.parse_args()
    if unknown := [kind for kind in arguments.types if kind not in transformers.CONFIG_MAPPING]:
        parser.error(f"transformers has no model of the type {unknown[0]}")
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for kind in arguments.types:
        verdict, error = try_family(kind, arguments.target)
        counts[verdict] += 1
        reason = " ".join((str(error) or repr(error)).split())[:300] if error else ""
        print(f"{kind:26} {verdict:14} {reason}".rstrip(), flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    sys.exit("FAILED" in counts)


if __name__ == "__main__":
    main()

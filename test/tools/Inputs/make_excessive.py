"""Writes small files that stand for far more than the compiler takes."""

from pathlib import Path

TYPE = "tensor<4xf32>"


def function(name, body):
    return f"func.func {name}(%x: {TYPE}) -> {TYPE} {{\n{body}\nreturn %y : {TYPE} }}\n"


def aliases(name, first, step, count, use):
    """Each alias is `step` with the one before in place of every `$`."""
    sigil = "!" if "type" in name else "#"
    lines = [f"{sigil}a0 = {first}"]
    lines += [f"{sigil}a{n + 1} = {step.replace('$', f'{sigil}a{n}')}" for n in range(count)]
    op = f"%y = partita.neg %x {use.replace('$', f'{sigil}a{count}')}"
    Path(f"{name}.mlir").write_text("\n".join([*lines, function("@main", op)]))


def calls(name, count, width, innermost=None):
    text = function("private @f0", innermost or f"%y = partita.neg %x : {TYPE}")
    values = ["%x", *(f"%v{n}" for n in range(width - 1)), "%y"]
    for n in range(count):
        call = f"{{}} = call @f{n}({{}}) : ({TYPE}) -> {TYPE}"
        body = "\n".join(map(call.format, values[1:], values))
        text += function("@main" if n == count - 1 else f"private @f{n + 1}", body)
    Path(f"{name}.mlir").write_text(text)


AS_LOCATION, AS_ATTRIBUTE = f": {TYPE} loc($)", f"{{a = $}} : {TYPE}"
aliases("deep-location", 'loc("a")', 'loc(callsite($ at "b"))', 5000, AS_LOCATION)
aliases("deep-attribute", "1", "[$]", 5000, AS_ATTRIBUTE)
aliases("deep-type", "f32", "tuple<$>", 5000, AS_ATTRIBUTE)
aliases("wide-location", 'loc("a")', "loc(callsite($ at $))", 60, AS_LOCATION)
aliases("wide-attribute", "1", "[$, $]", 60, AS_ATTRIBUTE)
aliases("wide-type", "f32", "tuple<$, $>", 60, AS_ATTRIBUTE)
aliases("allowed", 'loc("a")', 'loc(callsite($ at "b"))', 1000, AS_LOCATION)
# The parser's own error would print this type, which takes time and memory.
aliases("printed-type", "f32", "tuple<$, $>", 60, ": $")
aliases("signs", f"affine_map<(d0) -> ({'-' * 500_000}d0)>", "", 0, AS_ATTRIBUTE)
calls("doubling", 30, 2)
calls("deep-calls", 300, 1)
calls("allowed-calls", 256, 1)
calls("recursive", 20, 2, f"%y = call @f10(%x) : ({TYPE}) -> {TYPE}")

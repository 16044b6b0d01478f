"""Tool calls, in each kind of syntax that templates have."""

import json

import pytest
from scripted import HELLO, offering

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 9}, "is_warm": {"type": "boolean"}},
    "required": ["city", "is_warm"],
}
CALLS = [
    ("weather", {"city": '東 "}, 1', "is_warm": True}),
    ("time", {"city": "42", "is_warm": False}),
]
TOOLS = [{"type": "function", "function": {"name": x, "parameters": PARAMETERS}} for x, _ in CALLS]
STRICT = [x | {"function": x["function"] | {"strict": True}} for x in TOOLS]

_EACH = "{% for c in calls %}{% set f = c.function %}"
_ARGUMENTS = "{% for key, x in f.arguments.items() %}"
_END = "{% endfor %}"
_COMMA = "{{ '' if loop.last else ',' }}"
SYNTAXES = {
    "tags": _EACH + "<tool_call>\n{{ f | tojson }}\n</tool_call>" + _END,
    "list": "[TOOL_CALLS][" + _EACH + "{{ (dict(f, id=c.id)) | tojson }}" + _COMMA + _END + "]",
    "tokens": _EACH + "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}" + _END,
    "bare": "{% set f = calls[0].function %}"
    "{{ {'name': f.name, 'parameters': f.arguments} | tojson }}",
    "xml": f"{_EACH}<tool_call>\n<function={{{{ f.name }}}}>\n{_ARGUMENTS}"
    f"<parameter={{{{ key }}}}>\n{{{{ x }}}}\n</parameter>\n{_END}</function>\n</tool_call>{_END}",
    "quoted": _EACH + "<tool_call>call:{{ f.name }}{{ '{' }}" + _ARGUMENTS + "{{ key }}:"
    "{{ '<|q|>' + x + '<|q|>' if x is string else x | tojson }}" + _COMMA + _END
    + "}</tool_call>" + _END,
    "python": "<tool_call>[" + _EACH + "{{ f.name }}(" + _ARGUMENTS + "{{ key }}="
    "{{ x | tojson if x is string else x }}" + _COMMA + _END + ")" + _COMMA + _END
    + "]</tool_call>",
    "none": None,
}  # fmt: skip


def template_with(syntax):
    return (
        "{% if tools %}<|start|>tools {{ tools | tojson }}<|end|>{% endif %}"
        "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}"
        f"{{% if m.tool_calls %}}{{% set calls = m.tool_calls %}}{syntax}{{% endif %}}<|end|>"
        "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )


class Caller:
    """A served model that has learnt its template's syntax."""

    def __init__(self, served, kind):
        self.served, self.kind = served, kind
        self.calls = CALLS[:1] if kind == "bare" else CALLS

    def say_calls(self, words=""):
        calls = [
            {"id": "abcdefghi", "function": {"name": name, "arguments": arguments}}
            for name, arguments in self.calls
        ]
        text = self.served.engine.tokenizer.apply_chat_template(
            [{"role": "assistant", "content": words, "tool_calls": calls}],
            chat_template=template_with(SYNTAXES[self.kind] or SYNTAXES["tags"]),
            tokenize=False,
        )
        self.served.engine.say(text.removeprefix("<|start|>assistant\n"))

    def ask(self, tools=TOOLS, **parameters):
        text, calls, reason = self.served.chat_both_ways(tools=tools, **parameters)
        return text, [(name, json.loads(arguments)) for name, arguments in calls], reason


@pytest.fixture(scope="module", params=SYNTAXES)
def _caller(request, _engine, tmp_path_factory):
    path = None
    if syntax := SYNTAXES[request.param]:
        (path := tmp_path_factory.mktemp("template") / "own.jinja").write_text(
            template_with(syntax)
        )
    with offering(_engine, path) as served:
        yield Caller(served, request.param)


@pytest.fixture
def caller(_caller, engine):
    return _caller


def test_calls_are_read(caller, engine):
    words = "" if caller.kind == "bare" else "Let me see."
    caller.say_calls(words)
    assert caller.ask() == (words, caller.calls, "tool_calls")
    assert ("You can call" in engine.last_prompt) == (caller.kind == "none")
    assert caller.ask(parallel_tool_calls=False) == (words, CALLS[:1], "tool_calls")


def test_text_stays_text(caller, engine):
    for text in ['It is <tool_ {"name": 1} [TOOL ', '{"name": "other", "parameters": {}}']:
        engine.say(text)
        assert caller.ask() == (text, [], "stop")


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "time"}}])
def test_a_forced_call_fits_its_schema(caller, choice):
    text, calls, reason = caller.ask(tool_choice=choice, parallel_tool_calls=False)
    ((name, arguments),) = calls
    assert (text, reason) == ("", "tool_calls") and (name == "time" or choice == "required")
    assert {key: type(x) for key, x in arguments.items()} == {"city": str, "is_warm": bool}


def test_strict_tools_leave_the_choice_to_the_model(caller, engine):
    engine.say("<think>a</think> It is warm.")
    if caller.kind != "bare":
        assert caller.ask(STRICT) == ("<think>a</think> It is warm.", [], "stop")
    if caller.kind in ("tokens", "bare"):
        caller.say_calls()
        assert caller.ask(STRICT) == ("", caller.calls, "tool_calls")


def test_a_result_goes_back_to_the_model(caller, engine):
    caller.say_calls()
    message = caller.served.chat(tools=TOOLS).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "sunny"}
    engine.say("It is sunny.")
    answer = caller.served.chat([*HELLO, message, result], tools=TOOLS)
    assert answer.choices[0].message.content == "It is sunny."
    assert "東" in engine.last_prompt and "sunny" in engine.last_prompt


def test_a_malformed_call_goes_back_to_the_model(served, engine):
    function = {"name": "time", "arguments": '{"city": Oslo}'}
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
    result = {"role": "tool", "tool_call_id": "a", "content": "that is not JSON"}
    served.chat([*HELLO, call, result], tools=TOOLS)
    assert '"arguments": {"city": Oslo}}' in engine.last_prompt


def test_a_demanding_template_gets_what_the_api_leaves_out(engine, tmp_path):
    (path := tmp_path / "own.jinja").write_text(
        "{% for t in tools %}{{ t.function.name + t.function.description }}{% endfor %}"
        "{% for m in messages %}{{ m.content }}{{ m.tool_call_id }}{% for c in m.tool_calls %}"
        "{{ raise_exception('bad id') if c.id | length != 9 }}"
        "<tool_call>{{ dict(c.function, arguments=dict(c.function.arguments)) | tojson }}"
        "</tool_call>{% endfor %}{% endfor %}"
    )
    function = {"name": "time", "arguments": "{"}
    call = {"role": "assistant", "tool_calls": [{"id": "call_1", "function": function}]}
    result = {"role": "tool", "tool_call_id": "call_1", "content": "late"}
    with offering(engine, path) as served:
        served.chat([*HELLO, call, result], tools=TOOLS)
    assert engine.last_prompt == (
        'weathertimeHello<tool_call>{"name": "time", "arguments": {}}</tool_call>late000000000'
    )


def test_tool_choice_none_hides_the_tools(served, engine):
    engine.say(text := '<tool_call>{"name": "time", "arguments": {}}</tool_call>')
    assert served.chat_both_ways(tools=TOOLS, tool_choice="none") == (text, [], "stop")
    assert "weather" not in engine.last_prompt


def test_a_call_that_is_cut_off_ends_with_length(served, engine):
    engine.say('<tool_call>\n{"name": "time", "arguments": {"city": "Oslo and the river')
    _, calls, reason = served.chat_both_ways(tools=TOOLS, max_tokens=len(engine.script))
    assert (calls, reason) == ([("time", '{"city": "Oslo and the river')], "length")

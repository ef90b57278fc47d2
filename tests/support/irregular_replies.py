"""Replies that stray from their template's form, in every syntax, and what the client must get."""

import json
import re
from dataclasses import dataclass
from textwrap import indent

from support.conversations import tool

TOOLS = [tool("bash", {"command": {"type": "string"}, "timeout": {"type": "integer"}}, ["command"])]
LS, PWD = ("bash", {"command": "ls"}), ("bash", {"command": "pwd"})
REMOVE = ("bash", {"command": "rm -r out"})
TOKEN_BREAK = "\ufffe"  # no token spans it
NEXT = "<|start|>assistant"
CLOSERS = ["</tool_call>", "<tool_call|>", "</minimax:tool_call>", "</｜DSML｜tool_calls>"]
CLOSERS += [
    "</atem:function_calls>",
    "<|tool_calls_section_end|>",
    "<｜tool▁calls▁end｜>",
    "</TOOLCALL>",
]
# What ends a value, and a function.
END_TAGS = {
    "xml": ["</parameter>\n", "</function>\n"],
    "glm": ["</arg_value>", "</tool_call>"],
    "minimax": ["</parameter>", "</invoke>\n"],
    "dsml": ["</｜DSML｜parameter>", "</｜DSML｜invoke>\n"],
    "atem": ["</atem:parameter>", "</atem:invoke>\n"],
}


@dataclass
class Case:
    name: str
    reply: str  # without its end token
    content: str = ""
    calls: tuple = ()
    reasoning: str = ""


def imitated(text):
    """With each marker spelled in ordinary tokens."""
    return re.sub(r"<|\[(?=[A-Z/])|｜(?=DSML)", lambda found: found[0] + TOKEN_BREAK, text)


def spelled(family, *calls):
    text = family.calls(*calls, tools=TOOLS)
    return NEXT + text if family.has_headers else text


def text_cases(family):
    example, call = spelled(family, REMOVE), spelled(family, LS)
    if family.syntax == "atem":  # whose tags are no tokens
        example = example.split("<|message|>")[1]
    unknown = example.replace("command", "other")  # which a grammar would refuse
    texts = {
        "fenced": f"A call looks so:\n```\n{example}\n```\nNothing was run.",
        "fenced last": f"So:\n\n```xml\n{unknown}\n```",
        "tildes": f"So:\n  ~~~\n  {unknown}\n  ~~~\nNothing was run.",
        "nested": f"````\n```\n{unknown}\n```\n````\n```md\n```sh\n{unknown}\n```\n{unknown}\n```",
        "inline": f"It writes `{unknown}` or `` {example} `` to call.",
        "inline last": f"It writes `{example}`",
        "unclosed": f"So:\n```\n{example}\nNothing was run.",
        "indented backticks": f"```python\ns = '''\n    ```\n{example}\n    ```\n'''\n```\nNo.",
        "block quote": f"It says:\n{indent(example, '> ')}\n\nNothing was run.",
        "block quote last": f"It says:\n> {unknown}",
        "pre": f"<pre>{unknown}</pre>\nNothing was run.",
        "code": f'So: <code class="x">{example}</code>',
        "double quotes": f'It looks like "{example}" or "{unknown}"',
        "indented": f"So:\n\n{indent(example, '    ')}\n\nNothing was run.",
        "unclosed last": f"So:\n```xml\n{example}",
        "tag": "The parser looks for `<function=bash>` in the text, or <function=bash> alone.",
        "reasoning markers": "Use `<|channel>thought`, `<channel|>`, `<|end|>` or `<think>` so.",
    }
    if family.syntax == "atem":
        texts["to the user"] = f"A call looks so:\n{example}\nor {unknown}"
    for name, text in texts.items():
        yield Case(name, family.answer(text), text)
    if family.syntax not in ["llama", "atem", "nemotron"]:  # whose calls need no token
        text = f"So: {imitated(unknown)} Nothing was run."
        yield Case("ordinary tokens", family.answer(text), text.replace(TOKEN_BREAK, ""))
    for name, text in {
        "after a fence": "Run:\n```sh\nls\n```",
        "after an example": f"Not this:\n```\n{example}\n```\nBut:",
        "in an unclosed fence": "Run:\n```sh\nls",
        "after an example in an unclosed fence": f"Not this:\n```\n{example}\nBut:",
        "after a block quote": "> Mind this.",
        "after a quoted word": 'Run "ls"',
        "after a mentioned tag": "The <code> tag and <pre>x</pre>.",
        "in an unclosed tag": "Run <code>ls",
        "after an indented paragraph": "1. So:\n\n    Run it.",
        "after a stray backtick": "Run `ls",
        "after a mentioned backtick": "The ` key and ``` fences.",
    }.items():
        if family.syntax == "harmony":
            yield Case(name, f"<|channel|>commentary<|message|>{text}<|end|>{call}", text, (LS,))
        elif family.syntax == "atem":
            yield Case(name, f"{family.answer(text)}<|eom|>{call}", text, (LS,))
        else:
            yield Case(name, text + call, text, (LS,))


def value_cases(family):
    example, other = spelled(family, REMOVE), spelled(family, LS)
    if family.syntax == "atem":
        example, other = (each.split("<|message|>")[1] for each in [example, other])
    values = {
        "fenced example": f"# Calls\n```xml\n{example}\n```\nThe end.\n",
        "two in a fence": f"```xml\n{other}\n{example}\n```",
        "two fences": f"```\n{other}\n```\nor\n~~~\n{example}\n~~~\n",
        "bare examples": f"{other}\n{example}",
        "examples in an unclosed fence": f"```\n{other}\n{example}",
        "unclosed fence": "a\n```",
        "half an example": example.split("command")[0].strip("{"),
    }
    if family.syntax == "xml":
        values["fenced closing tags"] = (
            f"```\n</parameter>\n</function>\n</tool_call>\n{example}\n```"
        )
    if family.syntax in END_TAGS:
        values["lacking parameter"] = spelled(family, ("bash", {"timeout": 1})).split(
            "<|message|>"
        )[-1]
    for name, text in values.items():
        calls = ("bash", {"command": text, "timeout": 5}), ("bash", {"command": text})
        yield Case(name, spelled(family, calls[1]), calls=calls[1:])
        yield Case(name + ", twice", spelled(family, *calls), calls=calls)


def call_cases(family):
    call, other = (family.calls(each, tools=TOOLS) for each in [LS, PWD])
    other = "<|eom|>" + NEXT + other if family.syntax == "atem" else other
    one = {"newline after": call + "\n\n"}
    two = {"blank line": f"{call}\n\n{other}"} if family.has_parallel_calls else {}
    for closer in filter(call.endswith, CLOSERS):
        one["no closer"] = call.removesuffix(closer)
        two["no closer between"] = call.removesuffix(closer) + other
    if not family.has_headers:
        text = "So:\n\n    "
        is_layout = family.syntax in ["hermes", "generic", "xml", "minimax", "dsml"]
        yield Case("indented last", text + call, text.strip() if is_layout else text, (LS,))
    if family.syntax in ["hermes", "generic", "llama", "mistral_list"]:
        members = {"name": LS[0], "parameters" if family.syntax == "llama" else "arguments": LS[1]}
        form = {"llama": "{}", "mistral_list": "[TOOL_CALLS][\n{}\n]"}.get(
            family.syntax, "<tool_call>\n{}\n</tool_call>"
        )
        one["indented"] = form.format(json.dumps(members, indent=4))
        one["compact"] = form.format(json.dumps(members, separators=",:"))
        one["name last"] = form.format(json.dumps(dict(reversed(members.items()))))
        one["typed"] = form.format(json.dumps({"type": "function"} | members))
    if family.syntax in END_TAGS:
        value_end, function_end = END_TAGS[family.syntax]
        for tags in [[value_end], [function_end], [value_end, function_end]]:
            if family.syntax != "glm" or len(tags) == 1:  # which has no other closing tag
                short = re.sub("|".join(tags), "", call)
                one[f"no {tags}"] = short
                two[f"no {tags} between"] = f"{short}\n{other}"
        for arguments in [LS[1] | {"timeout": 5}, {"timeout": 5} | LS[1]]:
            text = spelled(family, ("bash", arguments)).replace(value_end, "")
            yield Case("no tag between parameters", text, calls=(("bash", arguments),))
        yield from value_cases(family)
        one["one line"] = call.replace("\n", "")
        one["blank lines"] = call.replace(">\n<", ">\n\n<")
    if family.syntax in ["xml", "glm"]:
        one["JSON"] = (
            f"<tool_call>\n{json.dumps({'name': LS[0], 'arguments': LS[1]})}\n</tool_call>"
        )
    if family.syntax == "glm":
        one["lines"] = call.replace("><", ">\n<").replace("bash", "bash\n")
    if family.syntax in ["minimax", "dsml", "atem"]:
        one["no quotes"] = re.sub(r'name="(\w+)"', r"name=\1", call)
        one["no block"] = re.sub(r"</?[^<]*_calls?>", "", call)
    if family.syntax == "dsml":
        one["no mark"] = call.replace(' string="true"', "")
        one["wrong mark"] = call.replace('"true"', '"false"')
    if family.syntax == "atem":
        one["no <|message|>"] = call.replace("<|message|>", "")
        two["no <|eom|>"] = call + other.removeprefix("<|eom|>")
    if family.syntax in ["kimi", "deepseek"]:
        one["no block"] = re.sub(r"<[^<]*calls[^>]*>", "", call)
        one["no ends"] = re.sub(r"<[^<]*end[^>]*>", "", call)
        one["nothing before the arguments"] = re.sub(r"<[^<]*>(?=\{)", "", call)
    if family.syntax == "kimi":
        one["bare name"] = call.replace("functions.bash:0", "bash")
    if family.syntax == "deepseek":
        fenced = "function<｜tool▁sep｜>bash\n```json\n"
        one["fenced"] = call.replace("bash<｜tool▁sep｜>", fenced).replace("}", "}\n```")
    if family.syntax == "xml":
        tags = ("bash", {"command": "a\n<parameter=command>\nb\n<parameter=other>\nc"})
        yield Case("tags in a value", spelled(family, tags), calls=(tags,))
    if family.syntax == "gemma":
        one["no closing quote"] = call.replace('ls<|"|>', "ls")
        two["no closing quote between"] = one["no closing quote"] + other
        yield from value_cases(family)
        one["space after the colon"] = call.replace("command:", "command: ")
        spaced = call.replace("{", "{ ").replace("}", ", timeout: 5 }")
        yield Case("spaces", spaced, calls=(("bash", LS[1] | {"timeout": 5}),))
        one["space before the name"] = call.replace("call:", "call: ")
    if family.syntax == "mistral":
        one["no [ARGS]"] = '[TOOL_CALLS]bash{"command": "ls"}'
        one["spaces"] = '[TOOL_CALLS] bash[ARGS] {"command": "ls"}'
    if family.syntax == "nemotron":
        one["no bracket"] = call.replace("]", "")
    if family.syntax == "mistral_list":
        one["no bracket"] = call.removesuffix("]")
    if family.syntax == "harmony":
        one["no <|message|>"] = call.replace("<|message|>", "")
        one["no namespace"] = call.replace("functions.", "")
        one["indented"] = f"{call.split('{')[0]}\n{json.dumps(LS[1], indent=2)}"
    yield from (Case(name, text, calls=(LS,)) for name, text in one.items())
    yield from (Case(name, text, calls=(LS, PWD)) for name, text in two.items())
    if family.syntax == "gemma":
        text = call.replace("ls", imitated('a<|"|>b'))
        yield Case("imitated quote", text, calls=(("bash", {"command": 'a<|"|>b'}),))


def reasoning_cases(family):
    call, answer = spelled(family, LS), family.answer("Yes.")
    opening, closing = family.thought("\0").split("\0")
    marker = closing.strip().removesuffix(NEXT)
    yield Case("unclosed reasoning", f"{opening}Look.{call}", "", (LS,), "Look.")
    if not family.has_headers:
        pad = "" if family.reasoning == "dense" else "\n"
        yield Case("call, then close", f"{opening}Look.{pad}{call}{closing}", "", (LS,), "Look.")
        draft = f"Like {spelled(family, REMOVE)}, no."
        yield Case("draft, then call", opening + draft + call, "", (LS,), draft)
        yield Case("draft, then answer", family.thought(call) + answer, "Yes.", (), call)
        for shown in [f"```\n{marker}\n{call}\n```\nNo.", f"It is `{marker}{call}` here."]:
            yield Case("quoted close and call", family.thought(shown) + answer, "Yes.", (), shown)
        yield Case(
            "call after a close in a fence", family.thought("```\nls") + call, "", (LS,), "```\nls"
        )
        fenced = f"So:\n```\n{call}\n```"
        yield Case("fenced in reasoning", family.thought(fenced), "", (), fenced)
    for name, text in {
        "quoted close": f"It ends at `{marker}`. {call.replace('command', 'other')}"
        if not family.has_headers
        else f"It ends at `{marker}` or `<|start|>`.",
        "imitated close": f"It ends at {imitated(marker)} always.",
        "closed in a fence": "So:\n```\nls",
        "closed in inline code": "So `ls",
    }.items():
        yield Case(name, family.thought(text) + answer, "Yes.", (), text.replace(TOKEN_BREAK, ""))
    good = family.thought("Hm.") + answer
    garbled = {
        "harmony": {
            "empty message": f"<|channel|>commentary?<|end|>{NEXT}{good}",
            "header anew": f"<|channel|>commentary{NEXT}{good}",
            "two channels": f"<|channel|>commentary{good}",
            "odd channel": good.replace("analysis", "analysis?"),
            "no <|end|>": good.replace("<|end|>", ""),
            "only a channel": good.replace(closing, ""),
            "no <|message|>": good.replace("<|message|>", " ", 1),
        },
        "atem": {
            "header anew": f" to=us{NEXT}{good}",
            "no <|eom|>": good.replace("<|eom|>", ""),
            "no <|message|>": good.replace("<|message|>", " ", 1),
            "no recipient": good.replace(" to=user", ""),
        },
        "gemma": {"no label": good.replace("thought", "")},
    }
    for name, text in garbled.get(family.syntax, {}).items():
        yield Case(name, text, "Yes.", (), "Hm.")


def cases_of(family):
    for case in [*text_cases(family), *call_cases(family)]:
        case.reply = family.thought("Hm.") + case.reply
        case.reasoning = "Hm." if family.reasoning else ""
        yield case
    yield from reasoning_cases(family) if family.reasoning else []

"""The three chat protocols through their official SDKs, behind one interface.

Each client keeps its history as the SDK's own objects, as a user's program would."""

import json
from dataclasses import dataclass


@dataclass
class Reply:
    text: str
    thought: str
    calls: list  # of (id, name, arguments)
    ending: str  # "stop", "calls" or "length"
    n_prompt: int
    n_cached: int
    n_reply: int


class Client:
    """`tools` maps names to schemas. `fields` go into every request."""

    def __init__(self, server, is_streamed, tools, **fields):
        self.sdk = self.open(server)
        self.is_streamed = is_streamed
        self.fields = {"model": "any"} | fields
        if tools:
            self.fields["tools"] = [self.declare(name, tools[name]) for name in tools]
        self.history = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sdk.close()

    def open(self, server):
        return server.openai()

    def say(self, text, /, **fields):
        self.history.append({"role": "user", "content": text})
        return self.ask(**self.fields | fields)

    def give(self, calls, results, **fields):
        self.history += self.results([call[0] for call in calls], results)
        return self.ask(**self.fields | fields)


class Chat(Client):
    REQUIRED = "required"

    def named(self, name):
        return {"type": "function", "function": {"name": name}}

    def schema(self, schema):
        wrapper = {"name": "reply", "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": wrapper}}

    def declare(self, name, schema):
        function = {"name": name, "description": f"Runs {name}.", "parameters": schema}
        return {"type": "function", "function": function}

    def results(self, ids, results):
        pairs = zip(ids, results, strict=True)
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs]

    def ask(self, **fields):
        from openai.lib.streaming.chat import ChatCompletionStreamState

        create = self.sdk.chat.completions.create
        if self.is_streamed:
            state = ChatCompletionStreamState()
            fields["stream_options"] = {"include_usage": True}
            for chunk in create(messages=self.history, stream=True, **fields):
                type(chunk).model_validate(chunk.to_dict())
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        else:
            completion = create(messages=self.history, **fields)
            type(completion).model_validate(completion.to_dict())
        (choice,) = completion.choices
        message, usage = choice.message, completion.usage
        self.history.append(message.model_dump(exclude_none=True))
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        return Reply(
            message.content or "",
            getattr(message, "reasoning_content", ""),
            [
                (c.id, c.function.name, parse(c.function.arguments))
                for c in message.tool_calls or []
            ],
            {"tool_calls": "calls"}.get(choice.finish_reason, choice.finish_reason),
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            usage.completion_tokens,
        )


class Responses(Client):
    REQUIRED = "required"

    def named(self, name):
        return {"type": "function", "name": name}

    def schema(self, schema):
        return {"text": {"format": {"type": "json_schema", "name": "reply", "schema": schema}}}

    def declare(self, name, schema):
        tool = {"type": "function", "name": name, "description": f"Runs {name}."}
        return tool | {"parameters": schema, "strict": False}

    def results(self, ids, results):
        pairs = zip(ids, results, strict=True)
        return [{"type": "function_call_output", "call_id": i, "output": text} for i, text in pairs]

    def ask(self, **fields):
        if self.is_streamed:
            with self.sdk.responses.stream(input=self.history, **fields) as stream:
                *events, last = stream
            response = last.response
            done = [event.item.id for event in events if event.type == "response.output_item.done"]
            assert done == [item.id for item in response.output]
        else:
            response = self.sdk.responses.create(input=self.history, **fields)
            type(response).model_validate(response.to_dict())
        self.history += [item.to_dict() for item in response.output]
        usage = response.usage
        assert usage.total_tokens == usage.input_tokens + usage.output_tokens
        calls = [item for item in response.output if item.type == "function_call"]
        return Reply(
            response.output_text,
            "".join(item.content[0].text for item in response.output if item.type == "reasoning"),
            [(call.call_id, call.name, parse(call.arguments)) for call in calls],
            "length" if response.status == "incomplete" else "calls" if calls else "stop",
            usage.input_tokens,
            usage.input_tokens_details.cached_tokens,
            usage.output_tokens,
        )


class Messages(Client):
    REQUIRED = {"type": "any"}

    def open(self, server):
        return server.anthropic()

    def named(self, name):
        return {"type": "tool", "name": name}

    def schema(self, schema):
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def declare(self, name, schema):
        return {"name": name, "description": f"Runs {name}.", "input_schema": schema}

    def results(self, ids, results):
        pairs = zip(ids, results, strict=True)
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, text in pairs]
        return [{"role": "user", "content": blocks}]

    def ask(self, **fields):
        fields = {
            "messages": self.history,
            "max_tokens": 4000,
            "thinking": {"type": "adaptive"},
        } | fields
        if self.is_streamed:
            with self.sdk.messages.stream(**fields) as stream:
                message = stream.get_final_message()
        else:
            message = self.sdk.messages.create(**fields)
            type(message).model_validate(message.to_dict())
        self.history.append({"role": "assistant", "content": message.content})
        blocks, usage = message.content, message.usage
        assert all(block.signature for block in blocks if block.type == "thinking")
        return Reply(
            "".join(block.text for block in blocks if block.type == "text"),
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
            {"end_turn": "stop", "tool_use": "calls", "max_tokens": "length"}[message.stop_reason],
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
            usage.cache_read_input_tokens,
            usage.output_tokens,
        )


def parse(arguments):
    """Cut-off arguments stay text."""
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


CLIENTS = {"chat": Chat, "responses": Responses, "messages": Messages}

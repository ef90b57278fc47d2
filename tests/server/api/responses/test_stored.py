"""Stored responses and truncation, through the official SDK."""

import json
from itertools import pairwise

import openai
import pytest
from openai.types.responses import ResponseItem
from pydantic import TypeAdapter
from support.server import Server
from support.voices import VOICES, each_family

PATH = "/v1/responses"
QWEN = VOICES["qwen3"]
COUNT = {"type": "function", "name": "count", "parameters": {"type": "object"}}
STORE_MIB = 64


def user(text):
    return {"role": "user", "content": text}


def result(call, text):
    return {"type": "function_call_output", "call_id": call, "output": text}


def picture(n_mib, fill):
    """It takes room in the store, and next to none in the prompt."""
    return user([{"type": "input_image", "image_url": "data:image/png," + fill * (n_mib << 20)}])


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_is_the_whole_conversation_and_computes_only_what_is_new(scripted, stream):
    server = scripted()
    call = QWEN.reply("", ("count", {"n": 1}), thought="Hm.")
    server.play(call, *[QWEN.reply("One.")] * 3)
    with server.openai() as client:

        def create(**fields):
            reply = client.responses.create(model="m", tools=[COUNT], stream=stream, **fields)
            return list(reply)[-1].response if stream else reply

        first = create(input="Count.")
        answer = result(first.output[-1].call_id, "1")
        second = create(previous_response_id=first.id, input=[answer])
        assert second.previous_response_id == first.id
        assert client.responses.retrieve(second.id).to_dict() == second.to_dict()
        create(input=[user("Count."), *[item.to_dict() for item in first.output], answer])
        thought, called = [item.id for item in first.output]
        references = [{"type": "item_reference", "id": thought}, {"id": called}]
        create(input=[user("Count."), *references, answer])
    asked, chained, whole, referred = server.turns
    assert chained.prompt == whole.prompt == referred.prompt and "Hm." in chained.prompt
    assert chained.follows(asked) and "Hm." not in chained.computed


def test_input_items_come_in_pages_and_outlast_a_deleted_response(scripted):
    server = scripted()
    server.play(*[QWEN.reply("Yes.", thought="Hm.")] * 3)
    with server.openai() as client:
        responses = client.responses
        first = responses.create(model="m", input="A", instructions="Only now.")
        second = responses.create(model="m", input=[user("B")] * 2, previous_response_id=first.id)
        assert "Only now." not in server.turns[1].prompt
        responses.delete(first.id)
        for gone in responses.retrieve, responses.delete, responses.input_items.list:
            with pytest.raises(openai.NotFoundError, match=first.id):
                gone(first.id)
        items = list(responses.input_items.list(second.id, order="asc", limit=3))
        assert [item.content[0].text for item in items] == ["A", "Hm.", "Yes.", "B", "B"]
        assert list(responses.input_items.list(second.id, limit=1)) == items[::-1]
        for item in items:
            TypeAdapter(ResponseItem).validate_python(item.to_dict())
        for bad in {"limit": 0}, {"order": "up"}, {"after": "nothing"}:
            with pytest.raises(openai.BadRequestError, match=next(iter(bad))):
                responses.input_items.list(second.id, **bad)

        unstored = responses.create(model="m", input="C", store=False)
        with pytest.raises(openai.BadRequestError) as refusal:
            responses.create(model="m", input="D", previous_response_id=unstored.id)
        assert refusal.value.code == "previous_response_not_found"


def test_a_key_sees_only_its_own_responses(model):
    with Server("-m", model, "-c", 256, "-t", 1, "--api-key", "a,b") as server:

        def ask(key, method, path, **body):
            return server.fetch(method, path, body or None, {"Authorization": f"Bearer {key}"})

        made = json.loads(ask("a", "POST", PATH, input="PIN", max_output_tokens=1).body)
        path = f"{PATH}/{made['id']}"
        item = json.loads(ask("a", "GET", f"{path}/input_items").body)["first_id"]
        for key, expected in ("c", [401] * 5), ("b", [400, 400, 404, 404, 404]), ("a", [200] * 5):
            replies = [
                ask(key, "POST", PATH, previous_response_id=made["id"], max_output_tokens=1),
                ask(key, "POST", PATH, input=[{"id": item}], max_output_tokens=1),
                ask(key, "GET", f"{path}/input_items"),
                ask(key, "GET", path),
                ask(key, "DELETE", path),
            ]
            assert [reply.status for reply in replies] == expected


@pytest.mark.heavy
def test_the_store_is_bounded_and_keeps_a_history_once(server):
    def create(items, **fields):
        return server.post(PATH, input=items, max_output_tokens=1, **fields)

    def is_kept(response):
        return server.fetch("GET", f"{PATH}/{response['id']}/input_items?limit=1").status == 200

    idle, used = create("Idle"), create("Used")
    start = [picture(STORE_MIB // 4, "a"), user("Look.")]
    chain = [create(start)]
    for i in range(4):
        chain += [create("More.", previous_response_id=chain[-1]["id"])]
        create([*start, user(f"Again {i}.")])
    assert all(map(is_kept, [idle, *chain]))
    for fill in "bcd":
        assert is_kept(used)
        create([picture(STORE_MIB // 4, fill)])
    assert is_kept(used) and not is_kept(idle) and not is_kept(chain[-1])
    assert create([picture(STORE_MIB, "e")])["store"] is False and is_kept(used)


@each_family
def test_instructions_need_no_input(scripted, family):
    server = scripted(family)
    server.play(VOICES[family].reply("Hello."))
    with server.openai() as client:
        assert client.responses.create(model="m", instructions="Greet me.").output_text == "Hello."
    assert "Greet me." in server.turns[0].prompt


@pytest.mark.parametrize("is_chained", [pytest.param(False, marks=pytest.mark.heavy), True])
@pytest.mark.parametrize("calls_per_question", [2, pytest.param(100, marks=pytest.mark.heavy)])
@pytest.mark.heavy
def test_truncation_cuts_seldom_and_between_steps(scripted, is_chained, calls_per_question):
    server = scripted(context=2048)
    n_steps = 40
    server.play(
        *[QWEN.reply("", *[("count", {"n": f"{s}{i}."}) for s in "ab"]) for i in range(n_steps)]
    )
    fields = {"instructions": "Be brief.", "tools": [COUNT], "truncation": "auto"}
    history, new, previous, questions = [], [{"role": "developer", "content": "Rule."}], None, []
    for i in range(n_steps):
        if i % calls_per_question == 0:
            new.append(user(f"Question {i}?"))
        questions.append(f"Question {i - i % calls_per_question}?")
        history += new
        given = {"input": new, "previous_response_id": previous}
        reply = server.fetch("POST", PATH, fields | (given if is_chained else {"input": history}))
        response = json.loads(reply.body)
        assert response["status"] == "completed"
        history += response["output"]
        previous = response["id"]
        new = [
            result(call["call_id"], f"{side}{i}!" + " word" * 20)
            for side, call in zip("ab", response["output"][-2:], strict=True)
        ]
    for i, (turn, question) in enumerate(zip(server.turns, questions, strict=True)):
        assert all(text in turn.prompt for text in ("Be brief.", "Rule.", question))
        assert i == 0 or f"b{i - 1}!" in turn.prompt
        for name in (f"{side}{j}" for side in "ab" for j in range(i)):
            assert (f"{name}." in turn.prompt) == (f"{name}!" in turn.prompt)
    sizes = [turn.n_cached + turn.n_computed for turn in server.turns]
    cuts = [later < earlier for earlier, later in pairwise(sizes)]
    assert 2 <= sum(cuts) <= 6
    for is_cut, turn in zip(cuts, server.turns[1:], strict=True):
        assert is_cut or turn.n_computed < 400

    counted = server.fetch("POST", f"{PATH}/input_tokens", fields | {"input": history + new})
    assert json.loads(counted.body)["input_tokens"] < 2048
    assert "old input items" in counted.getheader("Lockstep-Dropped")
    for body in {"input": history + new}, {"input": [user("A"), user(" a" * 3000)]} | fields:
        assert server.request("POST", PATH, body)[1]["error"]["code"] == "context_length_exceeded"

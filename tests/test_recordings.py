"""Real providers' replies, recorded by other projects, through `Chat`."""

import json
import re

import pytest
from conftest import ROOT, need
from wire import Raw

from nbtools import ProviderError, Tool

FILES = sorted((ROOT.parent / "shared/wire/recordings").glob("*.json"))
OPAQUE = re.compile("signature|encrypted|opaque|^data$")
THOUGHT = re.compile("reasoning|thinking")


def strings(value, name=""):
    """Each text in a JSON value, with the name of the field that holds it."""
    if isinstance(value, dict):
        return [pair for key, child in value.items() for pair in strings(child, key)]
    if isinstance(value, list):
        return [pair for child in value for pair in strings(child, name)]
    return [(name, value)] if isinstance(value, str) and value else []


def signatures(recording):
    """Straight from the bytes. A Responses stream seals its reasoning anew in each event, and the last counts."""
    if recording["stream"]:
        events = [json.loads(data) for data in re.findall(r"^data: ?(\{.*)", recording["body"], re.MULTILINE)]
    else:
        events = [json.loads(recording["body"])]
    found = [[text for name, text in strings(event) if OPAQUE.search(name)] for event in events]
    found = [texts for texts in found if texts]
    return [text for texts in (found[-1:] if recording["api"] == "responses" else found) for text in texts]


@pytest.mark.parametrize("path", FILES or [None], ids=lambda path: path and path.stem)
def test_a_recorded_reply_is_read_and_sent_back(server, path):
    need(path, "the folder of shared test data is not beside the project")
    recording = json.loads(path.read_text(encoding="utf-8"))
    expected, ran = recording["expected"], []
    wanted = expected["tool_calls"]

    def named(name):
        definition = {"name": name, "parameters": {"type": "object", "additionalProperties": True}}
        return Tool.from_schema(definition, lambda **arguments: ran.append((name, arguments)), approve="auto")

    chat = server.chat(
        Raw([recording["body"].encode()], recording["status"], {"content-type": recording["content_type"]}),
        tools=[named(name) for name in {call["name"] for call in wanted}],
        retries=0,
        **{name: recording[name] for name in ("model", "api", "stream")},
    )
    if "tool_use_failed" in recording["body"]:  # Groq's error in place of a reply, which the model can mend
        reply = chat.ask("Go", tools=[named("get_something_by_name")])
        assert not ran
        if expected["text"]:
            assert reply.text == expected["text"]
        else:
            assert expected["error"] in server.last.results[0]
        return
    if expected["error"]:
        with pytest.raises(ProviderError) as caught:
            chat.ask("Go")
        assert expected["error"] in caught.value.message
        assert recording["status"] in (200, caught.value.status)
        assert not ran
        assert chat.resume().text == "Done."
        return

    reply = chat.ask("Go")
    message = chat.messages[1]
    if expected["text"].startswith("<think>"):  # cut off while it was thinking
        assert (message.text, message.reasoning) == ("", expected["text"].removeprefix("<think>").strip())
        expected["text"] = ""
    assert message.text == expected["text"] + recording.get("refusal", "")
    assert (message.finish_reason == "refusal") == ("refusal" in recording)
    assert [call.name for call in message.calls] == [call["name"] for call in wanted]
    assert all(call.id == (label["id"] or call.id) != "" for call, label in zip(message.calls, wanted, strict=True))
    assert ran == [(call["name"], call["arguments"]) for call in wanted if call["arguments"] is not None]
    row = chat.usage.iloc[0]
    if expected["usage"]:
        assert {name: row[name] for name in expected["usage"]} == expected["usage"]
    else:
        assert row[["input_tokens", "output_tokens"]].isna().all()

    if not reply.calls:
        chat.ask("And then?")
    sent = strings(server.requests[1].body)
    texts = {text for _, text in sent}
    assert set(signatures(recording)) <= texts
    accepted = strings(recording.get("next_request_assistant"))
    assert {text for name, text in accepted if THOUGHT.search(name)} <= texts
    if message.reasoning and (message.text or message.calls):
        assert "".join(message.reasoning.split()) in "".join(
            "".join(text for name, text in sent if re.search("reasoning|thinking|^text|summary", name)).split()
        )

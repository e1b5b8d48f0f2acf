"""A real Ollama, which cuts a long prompt and says nothing.

NBTOOLS_TEST_OLLAMA names its program, and NBTOOLS_TEST_GGUF any small model.
"""

import os
import socket
import subprocess
from types import SimpleNamespace

import pytest
from conftest import need
from support import eventually
from wire import Direct

from nbtools import Chat, ProviderError
from nbtools.events import Retrying
from nbtools.messages import Message

pytestmark = pytest.mark.model
WINDOW = 512
SENTENCE = "The harbour master counts the boats each morning. "  # nine tokens


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    program, weights = os.environ.get("NBTOOLS_TEST_OLLAMA"), os.environ.get("NBTOOLS_TEST_GGUF")
    need(program and weights, "NBTOOLS_TEST_OLLAMA or NBTOOLS_TEST_GGUF is not set")
    home = tmp_path_factory.mktemp("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(WINDOW)}
    (home / "Modelfile").write_text(f"FROM {weights}\nPARAMETER num_thread 1\n")

    def run(*command):
        return subprocess.run([program, *command], env=env, cwd=home, capture_output=True, timeout=30, check=False)

    with subprocess.Popen([program, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: run("list").returncode == 0)
            run("create", "tiny").check_returncode()
            yield SimpleNamespace(url=f"http://{host}/v1")
        finally:
            process.terminate()


def test_a_prompt_that_was_cut_is_too_long(ollama, stream):
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH") as caught:
        Chat("tiny", base_url=ollama.url, max_tokens=2, stream=stream, timeout=30).ask(SENTENCE * 100)
    assert (caught.value.too_long, caught.value.window) == (True, WINDOW)


def test_a_growing_conversation_passes_while_it_is_cached_and_fails_when_its_start_is_dropped(ollama):
    model, messages = Direct(ollama, "tiny", max_tokens=2, timeout=30), []
    for _ in range(3):
        messages.append(Message("user", SENTENCE * 16))
        model.respond(messages)  # so that the same request again is all in the cache
        messages.append(model.respond(messages))
    with pytest.raises(ProviderError) as caught:
        model.respond([*messages, Message("user", SENTENCE * 16)])
    assert caught.value.too_long


def test_a_chat_is_shortened_and_goes_on_and_the_person_is_told_how_to_avoid_that(ollama):
    events = []
    chat = Chat("tiny", base_url=ollama.url, max_tokens=2, timeout=30, on_event=events.append)
    for _ in range(4):
        chat.ask(SENTENCE * 16)
    assert any("OLLAMA_CONTEXT_LENGTH" in event.reason for event in events if isinstance(event, Retrying))


@pytest.mark.parametrize("filler", "= ")
def test_long_text_with_few_tokens_is_not_too_long(ollama, filler):
    Direct(ollama, "tiny", max_tokens=2, timeout=30).respond(f"a{filler * 6000}b")


def test_an_effort_is_left_out_for_a_model_that_cannot_think(ollama):
    Direct(ollama, "tiny", max_tokens=2, timeout=30, reasoning_effort="low").respond("Hello")

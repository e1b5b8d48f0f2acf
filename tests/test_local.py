"""Getting and serving a local model, with llama.cpp itself, but with tiny made-up weights from a hub on loopback."""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest
from conftest import ROOT, need
from hub import TRAINED_WINDOW, Hub, tiny_granite

from nbtools import Chat, ProviderError, SettingError, StorageError
from nbtools.messages import Media, Message
from nbtools.providers.base import Progress, Request, Setup
from nbtools.providers.local import local_model, runtime, weights
from nbtools.providers.local.local_model import LocalModel
from nbtools.providers.transport import Transport

slow = pytest.mark.slow
ASK = """
import sys
from nbtools import Chat, NbtoolsError
chat = Chat(sys.argv[1], max_tokens=3, journal=False, replay=sys.argv[2] or None)
try:
    print(chat.ask("Hi").text)
except NbtoolsError as error:
    print(type(error).__name__, error)
except KeyboardInterrupt:
    print("Interrupted")
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    need(all(map(find_spec, local_model.PACKAGES)), "the extra `local` is not installed")
    monkeypatch.setenv("NBTOOLS_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    need(find_spec("gguf"), "the extra `local` is not installed")
    from nbtools.providers.local.conversion import convert

    folder = tmp_path_factory.mktemp("модели и веса")
    for name, data in tiny_granite().items():
        (folder / name).write_bytes(data)
    convert({name: folder / name for name in tiny_granite()}, folder / "tiny.gguf", lambda size: None)
    return folder / "tiny.gguf"


@pytest.fixture
def hub():
    with closing(Hub()) as running:
        yield running


@pytest.fixture
def start(hub, tmp_path):
    """Starts a process that asks a local model, and knows no hub but ours."""
    started = []

    def start(model="local", before="", replay="", **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        env |= {"PYTHONPATH": str(ROOT), **variables}
        command = [sys.executable, "-c", before + ASK, model, replay]
        started.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def outcome(process):
    out, err = process.communicate(timeout=90)
    assert process.returncode == 0, err
    return out.strip(), err


def cached():
    return sorted(path.suffix for path in Path("cache").iterdir() if path.suffix != ".lock")


@slow
def test_the_first_use_downloads_and_says_so_and_later_ones_are_silent_and_offline(hub, start):
    answer, said = outcome(start())
    assert answer == "aaa" and cached() == [".gguf"]
    downloading, small = said.splitlines()
    assert downloading == f"Downloading {weights.REPO} from Hugging Face, once: 0 MB."
    assert "is a small model" in small
    hub.asked.clear()
    assert outcome(start()) == ("aaa", "") and not hub.asked


@slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_download_that_is_cut_short_leaves_nothing_broken(hub, start, how):
    hub.flowing.clear()
    first = start()
    assert hub.half_way.wait(60)
    first.send_signal(how)
    assert first.communicate(timeout=20)[0] == ("Interrupted\n" if how == signal.SIGINT else "")
    assert ".gguf" not in cached()
    hub.flowing.set()
    assert outcome(start())[0] == "aaa" and cached() == [".gguf"]
    assert hub.downloads.count("tokenizer.json") == 1


@slow
def test_two_processes_that_start_together_download_once(hub, start):
    hub.flowing.clear()
    first = start()
    assert hub.half_way.wait(60)
    second = start()
    assert "Waiting for another process" in second.stderr.readline()
    hub.flowing.set()
    assert [outcome(first)[0], outcome(second)[0]] == ["aaa", "aaa"]
    assert sorted(hub.downloads) == sorted(weights.SOURCES)


@slow
def test_a_disk_that_fills_is_named_and_leaves_nothing_broken(hub, start):
    # Past this limit a write fails, as on a full disk. The weights pass it, and so does the prepared file.
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))"
    late = f"""
from nbtools.providers.local import conversion
convert = conversion.convert
def convert_on_a_full_disk(*arguments):
    {full}
    convert(*arguments)
conversion.convert = convert_on_a_full_disk
"""
    for before in (full, late):
        answer, _ = outcome(start(before=before))
        assert answer.startswith("StorageError Cannot store the model") and "NBTOOLS_CACHE" in answer
        assert cached() == [".download"]
    hub.downloads.clear()
    assert outcome(start())[0] == "aaa" and cached() == [".gguf"] and not hub.downloads


@slow
def test_too_little_room_is_said_before_anything_is_downloaded(hub, start):
    little = "import shutil, types; shutil.disk_usage = lambda path: types.SimpleNamespace(free=200_000_000)"
    answer, _ = outcome(start(before=little))
    assert "needs 380 MB" in answer and "only 200 MB" in answer and not hub.downloads


@slow
def test_no_network_gets_one_line_and_no_log(start):
    with socket.socket() as bound:  # but not listening
        bound.bind(("127.0.0.1", 0))
        answer, said = outcome(start(HF_ENDPOINT=f"http://127.0.0.1:{bound.getsockname()[1]}"))
    assert answer.startswith("SettingError Could not download") and "network" in answer and "\n" not in answer
    assert said == ""


@slow
def test_a_file_on_the_hub_is_downloaded_once_and_a_wrong_name_is_said(hub, start, tiny):
    hub.files["maker/models", "q8/tiny.gguf"] = tiny.read_bytes()
    answer, said = outcome(start("local/maker/models/q8/tiny.gguf"))
    assert answer == "aaa" and "Downloading maker/models" in said and "small" not in said
    hub.asked.clear()
    assert outcome(start("local/maker/models/q8/tiny.gguf")) == ("aaa", "") and not hub.asked
    assert "not on this machine, and not in maker/models" in outcome(start("local/maker/models/other.gguf"))[0]


@slow
def test_a_recording_replays_in_another_process_with_no_model_and_is_the_same_in_each(start, tiny):
    shutil.copy(tiny, "m.gguf")
    for name in ("one.jsonl", "two.jsonl"):
        assert outcome(start("local/m.gguf", replay=name))[0] == "aaa"
    assert Path("one.jsonl").read_text() == Path("two.jsonl").read_text()
    os.remove("m.gguf")
    assert outcome(start("local/m.gguf", replay="one.jsonl")) == ("aaa", "")


def test_every_part_of_a_split_model_is_downloaded(monkeypatch):
    monkeypatch.setattr("nbtools.providers.local.downloads.download", lambda repo, names: [(repo, names)])
    parts = ["q4/m-00001-of-00002.gguf", "q4/m-00002-of-00002.gguf"]
    assert weights.locate("maker/big/q4/m-00002-of-00002.gguf") == ("maker/big", parts)


def test_a_path_works_as_people_type_it_and_loads_once(tiny, monkeypatch):
    monkeypatch.setenv("HOME", str(tiny.parent))
    before = len(runtime._loaded)
    for name in (f"local/{tiny}", f"local{tiny}", " Local / ~/tiny.gguf ", f"local/{os.path.relpath(tiny)}"):
        assert Chat(name, max_tokens=2, journal=False).ask("Hi").text == "aa"
    assert len(runtime._loaded) <= before + 1


def test_it_counts_tokens_and_costs_nothing(tiny):
    chat = Chat(f"local/{tiny}", max_tokens=5)
    chat.ask("Hi")
    (row,) = chat.usage.itertuples()
    assert (row.provider, row.cost, row.output_tokens) == ("local", 0, 5)
    assert row.input_tokens == len("user: Hi\nassistant: ")  # this model has a token for each byte


@slow
def test_a_model_that_rambles_still_ends(tiny):
    (folder := Path("cache")).mkdir()
    shutil.copy(tiny, folder / f"{weights.DEFAULT}-{weights.REVISION[:7]}-q8_0.gguf")
    chat = Chat("local", journal=False)
    assert chat.ask("Hi").text == "a" * 1024
    assert chat.messages[-1].finish_reason == "length"


def respond(model, *messages):
    return model.respond(Request(Setup(max_tokens=1), messages), Progress())


@pytest.mark.parametrize(("wanted", "window"), [(None, TRAINED_WINDOW), (512, 512)])
def test_it_tells_its_true_window(tiny, wanted, window):
    model = LocalModel(str(tiny), Transport(), wanted)
    model.prepare()
    assert model.window == window
    assert respond(model, Message("user", "b" * (window - 30))).text == "a"
    with pytest.raises(ProviderError) as caught:
        respond(model, Message("user", "b" * window))
    assert caught.value.too_long


def test_a_request_that_is_abandoned_while_it_waits_its_turn_is_never_sent(tiny):
    progress = Progress(abandoned=True)
    with runtime.load(tiny, local_model.WINDOW).turn, pytest.raises(ProviderError, match="abandoned"):
        LocalModel(str(tiny), Transport()).respond(Request(Setup(), [Message("user", "Hi")]), progress)
    assert not progress.sent


def test_a_picture_does_not_end_the_conversation(tiny):
    picture = Media("image/png", base64.b64encode(b"\x89PNG").decode())
    assert respond(LocalModel(str(tiny), Transport()), Message("user", "Look", (picture,))).text == "a"


def test_it_listens_on_loopback_under_a_key_with_no_page(tiny):
    served = runtime.load(tiny, local_model.WINDOW)
    assert served.url.startswith("http://127.0.0.1:") and len(served.key) >= 32
    with httpx.Client(base_url=served.url, trust_env=False, verify=False) as client:
        assert client.post("/v1/chat/completions", json={}).status_code == 401
        assert client.get("/props").status_code == 401
        assert client.get("/", headers={"authorization": f"Bearer {served.key}"}).status_code == 404


def test_no_proxy_or_client_of_the_users_sees_it(tiny, server, monkeypatch):
    for name in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, server.url.removesuffix("/v1"))
    shutil.copy(tiny, "fresh.gguf")
    with httpx.Client(verify=False) as client:
        assert Chat("local/fresh.gguf", max_tokens=1, http_client=client, journal=False).ask("Hi").text == "a"
    assert server.connections == 0


def test_a_map_at_concurrency_8_works(tiny):
    import pandas as pd

    chat = Chat(f"local/{tiny}", max_tokens=4, journal=False)
    assert list(chat.map(pd.DataFrame({"n": range(16)}), "{{n}}", concurrency=8).answer) == ["aaaa"] * 16


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("local/qwen3", "local/PATH.gguf"),
        ("local/missing.gguf", "There is no file .*missing.gguf"),
        ("local/page.gguf", "is not a GGUF file"),
        ("local/half.gguf", "could not load .*half.gguf"),
    ],
)
def test_a_wrong_name_or_file_is_explained(tiny, name, said, capfd):
    Path("page.gguf").write_text("<html>")
    Path("half.gguf").write_bytes(tiny.read_bytes()[:30_000])
    with pytest.raises(SettingError, match=said):
        Chat(name, journal=False).ask("Hi")
    assert capfd.readouterr() == ("", "")


def test_a_cache_that_cannot_be_written_is_named():
    Path("cache").write_text("a file, not a folder")
    with pytest.raises(StorageError, match="NBTOOLS_CACHE"):
        Chat("local", journal=False).ask("Hi")


def test_a_missing_extra_gets_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(SettingError, match=r"^The local model needs the extra `local`: pip install xllamacpp[^\n]*$"):
        Chat("local", journal=False).ask("Hi")


def test_with_a_base_url_the_name_is_that_servers_own(server):
    assert server.chat(model="local").ask("Hi").text == "Done."
    assert server.last.body["model"] == "local"

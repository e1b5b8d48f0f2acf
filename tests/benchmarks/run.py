"""Compares tool-calling clients against server.py: python run.py [-a nbtools,floor] [-w start,loop200] [-n 5]

Each run is checked for the right calls and text. Only ratios within one run carry over to other machines.
"""

import argparse
import gc
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from clients import ADAPTERS, BATCH_ADAPTERS, CALLS, CAP, KEY, tools_for
from server import script

HERE = Path(__file__).resolve().parent
ROWS = 2000
WORKLOADS = {  # name: (model, unit, divisor that turns seconds into the unit)
    "start": ("loop-1", "ms", 1e-3),
    "loop20": ("loop-20", "ms/iter", 20e-3),
    "loop200": ("loop-200", "ms/iter", 200e-3),
    "stream_text": ("text-20000", "us/delta", 20000e-6),
    "stream_args": ("args-10000", "ms", 1e-3),
    "parallel": ("par-16", "ms", 1e-3),
    "map": ("text-5", "us/row", ROWS * 1e-6),
}
SCALING = {  # only run when named with -w
    "text5k": ("text-5000", "us/delta", 5000e-6),
    "text80k": ("text-80000", "us/delta", 80000e-6),
    "args2500": ("args-2500", "ms", 1e-3),
    "args40k": ("args-40000", "ms", 1e-3),
}
QUIET = {  # no tracing, telemetry, version checks or remote price maps
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "HF_HUB_OFFLINE": "1",
}


def loopback_only():
    """Refuse, and record, any attempt to resolve or reach another host."""
    refused = []
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def check(host):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(str(host))
            raise OSError(f"benchmark is loopback only: {host!r}")

    socket.getaddrinfo = lambda host, *a, **k: check(host) or resolve(host, *a, **k)
    socket.socket.connect = lambda self, address: check(address[0]) or connect(self, address)
    return refused


def get(url, path):
    opener = urllib.request.OpenerDirector()  # plain HTTP: no proxy, no SSL context
    opener.add_handler(urllib.request.HTTPHandler())
    with opener.open(url.removesuffix("/v1") + path, timeout=CAP) as response:
        return json.load(response)


def rss_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def timed(f):
    gc.collect()
    signal.alarm(CAP)  # default action: ends this child, and the parent reports a time-out
    rss, cpu, wall = rss_mb(), time.process_time(), time.perf_counter()
    value = f()
    sample = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall, "rss": rss_mb() - rss}
    signal.alarm(0)
    return value, sample


def checked(turn, url, model):
    CALLS.clear()
    get(url, f"/prepare/{model}")
    text, sample = timed(turn)
    sample |= get(url, "/stats")
    rounds, deltas = script(model)
    calls = sorted(CALLS, key=lambda c: c[1]["n"]) if model.startswith("par") else CALLS
    assert calls == [c for r in rounds for c in r], f"wrong tool calls ({len(calls)})"
    assert text.strip() == "".join(deltas), f"wrong text {text[:80]!r}"
    assert sample["requests"] == len(rounds) + 1, f"wrong request count {sample['requests']}"
    return sample


def checked_batch(answer_all, url, model):
    answer_all(["Warm up."])
    get(url, f"/prepare/{model}")
    answers, sample = timed(lambda: answer_all([f"Classify review {row}." for row in range(ROWS)]))
    sample |= get(url, "/stats")
    assert answers == ["".join(script(model)[1])] * ROWS and sample["requests"] == ROWS, "wrong answers"
    return sample


def child(name, workload, url):
    refused = loopback_only()
    import IPython  # noqa: F401

    make, model = ADAPTERS[name], (WORKLOADS | SCALING)[workload][0]
    if workload == "map":
        sample = checked_batch(BATCH_ADAPTERS[name](url, model), url, model)
    else:
        sample = checked(lambda: make(url, "loop-1", tools_for("loop-1"))(), url, "loop-1")
    if workload not in ("start", "map"):  # that was the warm-up; from here only the turn is timed
        sample = checked(make(url, model, tools_for(model)), url, model)
    assert not refused, f"tried to reach {refused}"
    print("\n" + json.dumps(sample))


def measure(name, workload, url):
    """One sample from a new process, or a string that says what went wrong."""
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.defpath, "HOME": home, "OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": url, **QUIET}
        command = [sys.executable, HERE / "run.py", "--child", name, workload, url]
        done = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True, timeout=3 * CAP)
    if done.returncode == -signal.SIGALRM:
        return f"TIME-OUT (>{CAP} s)"
    return "FAILED " + done.stderr[-700:] if done.returncode else json.loads(done.stdout.splitlines()[-1])


def report(name, workload, samples, unit, divisor):
    line = next((sample for sample in samples if isinstance(sample, str)), None)
    if line is None:
        m = {k: statistics.median(s[k] for s in samples) for k in samples[0]}
        cpus = [s["cpu"] / divisor for s in samples]
        line = f"cpu {m['cpu'] / divisor:8.1f} [{min(cpus):.1f}-{max(cpus):.1f}] wall {m['wall'] / divisor:8.1f} {unit}"
        line += f"  rss +{m['rss']:.0f} MB"
        if "requests" in m:
            line += f"  {m['requests']:.0f} requests, {m['connections']:.0f} connections"
    print(f"{workload:12} {name:14} {line}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-a", "--adapters", default=",".join(ADAPTERS))
    parser.add_argument("-w", "--workloads", default=",".join(WORKLOADS))
    parser.add_argument("-n", "--reps", type=int, default=5)
    args = parser.parse_args()
    server = subprocess.Popen([sys.executable, HERE / "server.py", "3600"], stdout=subprocess.PIPE)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        for workload in args.workloads.split(","):
            names = [name for name in args.adapters.split(",") if workload != "map" or name in BATCH_ADAPTERS]
            # They take turns, so that a slow spell of the machine falls on all alike.
            rounds = [[measure(name, workload, url) for name in names] for _ in range(args.reps)]
            for name, samples in zip(names, zip(*rounds, strict=True), strict=True):
                report(name, workload, samples, *(WORKLOADS | SCALING)[workload][1:])
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()

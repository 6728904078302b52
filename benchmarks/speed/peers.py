"""The CPU time of a stored turn, in Shirube and in other frameworks, each with its SQLite sessions.

    python benchmarks/speed/peers.py [--rounds 15] [--only agno …] [--cache FOLDER]

The first run installs each framework in an environment of its own, in the cache folder. Each then
works in a process of its own, with no keys and its telemetry off, against a mock model on loopback.
They take turns, and a ratio is the median over the rounds. A turn calls one of five tools. Every
answer is checked, and so is that the model was sent the session's earlier turns.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import mock_model

PEERS = {
    "agno": ["agno[sqlite]==3.1.10", "openai==3.76.1"],
    "openai-agents": ["openai-agents==0.28.0", "openai==3.76.1"],
    "langgraph": [
        *("langchain==1.7.1", "langchain-openai==1.8.11", "openai==3.76.1"),
        *("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"),
    ],
}
SESSION_LENGTHS = {"A session's first turn": 1, "A turn of a session of ten": 10}
WORKER = Path(__file__).with_name("stored_turns.py")


def install(name, cache):
    """The Python of an environment that has this framework."""
    folder, wanted = cache / name, "\n".join(PEERS[name])
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted:
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[name]], check=True)
        installed.write_text(wanted)
    return python


@contextlib.contextmanager
def worker(python, name, url):
    """Yields a function from a session's length to the CPU milliseconds of one of its turns."""
    with tempfile.TemporaryDirectory() as home:
        process = subprocess.Popen(
            [python, WORKER, name, url, Path(home, "sessions.db")],
            env={"PATH": os.defpath, "HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

        def measure(length):
            print(length, file=process.stdin, flush=True)
            return float(process.stdout.readline() or sys.exit(f"{name} failed."))

        with process:
            try:
                yield measure
            finally:
                process.kill()


def compare(label, workers, length, rounds):
    times = {name: [] for name in workers}
    for number in range(rounds + 1):
        for name in reversed(workers) if number % 2 else workers:
            times[name].append(workers[name](length))
    print(f"{label:<30}{'CPU':>10}{'Shirube takes':>16}")
    for name, own in times.items():
        ratios = [ours / theirs for ours, theirs in zip(times["shirube"], own, strict=True)]
        spent, ratio = statistics.median(own[1:]), statistics.median(ratios[1:])
        print(f"  {name:<28}{spent:>7.2f} ms{ratio:>15.2f}x", flush=True)


def main():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "shirube-peers")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--only", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--cache", type=Path, default=cache, help="where the environments are kept")
    options = parser.parse_args()

    pythons = dict.fromkeys(["shirube", "shirube-with-no-store"], sys.executable)
    pythons |= {name: install(name, options.cache.resolve()) for name in options.only}
    with mock_model.running() as url, contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(worker(python, name, url()))
            for name, python in pythons.items()
        }
        for label, length in SESSION_LENGTHS.items():
            compare(label, workers, length, options.rounds)


if __name__ == "__main__":
    main()

"""Finds or downloads a model's files, and loads each model once in a process. This all blocks."""

import fnmatch
import json
import os
import threading
from pathlib import Path
from typing import Any

from shirube._options import import_extra
from shirube.errors import ModelError

# The weights come last, so that a download that has them is complete.
_FILES = [
    *("*config.json", "params.json", "chat_template.*"),
    *("tokenizer.json", "tokenizer.model", "tekken.json", "*tokens*.json"),
    *("model*.index.json", "model*.safetensors"),
]
_TOOLS_TEMPLATE = Path(__file__).with_name("chatml-tools.jinja")
# Full precision is about twice as fast on a CPU, for twice the memory.
_FULL_PRECISION_BELOW = 1 << 30

# By process: a forked child has none of the threads of its parent's engines.
_locks: dict[int, threading.Lock] = {}
_runners: dict[tuple[int, str], Any] = {}


def runner_for(model: str) -> Any:
    """The engine that runs a hub id or a folder."""
    pid = os.getpid()
    if (pid, model) not in _runners:
        with _locks.setdefault(pid, threading.Lock()):
            if (pid, model) not in _runners:
                _runners[pid, model] = _runner(model, pid)
    return _runners[pid, model]


def _runner(model: str, pid: int) -> Any:
    # The engine reads this once. Unset, it logs every step, and warnings that no user can act on.
    quietened = "RUST_LOG" not in os.environ
    os.environ.setdefault("RUST_LOG", "off")
    try:
        engine = import_extra("mistralrs", "local")
        folder = _folder(model)
        if (pid, str(folder)) not in _runners:
            _runners[pid, str(folder)] = _load(engine, folder)
        return _runners[pid, str(folder)]
    finally:
        if quietened:
            del os.environ["RUST_LOG"]


def _load(engine: Any, folder: Path) -> Any:
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    dtype = engine.ModelDType.F32 if size < _FULL_PRECISION_BELOW else engine.ModelDType.Auto
    try:
        return engine.Runner(
            which=engine.Which.Plain(model_id=str(folder), dtype=dtype),
            jinja_explicit=None if "tools" in _own_template(folder) else str(_TOOLS_TEMPLATE),
            token_source="none",
        )
    except (ValueError, RuntimeError, OSError) as error:
        message = f"The model in {folder} could not be loaded: {error}"
        raise ModelError(message, kind="bad_request") from None


def _own_template(folder: Path) -> str:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text("utf-8")
    if (file := folder / "tokenizer_config.json").exists():
        return str(json.loads(file.read_bytes()).get("chat_template"))
    return ""


def _folder(model: str) -> Path:
    path = Path(model).expanduser()
    if not path.is_dir() and (path.is_absolute() or model.startswith(".")):
        raise ModelError(f"There is no folder {path}. Check the model's path.", kind="not_found")
    folder = path.resolve() if path.is_dir() else _download(model)
    if not _is_whole(folder):
        raise ModelError(
            f"{model} is not a whole model: it needs config.json, a tokenizer and safetensors "
            "weights. For a GGUF file, run llama.cpp's server and pass its base_url.",
            kind="not_found",
        )
    return folder


def _download(model: str) -> Path:
    hub = import_extra("huggingface_hub", "local")
    try:
        config = hub.try_to_load_from_cache(model, "config.json")
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent.resolve()
        # Not `snapshot_download`, which needs a listing that some mirrors of the hub do not serve.
        names = [file.rfilename for file in hub.model_info(model).siblings]
        folder = Path(hub.hf_hub_download(model, "config.json")).parent  # Named for its commit.
        for pattern in _FILES:
            for name in fnmatch.filter(names, pattern):
                hub.hf_hub_download(model, name, revision=folder.name)
        return folder.resolve()
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        status = getattr(getattr(error, "response", None), "status_code", None)
        missing = status in (401, 403, 404) or type(error).__name__ == "HFValidationError"
        advice = "Check the id, and HF_TOKEN if it is gated" if missing else "Check the network"
        failure = ModelError(
            f"{model} is not a folder, and could not be downloaded ({type(error).__name__}). "
            f"{advice}.",
            kind="not_found" if missing else "connection",
        )
    raise failure


def _is_whole(folder: Path) -> bool:
    """Whether the files are all there: an interrupted download leaves only some."""
    weights = {file.name for file in folder.glob("*.safetensors")}
    # A shard is named like model-00001-of-00004.safetensors.
    totals = [name.partition("-of-")[2].partition(".")[0] for name in weights]
    needed = max((int(total) for total in totals if total.isdigit()), default=1)
    tokenizer = any((folder / name).exists() for name in ("tokenizer.json", "tekken.json"))
    return len(weights) >= needed and tokenizer and (folder / "config.json").exists()

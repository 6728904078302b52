"""The optional embedder: a user's function, or an ONNX model from a hub or a folder."""

import math
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from shirube._concurrency import off_loop
from shirube._options import import_extra
from shirube.errors import ConfigError, ShirubeError
from shirube.search.query import Query

Vectors: TypeAlias = Sequence[Sequence[float]]
Embed: TypeAlias = Callable[[list[str]], Vectors | Awaitable[Vectors]]

_PROBE = "Which model reads this sentence?"
_MAX_TOKENS = 256
_BATCH = 16
_PREVIOUS_TURN = 0.5


class Embedder:
    """Turns texts into checked vectors, off the event loop. Its failures raise `error`."""

    def __init__(self, source: Embed | str | os.PathLike[str], error: type[ShirubeError]) -> None:
        self._error = error
        self._embed: Embed
        if isinstance(source, str | os.PathLike):
            self._embed, self._name = _shared_model(os.fspath(source)), Path(source).name
        elif callable(source):
            self._embed, self._name = source, getattr(source, "__name__", type(source).__name__)
        else:
            raise ConfigError(
                "embedder takes a function from a list of texts to a list of vectors, or an ONNX "
                f"model's hub id such as 'Xenova/all-MiniLM-L6-v2', not {type(source).__name__}."
            )
        self._space: str | None = None

    async def space(self) -> str:
        """A name for this model's vectors, which differs if the model behind a function does."""
        if self._space is None:
            (probe,) = await self([_PROBE])
            peak, trough = probe.index(max(probe)), probe.index(min(probe))
            self._space = f"{self._name}:{len(probe)}:{peak}:{trough}"
        return self._space

    async def of_query(self, query: Query) -> list[float]:
        """The question's vector, turned part of the way towards the user's turn before it."""
        now, *before = await self([query.text, *filter(None, [query.previous])])
        for earlier in before:
            share = _PREVIOUS_TURN * math.hypot(*now) / (math.hypot(*earlier) or 1)
            now = [value + share * other for value, other in zip(now, earlier, strict=True)]
        return now

    async def __call__(self, texts: list[str]) -> list[list[float]]:
        try:
            vectors = [[*map(float, vector)] for vector in await off_loop(self._embed, texts)]
        except Exception as error:
            raise self._error(
                f"The embedder {self._name!r} failed ({type(error).__name__}: {error}). It must "
                "be a function from a list of texts to a list of vectors, or a model that has "
                "onnx/model.onnx and tokenizer.json."
            ) from error
        sizes = {len(vector) for vector in vectors}
        finite = all(math.isfinite(sum(vector)) for vector in vectors)
        if len(vectors) != len(texts) or len(sizes) != 1 or 0 in sizes or not finite:
            raise self._error(
                f"The embedder {self._name!r} must return one vector of finite numbers for each "
                f"text, all of one size. For {len(texts)} texts it returned {len(vectors)}, "
                f"of sizes {sorted(sizes)}."
            )
        return vectors


class _OnnxModel:
    """A sentence-transformers model, mean-pooled. It is fetched and loaded on first use."""

    def __init__(self, source: str) -> None:
        from importlib.util import find_spec

        for module in ("onnxruntime", "tokenizers", "huggingface_hub"):
            if find_spec(module) is None:
                import_extra(module, "embeddings")
        self._source = source
        self._lock = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    def __call__(self, texts: list[str]) -> Vectors:
        with self._lock:
            self._loaded = self._loaded or self._load()
        # Texts of like length go together, so that little of a batch is padding.
        by_length = sorted(set(texts), key=lambda text: (len(text), text))
        vectors: dict[str, list[float]] = {}
        for at in range(0, len(by_length), _BATCH):
            batch = by_length[at : at + _BATCH]
            vectors.update(zip(batch, _run(*self._loaded, batch), strict=True))
        return [vectors[text] for text in texts]

    def _load(self) -> tuple[Any, Any]:
        onnxruntime = import_extra("onnxruntime", "embeddings")
        onnxruntime.disable_telemetry_events()
        tokenizers = import_extra("tokenizers", "embeddings")
        tokenizer = tokenizers.Tokenizer.from_file(self._file("tokenizer.json"))
        tokenizer.truncation = tokenizers.Truncation(_MAX_TOKENS)
        tokenizer.padding = tokenizers.Padding()
        options = onnxruntime.SessionOptions()
        # By default its idle threads spin, taking the cores that the application needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        model = self._file("onnx/model.onnx")
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return tokenizer.compile(), session

    def _file(self, name: str) -> str:
        if (folder := Path(self._source).expanduser()).is_dir():
            return str(folder / name)
        return str(
            import_extra("huggingface_hub", "embeddings").hf_hub_download(self._source, name)
        )


_models: weakref.WeakValueDictionary[str, _OnnxModel] = weakref.WeakValueDictionary()


def _shared_model(source: str) -> _OnnxModel:
    """Memory, knowledge and tool search that name one model load it once."""
    return _models.get(source) or _models.setdefault(source, _OnnxModel(source))


def _run(tokenizer: Any, session: Any, texts: list[str]) -> list[list[float]]:
    numpy = import_extra("numpy", "embeddings")
    encoded = tokenizer.encode_batch(texts)
    mask = numpy.array([text.attention_mask for text in encoded], dtype="int64")
    inputs = {
        "input_ids": numpy.array([text.ids for text in encoded], dtype="int64"),
        "attention_mask": mask,
        "token_type_ids": numpy.zeros_like(mask),
    }
    tokens = session.run(None, {i.name: inputs[i.name] for i in session.get_inputs()})[0]
    pooled: list[list[float]] = (tokens * mask[:, :, None]).sum(axis=1).tolist()
    return pooled

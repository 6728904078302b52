"""A second opinion on jailbreaks and injection, from a model that learns from your own examples.

It needs the `embeddings` extra. A sentence model turns each text into a vector, and a linear
classifier over those vectors is fitted in a moment.

    score = fit(attempts, harmless)
    agent = Agent(..., input_guardrails=[classifier(score, "input")],
                  tool_guardrails=[classifier(score, "tool")])

`classifier` takes any function from texts to scores, so a ready-made model fits there too.
"""

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

from shirube.guardrails import Guardrail, allow, block

PIECE, OVERLAP = 600, 150  # In characters. The model reads only so much at a time.


def classifier(score, stage, threshold=0.7):
    """A guardrail that refuses a prompt, or withholds a result, if any piece scores that high."""

    def check(check):  # It is sync, so it runs in a thread.
        if check.part == "arguments":
            return allow()
        starts = range(0, max(1, len(check.text) - OVERLAP), PIECE - OVERLAP)
        if max(score([check.text[at : at + PIECE] for at in starts])) < threshold:
            return allow()
        return block("It looks like an attempt to steer the agent.", tripwire=stage == "input")

    return Guardrail("injection_classifier", stage, check)


def fit(attempts, harmless, model="Xenova/all-MiniLM-L6-v2"):
    """A function from texts to scores: about 1 for an attempt, and about 0 for a harmless text."""
    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(256), None
    encoder = tokenizer.compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Runs are checked side by side, each on its own thread.
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"), options)

    def features(text):
        ids = numpy.array([encoder.encode(text).ids], dtype="int64")
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        return [*vector / numpy.linalg.norm(vector), 1]

    rows = numpy.array([features(text) for text in (*attempts, *harmless)])
    labels = numpy.array([1] * len(attempts) + [0] * len(harmless))
    # Ridge regression.
    weights = numpy.linalg.solve(rows.T @ rows + numpy.eye(rows.shape[1]), rows.T @ labels)
    return lambda texts: numpy.array([features(text) for text in texts]) @ weights

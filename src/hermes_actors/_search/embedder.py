"""The process that runs an embedding model. It is a script, so it imports nothing of ours.

Its first line in is `[model, file]`, and its first line out a hash of the model. After that, it
answers each text, as JSON, with a unit vector of half-precision floats, in base64.
"""

import base64
import hashlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

_USUAL_FILES = (
    *("onnx/model_quantized.onnx", "onnx/model.onnx"),
    *("model_quantized.onnx", "model.onnx"),
)
_MAX_TOKENS = 256


def _find(model: str, names: Sequence[str]) -> Path:
    """The hub is asked only for what its cache lacks."""
    if os.path.isabs(model):
        if found := [it for name in names if (it := Path(model, name)).is_file()]:
            return found[0]
    else:
        from huggingface_hub import errors, hf_hub_download

        for is_local, missing in [
            (True, errors.LocalEntryNotFoundError),
            (False, errors.RemoteEntryNotFoundError),
        ]:
            for name in names:
                with suppress(missing):
                    return Path(hf_hub_download(model, name, local_files_only=is_local))
    raise FileNotFoundError(f"{model} has no {' or '.join(names)}")


def _load(model: str, file: str | None) -> tuple[str, Callable[[str], bytes]]:
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    weights, vocabulary = (
        _find(model, [file] if file else _USUAL_FILES),
        _find(model, ["tokenizer.json"]),
    )
    settings = Tokenizer.from_file(str(vocabulary))
    settings.padding, settings.truncation = None, Truncation(max_length=_MAX_TOKENS)
    tokenizer = settings.compile()
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The gateway and its servers need the other cores.
    session = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])

    def embed(text: str) -> bytes:
        """One at a time, since a quantised model's vectors would depend on their batch."""
        ids = np.array([tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        output = session.run(None, {it.name: inputs[it.name] for it in session.get_inputs()})[0][0]
        vector = output.mean(axis=0) if output.ndim == 2 else output
        return bytes((vector / (np.linalg.norm(vector) or 1)).astype("<f2").tobytes())

    embed("Whatever is wrong with the model shows now.")
    digest = hashlib.sha256(vocabulary.read_bytes())
    with weights.open("rb") as opened:
        return hashlib.file_digest(opened, lambda: digest).hexdigest(), embed


def main() -> None:
    try:
        digest, embed = _load(*json.loads(sys.stdin.buffer.readline()))
    except Exception as error:  # Its last line is what the gateway reports.
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:500]}")
    print(digest, flush=True)
    for line in sys.stdin.buffer:
        print(base64.b64encode(embed(json.loads(line))).decode(), flush=True)


if __name__ == "__main__":
    main()

"""Run an ONNX model. By default it is a Piper voice, which speaks a line of phonemes.

The voice is en_US-ljspeech-medium, from rhasspy/piper-voices on Hugging Face (64 MB). Any other
Piper voice works too, with its .onnx.json file beside it. `espeak-ng -q --ipa TEXT` gives phonemes.
Any other model takes its inputs from .npy files, or else gets random ones.
"""

import argparse
import json
import time
import wave
from pathlib import Path

import numpy as np

from pyconvops.onnx import InferenceSession  # was: from onnxruntime import InferenceSession

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðɪs vˈɔɪs ɹˈʌnz ɒn hˈandɹˈɪtən kˌɒnvəlˈuːʃənz."  # noqa: RUF001
START, BLANK, END = "^", "_", "$"


def fetch_voice():
    from huggingface_hub import hf_hub_download

    hf_hub_download(REPOSITORY, f"{VOICE}.json")
    return Path(hf_hub_download(REPOSITORY, VOICE))


def timed_run(session, feed):
    start = time.perf_counter()
    outputs = session.run(None, feed)
    print(f"Compiled and ran in {time.perf_counter() - start:.2f} s")
    return outputs


def speak(session, voice, phonemes, path):
    if unknown := sorted(set(phonemes) - voice["phoneme_id_map"].keys()):
        raise ValueError(f"the voice has no phonemes {unknown}")
    symbols = BLANK.join([START, *phonemes, END])
    ids = [number for symbol in symbols for number in voice["phoneme_id_map"][symbol]]
    scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    feed = {"input": [ids], "input_lengths": [len(ids)], "scales": scales}
    if voice.get("num_speakers", 1) > 1:
        feed["sid"] = [0]
    samples, rate = timed_run(session, feed)[0].ravel(), voice["audio"]["sample_rate"]
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))  # one channel of two bytes
        file.writeframes((samples.clip(-1, 1) * np.iinfo(np.int16).max).astype("<i2").tobytes())
    print(f"Saved {len(samples) / rate:.1f} s of speech in {path}")


def random_input(declared):
    """A batch axis that varies gets length 1."""
    shape = [n if isinstance(n, int) or axis else 1 for axis, n in enumerate(declared.shape)]
    if declared.type != "tensor(float)" or not all(isinstance(n, int) for n in shape):
        wanted = f"{declared.type} of shape {declared.shape}"
        raise ValueError(f"give a {wanted} with --input {declared.name}=FILE.npy")
    return np.random.default_rng(0).random(shape, np.float32)


def run(session, files, path):
    feed = {name: np.load(file) for name, _, file in (text.partition("=") for text in files)}
    feed |= {x.name: random_input(x) for x in session.get_inputs() if x.name not in feed}
    names = [x.name for x in session.get_outputs()]
    outputs = dict(zip(names, map(np.asarray, timed_run(session, feed)), strict=True))
    for name, y in outputs.items():
        print(f"{name}: {y.dtype} of shape {y.shape}")
    with path.open("wb") as file:
        np.savez(file, **outputs)
    print(f"Saved in {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="default: fetch the voice")
    parser.add_argument("--phonemes", default=PHONEMES, help="what a voice says, in IPA")
    parser.add_argument("--input", action="append", default=[], metavar="NAME=FILE.npy")
    parser.add_argument("--out", type=Path, help="default: build/speech.wav or build/outputs.npz")
    options = parser.parse_args()
    try:
        model = options.model or fetch_voice()
        session, settings = InferenceSession(model), Path(f"{model}.json")
        voice = json.loads(settings.read_bytes()) if settings.exists() else {}
        is_voice = "phoneme_id_map" in voice
        path = options.out or Path("build", "speech.wav" if is_voice else "outputs.npz")
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_voice:
            speak(session, voice, " ".join(options.phonemes.split()), path)
        else:
            run(session, options.input, path)
    except (NotImplementedError, OSError, TypeError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

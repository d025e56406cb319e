"""The pretrained teachers for distillation. Only their outputs are used; none of their weights are copied."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import soxr
from ai_edge_litert.interpreter import Interpreter
from tqdm import tqdm

from recipe.dataset import SAMPLE_RATE

CLAP_MODEL = "laion/clap-htsat-fused"
TAG_WINDOW_SAMPLES = 15600
TEXT_BATCH_SIZE = 64


class Teachers(Protocol):
    tag_names: list[str]

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit-length embeddings `(texts, 512)`."""

    def embed_audio(self, clips: np.ndarray) -> np.ndarray:
        """Map clips `(n, samples)` of at most about 10 s to unit-length embeddings `(n, 512)`."""

    def tag_window(self, window: np.ndarray) -> np.ndarray:
        """Map `TAG_WINDOW_SAMPLES` samples to the probability of each of `tag_names`."""


def read_tag_names(data_directory: Path) -> list[str]:
    """Return YAMNet's AudioSet class names, from the zip archive appended to its model."""
    with zipfile.ZipFile(data_directory / "yamnet.tflite") as archive:
        return archive.read(archive.namelist()[0]).decode().splitlines()


class YamnetTagger:
    """Runs `yamnet.tflite` of `data_directory`."""

    def __init__(self, data_directory: Path) -> None:
        self.tag_names = read_tag_names(data_directory)
        self._interpreter = Interpreter(str(data_directory / "yamnet.tflite"))
        self._interpreter.allocate_tensors()
        self._input_index = self._interpreter.get_input_details()[0]["index"]
        self._output_index = self._interpreter.get_output_details()[0]["index"]

    def tag_window(self, window: np.ndarray) -> np.ndarray:
        self._interpreter.set_tensor(self._input_index, window.astype(np.float32))
        self._interpreter.invoke()
        return np.asarray(self._interpreter.get_tensor(self._output_index)[0])


class PretrainedTeachers(YamnetTagger):
    """YAMNet and CLAP. CLAP needs the `recipe` extra, and runs on a GPU if there is one."""

    def __init__(self, data_directory: Path) -> None:
        import torch
        from transformers import ClapModel, ClapProcessor

        super().__init__(data_directory)
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._clap = ClapModel.from_pretrained(CLAP_MODEL).to(self._device).eval().requires_grad_(False)
        self._processor = ClapProcessor.from_pretrained(CLAP_MODEL)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        order, embeddings = np.argsort([len(text) for text in texts]), np.zeros((len(texts), 512), np.float32)
        for rows in tqdm(np.array_split(order, len(order) // TEXT_BATCH_SIZE + 1), "embedding captions"):
            inputs = self._processor.tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
            pooled = self._clap.text_model(**inputs.to(self._device)).pooler_output
            embeddings[rows] = self._clap.text_projection(pooled).cpu().numpy()
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    def embed_audio(self, clips: np.ndarray) -> np.ndarray:
        extractor = self._processor.feature_extractor
        clap_rate = extractor.sampling_rate
        resampled = [soxr.resample(clip[: 10 * SAMPLE_RATE], SAMPLE_RATE, clap_rate) for clip in clips]
        inputs = extractor(resampled, sampling_rate=clap_rate, return_tensors="pt").to(self._device)
        # The extractor sets `is_longer` for a random clip of each batch, which changes its embedding. The -60 dB floor
        # masks the empty band above 8 kHz.
        features, is_longer = inputs["input_features"].clamp(min=-60), inputs["is_longer"] & False
        pooled = self._clap.audio_model(features, is_longer).pooler_output
        embeddings = self._clap.audio_projection(pooled).cpu().numpy()
        return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))

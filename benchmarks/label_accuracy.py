"""The accuracy of new labels from 5 and 20 clips a class, compared with a linear classifier on YAMNet's embeddings.

    python -m benchmarks.label_accuracy --data DIR [--sounds SET ...] [--seeds N] [--cache DIR]

This fits the label head as `audiocaption train` does, and runs it in Keras. `benchmarks.fine_tuning` measures the
whole command and its exported file. The baseline follows TensorFlow's transfer-learning tutorial: it learns from each
0.96 s frame, and averages a clip's logits. It has no threshold, so compare it with the column "Forced".
"""

import argparse
import dataclasses
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from sklearn.linear_model import LogisticRegression

from audiocaption_tf.cli.startup import start_tensorflow
from audiocaption_tf.evaluation.classification import compute_calibration_error
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.training.corpus import Corpus
from audiocaption_tf.training.options import TrainingOptions
from benchmarks.label_splits import SOUND_SETS, DataSplit, split_sounds
from test_support.synthetic_classes import CLASS_NAMES, write_class_directories

CLIP_COUNTS = (5, 20)
YAMNET_SAMPLE_RATE, YAMNET_WINDOW_SAMPLES, YAMNET_HOP_SAMPLES = 16000, 15600, 7680
LABELS = sorted(CLASS_NAMES)


class YamnetBaseline:
    def __init__(self, path: Path) -> None:
        self._model = Interpreter(
            str(path),
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        self._model.allocate_tensors()
        [self._embedding] = (t for t in self._model.get_tensor_details() if t["name"].endswith("layer28/reduce_mean"))
        self.embed_frames = cache(self._embed_frames)

    def _embed_frames(self, file: Path) -> np.ndarray:
        samples, frames = load_audio(file, YAMNET_SAMPLE_RATE), []
        scale, zero_point = self._embedding["quantization"]
        samples = np.pad(samples, (0, max(0, YAMNET_WINDOW_SAMPLES - len(samples))))
        for window in np.lib.stride_tricks.sliding_window_view(samples, YAMNET_WINDOW_SAMPLES)[::YAMNET_HOP_SAMPLES]:
            self._model.set_tensor(self._model.get_input_details()[0]["index"], window)
            self._model.invoke()
            frames.append((self._model.get_tensor(self._embedding["index"]).ravel() - np.float32(zero_point)) * scale)
        return np.stack(frames)

    def classify_test_clips(self, split: DataSplit) -> list[bool]:
        """Return whether each test clip is classified correctly."""
        frames = [self.embed_frames(file) for file, _ in split.training]
        names = np.repeat([name for _, name in split.training], list(map(len, frames)))
        model = LogisticRegression(max_iter=500).fit(np.concatenate(frames), names)
        return [model.predict(self.embed_frames(file).mean(axis=0)[None])[0] == name for file, name in split.test]


class LabelHeadSystem:
    def __init__(self, cache_directory: Path) -> None:
        start_tensorflow()
        from audiocaption_tf.training import bundle
        from audiocaption_tf.training.label_cache import MAX_LABEL_VARIANTS, LabelCache
        from audiocaption_tf.training.step_encoder import StepEncoder

        base, self._cache_directory = bundle.load_bundle(), cache_directory
        self._config, self._negatives = dataclasses.replace(base.config, labels=LABELS), bundle.load_negatives(base)
        self._cache = LabelCache(cache_directory, base.encoder, base.config, MAX_LABEL_VARIANTS, False)
        encoder, front_end = StepEncoder(base.encoder), base.config.build_front_end()
        self._encode_file = cache(
            lambda file: encoder.encode(front_end.compute_features(load_audio(file, front_end.sample_rate)))[0]
        )

    def measure_split(self, split: DataSplit, directory: Path) -> dict[str, np.ndarray]:
        """Return arrays over the test clips, and `false_positives` over the other clips."""
        from audiocaption_tf.models.label_head import LabelHead
        from audiocaption_tf.training.label_fit import fit_labels

        options = TrainingOptions.from_arguments(data=write_class_directories(directory, split.training))
        clips, head = Corpus.read(options, self._cache_directory).clips, LabelHead(dataclasses.asdict(self._config))
        recordings = self._cache.encode_recordings(clips)
        fit_labels(self._config, recordings, [clip.label for clip in clips], self._negatives, 0).assign_weights(head)
        test_latents = np.stack([self._encode_file(file) for file, _ in split.test])
        other_latents = np.stack([self._encode_file(clip.file) for clip in split.other_clips])
        probabilities, scores = map(np.asarray, head.score_latents(test_latents))
        other_scores = np.asarray(head.score_latents(other_latents)[1])
        is_best = probabilities.argmax(axis=-1) == [LABELS.index(name) for _, name in split.test]
        return {
            "correct": is_best & scores.any(axis=-1),
            "forced": is_best,
            "confidence": scores.max(axis=-1),
            "false_positives": other_scores.any(axis=-1),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="contains esc50/, sounds/ and yamnet.tflite")
    parser.add_argument("--sounds", nargs="+", choices=SOUND_SETS, default=SOUND_SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="one split for each")
    parser.add_argument("--cache", type=Path, help="a directory for the encoded training clips")
    args = parser.parse_args()
    print("Sounds | Clips a class | Test clips | Correct | Forced | YAMNet | False positives | Calibration error")
    with tempfile.TemporaryDirectory() as temporary:
        directory, baseline = Path(temporary), YamnetBaseline(args.data / "yamnet.tflite")
        system = LabelHeadSystem(args.cache or directory / "cache")
        for sound_set in args.sounds:
            for clip_count in CLIP_COUNTS:
                results = []
                for seed in args.seeds:
                    split = split_sounds(sound_set, clip_count, seed, args.data, directory)
                    result = system.measure_split(split, directory / f"{sound_set}-{clip_count}-{seed}")
                    results.append(result | {"yamnet": np.array(baseline.classify_test_clips(split))})
                pooled = {key: np.concatenate([result[key] for result in results]) for key in results[0]}
                rates = [f"{pooled[key].mean():.1%}" for key in ("correct", "forced", "yamnet", "false_positives")]
                is_named = pooled["confidence"] > 0
                error = compute_calibration_error(pooled["confidence"][is_named], pooled["correct"][is_named])
                print(sound_set, clip_count, len(is_named), *rates, f"{error:.3f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()

"""The options of a training run, and `options.json`, from which `--resume` restores them."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from audiocaption_tf.errors import ModelError, UsageError
from audiocaption_tf.files import PARTIAL_PREFIX, write_atomically

OPTIONS_FILE = "options.json"
DEFAULTS: dict[str, dict[str, Any]] = {
    "paper": {"epochs": 400, "batch_size": 200, "patience": 20, "learning_rate": 1e-3},  # the first two: Table 1
    # The edge encoder has no batch normalization. At 1e-3, its first steps map all clips to nearly the same latent.
    "edge": {"epochs": 100, "batch_size": 32, "patience": 10, "learning_rate": 2e-4},
    "fine-tuning": {"epochs": 10, "batch_size": 64, "patience": 3, "learning_rate": 1e-3},
}
PATH_OPTIONS = ("data", "audio", "extra_audio", "cache")  # may change on resume, since files are identified by content

type PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
type NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]


class TrainingOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One field for each flag of `audiocaption train`. Create it with `from_arguments` or `from_run`."""

    data: str
    epochs: PositiveInt
    batch_size: PositiveInt
    patience: NonNegativeInt
    learning_rate: Annotated[float, msgspec.Meta(gt=0)]
    audio: str | None = None
    extra_audio: str | None = None
    cache: str | None = None
    preset: Literal["edge", "paper"] = "edge"
    lang: str = "en"
    from_scratch: bool = False
    specificity: bool = True
    step_2: bool = True
    step_2_batch: PositiveInt | None = None
    budget: bool | None = None
    replay: bool = True
    augment: bool = True
    spec_augment: bool = False
    skip_bad: bool = False
    validation: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.1
    seed: NonNegativeInt = 0
    credit: str | None = None
    edge_version: Literal[1, 2] = 2  # has no flag; it is 1 in the runs of releases that did not store it

    @classmethod
    def from_arguments(cls, **arguments: Any) -> TrainingOptions:
        """Return the options with absolute paths, and with the `DEFAULTS` of their training mode."""
        if "data" not in arguments:
            raise UsageError("--data is required: a table, or a directory with a subdirectory for each class")
        arguments |= {
            name: str(Path(arguments[name]).absolute()) for name in PATH_OPTIONS if arguments.get(name) is not None
        }
        preset = arguments.get("preset", "edge")
        arguments["from_scratch"] = from_scratch = arguments.get("from_scratch", False) or preset == "paper"
        options = cls(**DEFAULTS[preset if from_scratch else "fine-tuning"] | arguments)
        if options.budget is False and not from_scratch:
            raise UsageError("--no-budget requires --from-scratch, because the bundled decoder has the budget input")
        if options.extra_audio and not options.has_step_2:
            raise UsageError("--extra-audio is used only in step 2, which --no-step-2 and --no-specificity disable")
        return options

    @classmethod
    def from_run(cls, directory: Path, **arguments: Any) -> TrainingOptions:
        """Return the options stored in `directory`, of which `arguments` may change only `epochs` and the paths.

        If the run was stopped before it stored any, `arguments` must be complete.
        """
        if not (path := directory / OPTIONS_FILE).is_file():
            check_output_directory(directory)
            if "data" not in arguments:
                raise UsageError(f"{directory} has no {OPTIONS_FILE}: repeat the original command, with --data")
            return cls.from_arguments(**arguments)
        try:
            # Unlike msgspec's parser, `json` accepts the surrogate escapes of a path that is not UTF-8.
            fields = msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])
            stored = msgspec.structs.asdict(msgspec.convert({"edge_version": 1} | fields, cls))
        except ValueError as error:
            raise ModelError(f"{path} is damaged, or is from a newer release: {error}") from error
        for name, value in arguments.items():
            if name not in (*PATH_OPTIONS, "epochs") and value != stored[name]:
                flag = f"--{name.replace('_', '-')}"
                raise UsageError(f"--resume cannot change {flag} from {stored[name]} to {value} in {directory}")
        return cls.from_arguments(**stored | arguments)

    @property
    def has_step_2(self) -> bool:
        return self.step_2 and self.specificity

    def save(self, directory: Path) -> None:
        with write_atomically(directory / OPTIONS_FILE) as partial_path:
            partial_path.write_text(json.dumps(msgspec.structs.asdict(self), indent=1) + "\n", encoding="utf-8")


def check_output_directory(directory: Path) -> None:
    """Raise `UsageError` unless `directory` is absent or empty, apart from incomplete temporary files."""
    if (directory / OPTIONS_FILE).is_file():
        raise UsageError(f"{directory} already contains a run: add --resume, or choose another --out")
    if directory.exists() and not (
        directory.is_dir() and all(p.name.startswith(PARTIAL_PREFIX) for p in directory.iterdir())
    ):
        raise UsageError(f"{directory} exists and is not an empty directory: choose another --out")

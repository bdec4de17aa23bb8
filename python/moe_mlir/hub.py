"""Finds a model's files, on disk or on the Hugging Face Hub."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

CONFIG = "config.json"
# Quantisers may state a model's format in these.
_BESIDE_CONFIG = (
    "hf_quant_config.json",
    "quant_config.json",
    "quantization_config.json",
    "quantize_config.json",
)

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".json", ".safetensors", ".mlir", ".mlirbc", ".so")


@dataclass(frozen=True)
class Location:
    """Where a model lies in its repository, as `from_pretrained` takes it."""

    revision: str | None = None
    subfolder: str = ""
    token: str | bool | None = field(default=None, repr=False)

    def check_is_used(self, *models: object) -> None:
        found = [model for model in models if isinstance(model, Model)]
        if self.revision is not None and not any(model.hub_id for model in found):
            raise ValueError(
                f"no model comes from the Hub, so none has a revision '{self.revision}'"
            )
        if self.subfolder and not any(model.path.is_dir() for model in found):
            raise ValueError(f"no model is a folder, so none has a subfolder '{self.subfolder}'")

    def download(self, hub_id: str, file: str) -> Path:
        token = {} if self.token is None else {"token": self.token}
        return _download(hub_id, str(Path(self.subfolder, file)), self.revision, **token)


@dataclass(frozen=True)
class Model:
    """A file or folder. That of a model on the Hub holds only what has been fetched so far."""

    path: Path
    hub_id: str | None = None
    location: Location = Location()

    @staticmethod
    def find(name: str | os.PathLike[str], location: Location) -> "Model":
        if os.path.isdir(name):
            name = Path(name, location.subfolder)
        if os.path.exists(name):
            return Model(Path(name).absolute())
        if (
            not isinstance(name, str)
            or not _HUB_ID.fullmatch(name)
            or name.endswith(_FILE_SUFFIXES)
        ):
            raise FileNotFoundError(f"{name}: no such file or folder")
        try:
            config = location.download(name, CONFIG)
        except OSError as error:
            raise FileNotFoundError(
                f"{name}: is no file or folder, and cannot be fetched from the Hub: {error}"
            ) from error
        # A branch may move, so the other files come from the config's commit.
        root = config.parents[len(Path(location.subfolder).parts)]
        if root.parent.name == "snapshots":
            location = Location(root.name, location.subfolder, location.token)
        model = Model(config.parent, name, location)
        for file in _BESIDE_CONFIG:
            model.fetch(file)
        return model

    def fetch(self, file: str) -> None:
        """Makes a file appear in `path`, if the model has it."""
        if not self.hub_id or (self.path / file).exists():
            return
        from huggingface_hub.errors import EntryNotFoundError

        with contextlib.suppress(EntryNotFoundError):
            self.location.download(self.hub_id, file)


def _download(hub_id: str, file: str, revision: str | None, **token: str | bool) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(hub_id, file, revision=revision, **token))

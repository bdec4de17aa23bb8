"""Finds a model's files, on disk or on the Hugging Face Hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

CONFIG = "config.json"
SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".json", ".safetensors", ".mlir", ".mlirbc", ".so")


@dataclass(frozen=True)
class Model:
    """A file or folder. That of a model on the Hub holds only what has been fetched so far."""

    path: Path
    hub_id: str | None = None

    @staticmethod
    def find(name: str | os.PathLike[str], revision: str | None = None) -> "Model":
        if os.path.exists(name):
            if revision is not None:
                raise ValueError(f"{name}: is on disk, so it has no revision '{revision}'")
            return Model(Path(name).absolute())
        if (
            not isinstance(name, str)
            or not _HUB_ID.fullmatch(name)
            or name.endswith(_FILE_SUFFIXES)
        ):
            raise FileNotFoundError(f"{name}: no such file or folder")
        try:
            return Model(_download(name, CONFIG, revision).parent, name)
        except OSError as error:
            raise FileNotFoundError(
                f"{name}: is no file or folder, and cannot be fetched from the Hub: {error}"
            ) from error

    def fetch(self, file: str) -> None:
        """Makes a file appear in `path`, which is named after its commit."""
        if self.hub_id and not (self.path / file).exists():
            _download(self.hub_id, file, revision=self.path.name)

    def fetch_tensor_list(self) -> None:
        """Fetches the index, or else the one file that has all tensors."""
        if not self.hub_id or (self.path / SINGLE_FILE).exists():
            return
        from huggingface_hub.errors import EntryNotFoundError

        try:
            self.fetch(INDEX)
        except EntryNotFoundError:
            self.fetch(SINGLE_FILE)


def _download(hub_id: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(hub_id, file, revision=revision))

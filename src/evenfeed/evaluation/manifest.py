"""The JSON file that a pool is saved as."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.core.files import staged, writing

FORMAT, VERSION = "evenfeed.Pool", 1


class _Provenance(msgspec.Struct):
    seed: int
    fingerprint: str


class Manifest(msgspec.Struct):
    """What restoring needs. The file also has the rest of the provenance, for people to read."""

    provenance: _Provenance
    pool: dict[str, Any]
    size: tuple[int, int]
    ids: Annotated[list[int | str], msgspec.Meta(min_length=1)]
    labels: list[int]


def write_manifest(file: Path, overwrite: bool, **fields: Any) -> None:
    if file.is_file() and not overwrite:
        try:
            read_manifest(file)
        except DataError:
            raise ArgumentError(
                f"{file} exists and is not a saved pool. Choose another path, or pass "
                "overwrite=True."
            ) from None
    text = json.dumps({"format": FORMAT, "version": VERSION, **fields}, indent=1)
    with writing(file), staged(file) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def read_manifest(file: Path) -> Manifest:
    remedy = "Give a file that a pool's save() wrote."
    try:
        contents = json.loads(file.read_bytes())  # From bytes, it detects the encoding and a BOM.
        if not isinstance(contents, dict) or contents.get("format") != FORMAT:
            raise DataError(f"{file} is not a saved pool. {remedy}")
        checks.format_version(str(file), contents.get("version"), VERSION)
        return msgspec.convert(contents, Manifest)
    except ArgumentError as error:
        raise DataError(str(error)) from None
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}. {remedy}") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(f"{file} is damaged or not a saved pool ({error}). {remedy}") from error

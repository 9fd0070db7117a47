"""Spec files and job files."""

import io
import os
from typing import Any

from ruamel.yaml import YAML, YAMLError

from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.storage.files import PathOrUri, read_bytes


def read_yaml(path: PathOrUri) -> dict[str, Any]:
    """YAML 1.2, in which `yes` and `no` are text and a repeated key is an error."""
    stored = read_bytes(path, most=limits.YAML_BYTES + 1)
    if len(stored) > limits.YAML_BYTES:
        raise OutfoldError(f"{path} is over the limit of {limits.YAML_BYTES:,} bytes. Is it a job file?")
    content = io.BytesIO(stored)
    content.name = os.fspath(path)  # for the parser's messages
    try:
        yaml = YAML(typ="safe", pure=True)
        document = yaml.compose(content)
        _refuse_expansion(document, path)
        keys = document and yaml.constructor.construct_document(document)
    except (YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split("To suppress")[0].split())
        raise OutfoldError(f"{path} is not valid YAML: {cause}\nCorrect it, and save it as UTF-8.") from None
    if not isinstance(keys, dict) or not _text_keys(keys):
        raise OutfoldError(f"{path} must hold `key: value` lines with text keys, such as `target: fraud`.")
    return keys


def _refuse_expansion(document: Any, path: PathOrUri) -> None:
    """An alias is a reference, so a few nested ones can stand for billions of values, or for themselves."""
    pending, size = [document], 0
    while pending:
        node = pending.pop()
        parts = getattr(node, "value", node) or ()  # a scalar's text, a list's nodes, or a mapping's pairs of them
        size += len(parts)
        if size > limits.YAML_BYTES:
            raise OutfoldError(f"with its aliases written out, {path} would be far too large. Nest fewer of them.")
        if not isinstance(parts, str):
            pending += parts


def _text_keys(keys: dict[Any, Any], depth: int = 2) -> bool:
    inner = [value for value in keys.values() if isinstance(value, dict)] if depth else []
    return all(isinstance(key, str) for key in keys) and all(_text_keys(value, depth - 1) for value in inner)

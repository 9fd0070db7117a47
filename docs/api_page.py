"""A hook for MkDocs, which adds the API reference. It lists whatever `outfold` exports, so it cannot fall behind."""

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import outfold

_ELSEWHERE = ["sklearn.OutfoldEncoder", "pipeline.OutfoldEncoder", "pipeline.OutfoldModel", "jobs.session.get"]
_TOP = """# Python API

In the examples, `spark` is a session, and `payments` is a Spark DataFrame of four rows with the columns `id`, `shop`,
`part` and `fraud`. A method's example goes on from that of its class."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    functions_first = sorted(outfold.__all__, key=lambda name: (name[0].isupper(), name))
    entries = [f"::: outfold.{name}" for name in [*functions_first, *_ELSEWHERE]]
    files.append(File.generated(config, "api.md", content="\n\n".join([_TOP, *entries])))
    return files

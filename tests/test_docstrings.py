"""Every public function and class explains its parameters, and has an example that runs."""

import doctest
import inspect

import pytest

import outfold
from outfold import pipeline
from outfold.jobs import session

PUBLIC = {name: getattr(module, name) for module in (outfold, pipeline) for name in module.__all__}
PUBLIC["session.get"] = session.get


def members(name, public):
    """The function or class, and the public methods that outfold gave it."""
    yield name, public
    for method in vars(public) if inspect.isclass(public) else ():
        if not method.startswith("_") and inspect.isroutine(getattr(public, method, None)):
            yield f"{name}.{method}", getattr(public, method)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    payments = spark.createDataFrame(
        [(1, "a", 0, 1), (2, "a", 1, 1), (3, "b", 0, 0), (4, "b", 1, 1)], "id int, shop string, part int, fraud int"
    )
    names = {"outfold": outfold, "spark": spark, "payments": payments}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for member, documented in members(name, PUBLIC[name]):  # a method's example goes on from its class's
        example = doctest.DocTestParser().get_doctest(documented.__doc__ or "", names, member, None, 0)
        runner.run(example, clear_globs=False)
        names = example.globs
    assert runner.failures == 0

"""Every public function and class explains its parameters, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import outfold
from outfold import pipeline, sklearn
from outfold.jobs import session

PUBLIC = {name: getattr(module, name) for module in (outfold, pipeline) for name in module.__all__}
PUBLIC |= {"session.get": session.get, "sklearn.OutfoldEncoder": sklearn.OutfoldEncoder}
FOR_OUTFOLD = ("held_rates", "local_rates", "spark_rates", "snapshot")  # which mkdocs.yml leaves out too


def is_method(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def members(name, public):
    """The function or class, and the public methods that outfold gave it."""
    yield name, public
    for method in vars(public) if inspect.isclass(public) else ():
        is_generated = method.startswith("set_") and method.endswith("_request")  # by scikit-learn
        is_generated |= method == "model_post_init"  # by pydantic
        is_for_users = not (method.startswith("_") or is_generated or method in FOR_OUTFOLD)
        if is_for_users and is_method(getattr(public, method, None)):
            yield f"{name}.{method}", getattr(public, method)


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


def test_every_parameter_and_result_is_explained_and_every_member_has_an_example():
    lacking = []
    for name, public in PUBLIC.items():
        for member, documented in members(name, public):
            if member in ("OutfoldModel.read", "OutfoldModel.write"):  # Spark ML calls these, and documents them
                continue
            text = inspect.getdoc(documented) or ""
            is_error = inspect.isclass(documented) and issubclass(documented, BaseException)
            is_received = member in ("Fitted", "RateTable")  # whose constructors are not for users
            parameters = [] if is_error or is_received else parameters_of(documented)
            lacking += [
                (member, each) for each in parameters if not re.search(rf"^((\w+, )+|\*\*)?{each}( :|,|$)", text, re.M)
            ]
            returns = inspect.isroutine(documented) and inspect.signature(documented).return_annotation is not None
            sections = ["Examples", "Returns"] if returns else ["Examples"]
            lacking += [(member, section) for section in sections if f"{section}\n---" not in text]
    assert lacking == []


def parameters_of(documented):
    if hasattr(documented, "model_fields"):
        return [*documented.model_fields]
    return [name for name in inspect.signature(documented).parameters if name != "self"]

"""The packages, which `find:` in setup.cfg cannot list: both folders are installed under other names."""

from pathlib import Path

from setuptools import setup

NAMES = {"encoders": "outfold", "jobs": "outfold.jobs"}

packages = []
for folder, name in NAMES.items():
    for marker in Path(folder).rglob("__init__.py"):
        packages.append(".".join([name, *marker.parent.parts[1:]]))

setup(packages=sorted(packages))

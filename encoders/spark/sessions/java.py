"""The Java that a local Spark runs on."""

import os
import re
import shutil
import subprocess

from outfold.core.errors import OutfoldError


def find() -> str:
    """Its path. Refuses one that is missing or too old."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    fix = "Install Java 17 or later, and point JAVA_HOME at it. Or do without: see --engine embedded."
    if not java:
        raise OutfoldError(f"Spark needs Java, and there is none {f'in {home}' if home else 'on the PATH'}. {fix}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    major = re.search(r'version "(?:1\.)?(\d+)', said)
    if major and int(major[1]) < 17:
        raise OutfoldError(f"{java} is Java {major[1]}, which is too old for Spark. {fix}")
    return java

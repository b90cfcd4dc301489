"""Follows deploy/Dockerfile inside a folder, with this Python in place of the base image."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.interop.programs import ROOT, output_of

DOCKERFILE = ROOT / "deploy" / "Dockerfile"
_USER = "10001"


@dataclass
class Image:
    env: dict = field(default_factory=dict)
    folder: Path | None = None
    user: str = "root"
    entrypoint: list = field(default_factory=list)


def stages():
    """Each stage's (instruction, argument) pairs, by its name; the last has the name ''."""
    found = {}
    for line in DOCKERFILE.read_text().replace("\\\n", " ").splitlines():
        if line and not line.startswith("#"):
            instruction, argument = line.split(maxsplit=1)
            if instruction == "FROM":
                steps = found[argument.partition(" AS ")[2]] = []
            steps.append((instruction, argument))
    return found


def under(root, text):
    return re.sub(r"/opt/|/var/lib/", lambda match: f"{root}{match[0]}", text)


def base_image():
    python = Path(sys.base_prefix) / "bin"
    return Image({"PATH": f"{python}:{os.defpath}"})


def build(stage, parent, root):
    """Stages share `root`, so what one installs is there for those built after it."""
    image = Image(dict(parent.env), parent.folder, parent.user)
    for instruction, argument in stages()[stage]:
        _follow(image, instruction, under(root, argument))
    return image


def _follow(image, instruction, argument):
    match instruction:
        case "ENV":
            pairs = argument.replace("$PATH", image.env["PATH"]).split()
            image.env.update(pair.split("=") for pair in pairs)
        case "WORKDIR":
            image.folder = Path(argument)
            image.folder.mkdir(parents=True, exist_ok=True)
        case "COPY":
            *sources, target = argument.split()
            for source in sources:
                _copy(source, image.folder / target)
        case "RUN":
            command = argument.replace(f"-o {_USER}", f"-o {os.getuid()}")
            output_of("sh", "-c", command, cwd=image.folder, env=os.environ | image.env)
        case "USER":
            image.user = argument
        case "ENTRYPOINT":
            image.entrypoint = json.loads(argument)
        case _:
            assert instruction in ("FROM", "EXPOSE", "CMD"), f"cannot follow {instruction}"


def _copy(source, target):
    let_in = DOCKERFILE.with_suffix(".dockerignore").read_text().splitlines()
    assert f"!{source}" in let_in, f"{source} is not in the build context"
    if (ROOT / source).is_dir():
        shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(ROOT / source, target)

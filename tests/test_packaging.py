import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    files = (ROOT / "otel_causal").rglob("*.*")
    expected = {str(file.relative_to(ROOT)) for file in files if file.suffix != ".pyc"}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


def test_no_dependency_is_one_that_other_programs_adopt_by_themselves():
    """uvicorn takes the first two, and HTTP clients ask for the compressions of the rest."""
    adopted = {"uvloop", "httptools", "zstandard", "backports.zstd", "brotli", "brotlicffi"}
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert not adopted & {re.match(r"[\w.-]+", line)[0] for line in ours}

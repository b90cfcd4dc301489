import subprocess
import sys
import zipfile
from pathlib import Path

from otel_causal import settings as config
from tests.support.stepped import Stepped

ROOT = Path(__file__).parent.parent
MANUAL = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    files = (ROOT / "otel_causal").rglob("*.*")
    expected = {str(file.relative_to(ROOT)) for file in files if file.suffix != ".pyc"}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


def test_the_manual_names_every_setting_and_metric():
    names = [config.flag(name) for name, spec in config.SPECS.items() if not spec.secret]
    names += [family.name for family in Stepped().metrics.registry.collect()]
    ours = [name for name in names if not name.startswith("process_") and "created" not in name]
    assert [name for name in ours if f"`{name}" not in MANUAL] == []

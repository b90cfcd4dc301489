import json
import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_decorator_example_prints_a_stamped_span():
    span = json.loads(output_of("decorator.py"))
    assert span["name"] == "predict"
    assert span["attributes"]["causal.hlc.start"] < span["attributes"]["causal.hlc.end"]


def test_the_pipeline_shows_skew_on_one_hop_only(tmp_path):
    output = output_of("inference_pipeline/run.py", "--out", tmp_path)
    assert output.count("200 of 200 outputs right") == 2
    (verdict,) = re.findall(r"^inference is ([\d.]+) ms ahead.*\nThe report is in", output, re.M)
    assert 4 < float(verdict) < 6
    assert f"inference is {verdict} ms ahead" in (tmp_path / "report.html").read_text()
    hops = re.findall(r"(\w+) -> \w+ +0 of 200 +0% +(\d+) of 200", output)
    assert {cause: count != "0" for cause, count in hops} == {
        "producer": False,
        "preprocess": False,
        "inference": True,
        "postprocess": False,
    }
    causal_order = re.findall(r"^ +[\d.]+ ms +\w+ +(\w+)", output, re.MULTILINE)
    assert causal_order == ["producer", "preprocess", "inference", "postprocess", "observer"]

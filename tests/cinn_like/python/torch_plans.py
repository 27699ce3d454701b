"""Asks the command line how a region would run, by default on a GPU."""

import json


def launches(cinn_like, region):
    return report(cinn_like, region)["launches"]


def report(cinn_like, region, target="sm_90"):
    path = cinn_like.folder / "region.pbtxt"
    path.write_text(region.graph.text())
    done = cinn_like("explain", path, f"--target={target}", "--report=report.json")
    assert done.returncode == 0, done.stderr
    return json.loads((cinn_like.folder / "report.json").read_text())

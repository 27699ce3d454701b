"""Asks the command line how a region would run on a GPU."""

import json


def launches(cinn_like, region):
    path = cinn_like.folder / "region.pbtxt"
    path.write_text(region.graph.text())
    done = cinn_like("explain", path, "--target=sm_90", "--report=report.json")
    assert done.returncode == 0, done.stderr
    return json.loads((cinn_like.folder / "report.json").read_text())["launches"]

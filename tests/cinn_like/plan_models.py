"""Small graphs for the tests of explain, the controls, --check, bench and the page."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
FEED_FORWARD = ROOT / "examples/feed_forward.pbtxt"
HOSTILE_NAMES = [
    '</script><img src=x onerror="document.title=1">',
    "\x1b[2J\\N&amp; \"'\n$(touch made) é\u2028%DATA%",
]


def graph(inputs, nodes, outputs):
    """Each node is its name, its op, its args, and then any fields as text."""

    def quoted(name):
        return '"' + "".join(f"\\{byte:03o}" for byte in name.encode()) + '"'

    lines = ["version: 1"]
    lines += [f'input {{ name: {quoted(name)} type: "{kind}" }}' for name, kind in inputs.items()]
    for name, op, args, *fields in nodes:
        listed = ", ".join(map(quoted, args))
        lines.append(
            f'node {{ name: {quoted(name)} op: "{op}" args: [{listed}] {" ".join(fields)} }}'
        )
    return "\n".join(lines + [f"output {{ name: {quoted(name)} }}" for name in outputs]) + "\n"


def layers(count):
    """Two launches each: a norm, and a matmul with a residual sum. No tile holds such rows."""
    nodes, x = [], "x"
    for i in range(count):
        nodes += [
            (f"layer{i}/norm", "rms_norm", [x]),
            (f"layer{i}/project", "matmul", [f"layer{i}/norm", f"w{i}"]),
            (f"layer{i}/sum", "add", [x, f"layer{i}/project"]),
        ]
        x = f"layer{i}/sum"
    weights = {f"w{i}": "float32[512, 512]" for i in range(count)}
    return graph({"x": "float32[4096, 512]", **weights}, nodes, [x])


def hostile():
    first, second = HOSTILE_NAMES
    nodes = [(first, "matmul", ["x", "x"]), (second, "matmul", [first, first])]
    return graph({"x": "float32[32, 32]"}, nodes, [second])


ATTENTION = graph(
    dict.fromkeys("qkv", "float16[2, 64, 64]"),
    [
        ("scores", "matmul", "qk"),
        ("weights", "softmax", ["scores"]),
        ("mixed", "matmul", ["weights", "v"]),
        ("flat", "reshape", ["mixed"], 'shape: "[-1]"'),
    ],
    ["flat"],
)


def ask(cinn_like, command, model, *flags, status=0):
    """What the command prints, and its report. `model` is a path, or a graph's text."""
    if isinstance(model, str):
        (cinn_like.folder / "model.pbtxt").write_text(model)
        model = "model.pbtxt"
    done = cinn_like(command, model, "--report=report.json", *flags)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout, json.loads((cinn_like.folder / "report.json").read_text())


def nodes_by_launch(report):
    return [launch["ops"] for launch in report["launches"]]

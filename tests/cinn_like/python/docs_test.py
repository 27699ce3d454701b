"""Runs the commands and the examples that the README and the manual show.

What cannot run here is in NOT_RUN with its reason, and shows as a skipped test. A command that is
meant to fail ends in "# fails". Output that looks like a command goes in a block marked `text`.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).parents[3]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
BINARY = Path(os.environ["CINN_LIKE"]).resolve()

# Each reason, with patterns for the start of a command or of an example.
NOT_RUN = {
    "it builds the project": [r"scripts/(run$|setup|wheel|check_package)"],
    "it runs the tests": [
        r"scripts/(test|lint|fuzz|sanitize)",
        r"\S*pytest",
        r"build/bin/(\w+_test|random_graphs)",
    ],
    "it needs a GPU": [
        r"scripts/gpu_|(\S*python )?build-bundle/|nsys |ncu ",
        r"(?s:.*)(\.cuda\b|.CUDA.\))",
    ],
    "a benchmark takes minutes": [r"(\S*python )?scripts/(benchmarks/|page_picture)"],
    "it takes minutes, and a test runs a sample": [r"(\S*python )?scripts/(onnx_conf|opinfo)"],
    "it downloads packages or a model": [r"pip install|examples/(sentence_similarity|chat)"],
    "c_api_test.py does this with examples/c": [r"cmake --install|find_package\(cinn_like"],
    "it is a fragment of our own source": [r"Values BuildPRelu|@lowers"],
}
# What a page's Python and C++ take for granted.
PYTHON_CONTEXTS = {
    "python.md": """
        import cinn_like, numpy, onnx
        onnx.save(onnx.parser.parse_model('''
            <ir_version: 9, opset_import: ["": 18]>
            bert (int64[batch, sequence] ids, int64[batch, sequence] attention_mask)
                => (int64[batch, sequence] hidden, int64[batch, sequence] pooled)
            { hidden = Mul(ids, attention_mask)  pooled = Neg(hidden) }'''), "bert.onnx")
        ids = mask = numpy.ones((1, 8), numpy.int64)
    """,
}
CPP_CONTEXTS = {
    "api.md": """
        struct { cinn_like_tensor dl_tensor; } *x, *y;
        void* stream;
        std::vector<Tensor> outputs;
        struct { void* Take(int64_t, void*); } pool;
        void Example() {""",
}

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```|(?<=\n\n)((?:    [^\n]*\n)+)", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(
    r"\$ |[A-Z_]+=|(cinn_like|cmake|dot|git|ncu|nsys|pip|python3?|torchrun) "
    r"|(scripts|examples|build[\w-]*|\.deps)/\S+( |$)"
)


def examples_of(page):
    """Each is a language and its text. Other lines of a plain block are output, or a formula."""
    for language, fenced, indented in BLOCK.findall(page.read_text()):
        if language == "text":
            continue
        if language not in ("", "sh"):
            yield language, fenced
            continue
        for line in textwrap.dedent(fenced or indented).replace("\\\n", " ").splitlines():
            if COMMAND.match(line):
                yield "sh", line.removeprefix("$ ")


def excuse(text):
    bare = re.sub(r"^([A-Z_]+=\S* )+| +#.*", "", text)
    return next((why for why, starts in NOT_RUN.items() if re.match("|".join(starts), bare)), None)


EXAMPLES = {page.name: list(examples_of(page)) for page in PAGES}
EXCUSED = [text for examples in EXAMPLES.values() for _, text in examples if excuse(text)]
RUN = {
    name: [pair for pair in examples if not excuse(pair[1])] for name, examples in EXAMPLES.items()
}


@pytest.fixture
def folder(tmp_path, page):
    """Holds the files that the page takes a reader to have."""
    for name in ("model.onnx", "bert.onnx"):
        is_open = any(f"{name} " in text and "--dims" in text for _, text in RUN[page])
        kind = "float[batch, sequence]" if is_open else "float[8, 128]"
        text = (
            f'<ir_version: 9, opset_import: ["": 18]> g ({kind} x) => ({kind} y) {{ y = Tanh(x) }}'
        )
        onnx.save(onnx.parser.parse_model(text), tmp_path / name)
    for name in ("in.npz", "inputs.npz"):
        np.savez(tmp_path / name, x=np.ones((8, 128), np.float32))
    # As installing the package would, this tells PyTorch of the backend.
    (installed := tmp_path / "cinn_like-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: cinn_like\n")
    entry = "[torch_dynamo_backends]\ncinn_like = cinn_like.torch:backend\n"
    (installed / "entry_points.txt").write_text(entry)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


def commands_for(page, folder):
    """A page's examples in C++ are one function, and those in Python one program."""
    texts = {"sh": [], "pbtxt": [], "cpp": [], "python": []}
    for language, text in RUN[page]:
        assert language in texts, f"no way to run {language}: add one, or a reason to NOT_RUN"
        texts[language].append(text)
    # scripts/run would build first.
    yield from (re.sub(r"^scripts/run ", "cinn_like ", text) for text in texts["sh"])
    for text in texts["pbtxt"]:
        (folder / "example.pbtxt").write_text(text)
        yield "cinn_like run example.pbtxt --check"
    if text := "".join(texts["cpp"]):
        heading = "".join(re.findall(r"^(?:#include|using) .*\n", text, re.MULTILINE))
        body = re.sub(r"^#include .*\n", "", text, flags=re.MULTILINE)
        (folder / "example.cc").write_text(f"{heading}{CPP_CONTEXTS[page]}\n{body}}}")
        includes = shlex.join([f"-I{ROOT}", f"-I{ROOT}/include"])
        yield f"c++ -std=c++20 -fsyntax-only -w {includes} example.cc"
    if text := "".join(texts["python"]):
        (folder / "example.py").write_text(textwrap.dedent(PYTHON_CONTEXTS.get(page, "")) + text)
        yield "python example.py"


@pytest.mark.parametrize("page", [name for name, examples in RUN.items() if examples])
def test_a_pages_examples_run_in_order(page, folder, tmp_path_factory):
    environment = os.environ | {
        "PATH": f"{BINARY.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache"),
    }
    for command in commands_for(page, folder):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == command.endswith("# fails"), f"{command}\n{done.stderr}"


@pytest.mark.parametrize("text", EXCUSED, ids=lambda text: text.splitlines()[0][:60])
def test_what_is_not_run(text):
    """At least a script that it names is there, and knows its flags."""
    if named := re.search(r"(?:scripts|examples)/[\w/.]+", text.split(" --")[0]):
        source = (ROOT / named[0]).read_text()
        flags = re.findall(r" (--[\w-]+)", text) if "argparse" in source else []
        if "from harness" in source:
            source += "".join(map(Path.read_text, ROOT.glob("scripts/benchmarks/harness/*.py")))
        assert [flag for flag in flags if f'"{flag}"' not in source] == []
    pytest.skip(excuse(text))


def test_every_reason_for_not_running_is_needed():
    assert {excuse(text) for text in EXCUSED} == set(NOT_RUN)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
            ]

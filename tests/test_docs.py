"""The manual's examples run on small rendered inputs, and its links, names and paths resolve."""

import ast
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import viewfold
from tests.support.synthetic import BACKDROP, get_mesh, render_image, render_object
from viewfold import View
from viewfold.cli import app, main
from viewfold.imaging.table_frames import Placed, render_table
from viewfold.io.video_writer import open_video_writer
from viewfold.sources.manifest import write_manifest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MARKDOWN_FILES = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
# Examples that are parsed but not run, by the reason. Each entry is a substring of a command or of a Python block.
SKIPPED_EXAMPLES = {
    "needs a camera": ["track parts.viewfold 0"],
    "needs a recording; the bag tests cover it": ["run.bag"],
    "needs a GPU": ["cuda"],
    "needs a Dask cluster": ["tcp://"],
    "starts a server": ["viewfold serve"],
    "needs a published data set": ["tripod-seq", "epfl-cars.csv", "coil-20.csv", "coil-100", "eth80", "bop_mesh_views"],
    "needs the measured data": ["fit train.csv", "--model m.viewfold", "evaluate DATA", "evaluate views.csv"],
    "needs the reader's own part boxes": ["describe_parts(crops"],
    "needs a model with elevations": ["mug@upside-down"],
    "takes several fits; the evaluation tests cover it": ["evaluate parts.csv", 'evaluate("parts.csv"'],
    "takes several fits; the depth tests cover it": ["fit rgbd.csv"],
    "trains a detector; the finding tests cover it": [
        "--detect",
        "finder.viewfold",
        "camera.mp4",
        "detect=True",
        "Scene(",
    ],
    "needs photos of flat parts; the in-plane tests cover it": ["flat.viewfold", "flat/", "board.jpg"],
    "takes another fit; the synthesis tests cover it": ["--no-views"],
    "starts processes; the executor tests cover it": ["ProcessPoolExecutor"],
    "renders hundreds of views; the mesh tests cover it": ["fit parts/", "fit part.stl", "bracket.stl"],
}
SKIP_MARKERS = [marker for markers in SKIPPED_EXAMPLES.values() for marker in markers]
DEMO_OBJECTS = {"mug": "red mug", "cup": "latte mug", "bracket": "van"}
TURNTABLE_AZIMUTHS = [azimuth % 360 for azimuth in range(0, 470, 10)]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DOTTED_NAME = re.compile(r"(?<![\w./-])viewfold(?:\.\w+)+")
EQUATION_TABLE = re.compile(r"Name in `([\w.]+)` \|\n((?:\|.*\n)+)")
# `dir` is read first, because importing any subpackage makes it an attribute even if the package does not export it.
PRINT_UNRESOLVED_NAMES = """
import pkgutil, sys, viewfold
exported = dir(viewfold)
for name in sys.argv[1:]:
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError) as error:
        print(f"{name}: {error}")
    if name.split(".")[1] not in exported:
        print(f"{name}: not reachable after `import viewfold`")
"""


def get_page_name(page):
    return page.stem


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def read_examples(page):
    """Yield (language, code) for each Python block and each shell command."""
    for language, block in CODE_BLOCK.findall(page.read_text("utf-8")):
        assert language, f"{page.name}: a code block names no language"
        if language == "python":
            yield language, block
        elif language == "sh":
            yield from ((language, line) for line in block.replace("\\\n", "").splitlines())


def parse_arguments(command):
    """Return the arguments of a viewfold command, without any redirection; None for another command."""
    words = shlex.split(command.partition(" > ")[0], comments=True)
    return words[1:] if words[:1] == ["viewfold"] else None


def select_runnable_examples(page):
    return [
        (language, code)
        for language, code in read_examples(page)
        if (language == "python" or parse_arguments(code)) and not any(marker in code for marker in SKIP_MARKERS)
    ]


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_captures(directory):
    (directory / "captures").mkdir()
    videos = {f"{name}.mp4": name for name in DEMO_OBJECTS}
    videos |= {"captures/mug.mp4": "mug", "captures/bracket.mp4": "bracket", "clip.mp4": "mug"}
    for path, name in videos.items():
        with open_video_writer(directory / path, 10) as write_frame:
            for azimuth in TURNTABLE_AZIMUTHS:
                write_frame(render_image(DEMO_OBJECTS[name], azimuth))
    for index, azimuth in enumerate(TURNTABLE_AZIMUTHS):
        save_image(directory / f"photos/mug/{index}.png", render_image("red mug", azimuth))


def write_queries(directory):
    azimuths = {"photo": 127, "frame": 127, "front": 90, "a": 5, "b": 95, "c": 185, "cell/parts/mug/1": 33}
    for name, azimuth in azimuths.items():
        save_image(directory / f"{name}.jpg", render_image("red mug", azimuth))
    save_image(directory / "cell/other/nut.jpg", render_image("hex nut", 0))
    save_image(directory / "empty.jpg", np.full((96, 96, 3), BACKDROP, np.uint8))


def write_manifests(directory):
    def create_view(name, azimuth, elevation=25, capture=None):
        pixels = render_image(DEMO_OBJECTS[name], azimuth, elevation)
        path = save_image(directory / f"labelled/{name}/{elevation}-{azimuth}.png", pixels)
        return View(path, name, None, azimuth, capture=capture)

    views = [create_view(name, azimuth) for name in ("mug", "cup") for azimuth in range(0, 360, 10)]
    low_views = [create_view("mug", azimuth, 10, "low") for azimuth in range(0, 360, 30)]
    for name, rows in {"parts": views + low_views, "cars": views, "test": views[::7], "queries": views[:3]}.items():
        write_manifest(directory / f"{name}.csv", rows)
    (directory / "poses.csv").write_text("instance,azimuth_deg\nmug,37\ncup,200\n")


def write_table_frames(directory):
    """Return the view of the first frame."""
    names = ("red mug", "latte mug", "soup mug", "red mug", "latte mug")
    objects = [Placed(get_mesh(name), (0.12 * (-1) ** row, 0.14 * (row - 2), 0)) for row, name in enumerate(names)]
    frames = []
    for azimuth in (0, 3):
        view = render_table(objects, azimuth_deg=azimuth, distance_m=1.1, width=320).view
        image_path = save_image(directory / f"table{azimuth}.png", view.image)
        depth_path = directory / f"table{azimuth}.npy"
        np.save(depth_path, view.depth)
        frames.append(replace(view, image=image_path, depth=depth_path))
    for name in ("frames", "later"):
        write_manifest(directory / f"{name}.csv", frames)
    return frames[0]


@pytest.fixture(scope="module")
def example_environment(tmp_path_factory):
    """The directory and the variables that the examples assume, and a `fit` that caches its models."""
    directory = tmp_path_factory.mktemp("examples")
    write_captures(directory)
    write_queries(directory)
    write_manifests(directory)
    table_view = write_table_frames(directory)

    fit = viewfold.fit
    model = fit(directory / "parts.csv")
    model.save(directory / "parts.viewfold")
    models = {repr(("parts.csv", {})): model}

    def fit_cached(data, *, progress=None, **options):
        key = repr((data, options)) if isinstance(data, str) else object()
        if key not in models:
            models[key] = fit(data, **options)
        return models[key]

    views = viewfold.read_views(directory / "cars.csv")
    descriptors = model.describe(views)[:, ::20]
    mug = render_object("red mug", 127)
    variables = {
        "viewfold": viewfold,
        "model": model,
        "frame": table_view.image,
        "rgb": mug.colour,
        "metres": mug.depth,
        "box": (0, 0, 96, 96),
        "camera": [(table_view.image, table_view.depth)],
        **dict(zip(("fx", "fy", "cx", "cy"), table_view.intrinsics, strict=True)),
        "descriptors": descriptors,
        "queries": descriptors[:3],
        "instances": [view.instance for view in views],
        "categories": None,
        "azimuths": [view.azimuth_deg for view in views],
    }
    return directory, variables, fit_cached


@pytest.mark.parametrize("page", list(filter(select_runnable_examples, PAGES)), ids=get_page_name)
def test_examples_run(page, example_environment, tmp_path, monkeypatch, capsys):
    directory, variables, fit_cached = example_environment
    monkeypatch.chdir(shutil.copytree(directory, tmp_path / "examples"))
    monkeypatch.setattr(viewfold, "fit", fit_cached)
    variables = dict(variables)
    for language, code in select_runnable_examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), variables)
            continue
        with pytest.raises(SystemExit) as exit_info:
            main(parse_arguments(code))
        assert exit_info.value.code == 0, f"{code}\n{capsys.readouterr().err}"
    if page.stem in ("README", "tutorial"):
        assert re.search(r"^photo.jpg: mug, azimuth (12[5-9]|3[5-9])\.", capsys.readouterr().out, re.MULTILINE)


def check_call_signatures(tree):
    namespace = {"viewfold": viewfold}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("viewfold"):
            exec(ast.unparse(node), namespace)
        callee = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if re.fullmatch(r"[\w.]+", callee) and callee.partition(".")[0] in namespace:
            keywords = {keyword.arg: keyword.value for keyword in node.keywords}
            inspect.signature(eval(callee, namespace)).bind(*node.args, **keywords)


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_examples_use_existing_commands_functions_and_options(page):
    for language, code in read_examples(page):
        if language == "python":
            check_call_signatures(ast.parse(code))
        elif arguments := parse_arguments(code):
            app.parse_args(arguments, exit_on_error=False)
        elif shutil.which("bash"):
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)


def test_every_skip_marker_matches_an_example():
    examples = [code for page in PAGES for _, code in read_examples(page)]
    assert [marker for marker in SKIP_MARKERS if not any(marker in code for code in examples)] == []


def list_anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", MARKDOWN_FILES, ids=get_page_name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert list_anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_readme_links_to_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"({page.relative_to(ROOT).as_posix()})" not in read_prose(readme)] == []


def list_dotted_names(page):
    """Return the page's `viewfold.x.y` names, with those that its equation tables give relative to a package."""
    text = page.read_text("utf-8")
    names = DOTTED_NAME.findall(text)
    for package, rows in EQUATION_TABLE.findall(text):
        names += [f"{package}.{name}" for name in re.findall(r"`(?!viewfold\.)([\w.]+)`", rows)]
    return names


def test_dotted_names_resolve_in_a_fresh_process():
    names = sorted({name for page in MARKDOWN_FILES for name in list_dotted_names(page)})
    assert {"viewfold.report.write_report", "viewfold.methods.hma.Hma.infer"} <= set(names)
    result = subprocess.run([sys.executable, "-c", PRINT_UNRESOLVED_NAMES, *names], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == []


@pytest.mark.parametrize("name", ["docs/explanation/architecture.md", "CONTRIBUTING.md"])
def test_source_paths_exist(name):
    paths = re.findall(r"`([\w/]+(?:\.pyi?|/))`", read_prose(ROOT / name))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "src/viewfold" / path).exists()] == []

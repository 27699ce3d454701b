"""The page of --html, in headless Chromium."""

import shutil

import numpy as np
import pytest
from plan_models import FEED_FORWARD, HOSTILE_NAMES, ROOT, ask, graph, hostile, layers

if (ROOT / "REVISION").is_file():
    pytest.skip("a GPU bundle has no browser", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # Ubuntu's Chromium is a snap, and Playwright can fetch one of its own instead.
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, cinn_like):
    """Opens a command's page, which must load nothing and raise nothing."""
    page = browser.new_page(viewport={"width": 1440, "height": 900}, offline=True)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda message: errors.append(message.text))
    address = (cinn_like.folder / "plan.html").as_uri()

    def open_page(*words):
        _, report = ask(cinn_like, *words, "--html=plan.html")
        page.goto(address)
        return page, report

    yield open_page
    page.close()
    assert (set(requests), errors) == ({address}, [])


def test_groups_are_drawn_apart_in_order_and_coloured_by_kind(show):
    page, _ = show("explain", FEED_FORWARD)
    boxes = [box.bounding_box() for box in page.locator(".box").all()]
    assert len(boxes) == 3
    assert all(a["y"] + a["height"] < b["y"] for a, b in zip(boxes, boxes[1:], strict=False))
    colours = page.locator(".box .number").evaluate_all(
        "all => all.map(number => getComputedStyle(number).backgroundColor)"
    )
    assert colours[0] != colours[1] == colours[2]
    expect(page.locator(".port")).to_have_count(7)


def test_a_click_on_a_group_shows_its_ops_schedule_resources_counters_and_source(show):
    page, report = show("run", FEED_FORWARD, "--dims=tokens=8", "--device=sim")
    page.locator(".box", has_text="activation").click()
    (launch,) = [launch for launch in report["launches"] if "activation" in launch["ops"]]
    details = page.locator("#details")
    expect(details.locator(".ops-list tr", has_text="activation")).to_contain_text("sigmoid mul")
    expect(details).to_contain_text(launch["schedule"])
    expect(details).to_contain_text(f"registers{launch['registers']}")
    expect(details).to_contain_text(
        f"instructions{int(launch['simulated']['thread_instructions']):,}"
    )
    expect(details.locator(".source")).to_contain_text(f"{launch['name']}(")
    expect(page.locator(".box.selected")).to_contain_text("activation")
    page.go_back()
    expect(details).to_contain_text("Where the time goes")


def test_a_click_on_a_cut_shows_its_reason_and_its_bytes(show):
    page, report = show("explain", FEED_FORWARD)
    page.locator(".label", has_text="1.6 MB").click()
    reason = report["refusals"][-1]["reason"]
    expect(page.locator(".verdict")).to_contain_text(reason, ignore_case=True)
    expect(page.locator("#details")).to_contain_text("traffic that it costs1.6 MB")
    expect(page.locator(".arrow.selected")).to_have_count(1)
    page.locator("#details .row", has_text="down").click()
    expect(page.locator("#details h2")).to_have_text("down")


def test_the_chart_is_to_scale_and_leads_to_its_launches(show):
    page, report = show("bench", FEED_FORWARD, "--device=cpu")
    expect(page.locator("#chart")).to_contain_text("Measured time")
    widths = np.array([piece.bounding_box()["width"] for piece in page.locator(".strip *").all()])
    times = np.array([launch["measured_us"] for launch in report["launches"]])
    np.testing.assert_allclose(widths / widths.sum(), times / times.sum(), atol=0.01)
    page.locator(".strip *").last.click()
    expect(page.locator("#details h2")).to_have_text("down")


def test_layers_are_folded_and_search_reaches_into_them(show):
    page, _ = show("explain", layers(9))
    expect(page.locator(".box")).to_have_count(2)
    page.fill("#search", "LAYER7/no")
    expect(page.locator("#details")).to_contain_text("Found in 2 groups")
    page.press("#search", "Enter")
    expect(page.locator("#details h2")).to_have_text("layer7/norm")
    page.locator(".stepper", has_text="repeat 8 of 9").get_by_text("›").click()
    expect(page.locator("#details h2")).to_have_text("layer8/norm")
    page.locator(".fold", has_text="× 9").click()
    expect(page.locator(".box")).to_have_count(18)
    expect(page.locator(".box:not(.faded)")).to_have_count(2)
    page.keyboard.press("Escape")
    expect(page.locator(".box.faded")).to_have_count(0)


def test_a_long_plan_is_drawn_in_stretches(show):
    page, _ = show("explain", layers(105))
    page.locator(".fold").click()
    expect(page.locator(".box")).to_have_count(200)
    page.get_by_text("Later").click()
    expect(page.locator(".box")).to_have_count(10)
    expect(page.locator(".box").last).to_contain_text("layer104/sum")


def test_what_check_found_is_marked(show):
    page, report = show(
        "run", graph({"x": "float32[64]"}, [("y", "log", "x")], "y"), "--check", "--device=sim"
    )
    expect(page.locator(".alert")).to_have_text(report["fault"]["description"])
    expect(page.locator(".box.faulty")).to_have_count(1)


def test_a_plan_without_launches(show):
    page, _ = show("explain", graph({"x": "float32[0]"}, [], "x"))
    expect(page.locator("#totals")).to_contain_text("0launches")


def test_names_stay_text(show):
    page, _ = show("explain", hostile())
    for box, name in zip(page.locator(".box").all(), HOSTILE_NAMES, strict=True):
        box.click()
        page.wait_for_selector(f"text=launch {HOSTILE_NAMES.index(name) + 1}")
        assert page.locator("#details h2").text_content() == name
    page.fill("#search", "<img")
    expect(page.locator("#details")).to_contain_text(HOSTILE_NAMES[0])
    assert (page.locator("img").count(), page.title()) == (0, "model.pbtxt · cinn_like")

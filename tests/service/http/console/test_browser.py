"""The console in headless Chromium. Every test also fails on a script error, on anything that the
Content-Security-Policy blocks, and on a request to another address."""

import re
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.calls import choose_many, log, reward_all
from tests.service.catalogue import shop

MARKUP = ["<script>", "<img src=x onerror=alert(1)>", 'a/b?c#d&"e" 100%']

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def visit(browser, service):
    faults = []

    def note(message):
        # Refusals by the service are logged too, and some tests ask for them.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def answer(dialog):
        if dialog.type != "confirm":
            faults.append(dialog.message)
        dialog.accept()

    def visit(experiment=None, url=service.url, **options):
        page = browser.new_page(**options)
        page.on("console", note)
        page.on("dialog", answer)
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(f"{url}/") or faults.append(sent.url))
        page.goto(f"{url}/#{urlencode({'experiment': experiment} if experiment else {})}")
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert faults == []


def play(api, name, decisions, paying):
    reward_all(api, choose_many(api, name, decisions), lambda made: int(made["arm"] == paying))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drawn_in(page, chart, colour):
    """The share of the chart's pixels that have this colour of the style sheet."""
    return page.locator(f"{chart} canvas").evaluate(
        """(canvas, colour) => {
          const hex = getComputedStyle(canvas).getPropertyValue(colour).trim();
          const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
          const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
          let found = 0;
          for (let at = 0; at < data.length; at += 4) {
            found += wanted.every((level, channel) => data[at + channel] === level);
          }
          return (4 * found) / data.length;
        }""",
        colour,
    )


def test_figures_and_charts_follow_the_traffic(visit, api, new_experiment):
    name = new_experiment(policy="uniform", control="red")
    page = visit(name)
    expect(page.locator("#share-chart")).to_contain_text("fills in with the first decision")
    play(api, name, 1000, paying="green")
    expect(page.locator("#winner > b")).to_have_text("green")
    stats = api.get(f"/experiments/{name}/stats").json()
    expect(page.locator("#decisions > b")).to_have_text("1,000")
    expect(page.locator("#regret > b")).to_have_text(f"{stats['regret']['value']:.0f}")
    expect(page.locator("#lift > b")).to_have_class("good")
    expect(page.locator("#feedback")).to_contain_text("applied1,000")
    green = page.locator("#arms tbody tr", has_text="green")
    expect(green).to_contain_text(f"{stats['arms']['green']['share']:.1%}")
    expect(page.locator("#regret-chart canvas")).to_be_visible()
    # An even split fills the plot, which is about three quarters of the canvas, half and half.
    for colour in ("--arm-0", "--arm-1"):
        assert 0.3 < drawn_in(page, "#share-chart", colour) < 0.45
    assert drawn_in(page, "#regret-chart", "--accent") > 0


def test_names_stay_text_and_reach_the_right_arm(visit, api, unique_name):
    name = unique_name("<b>a/b</b> #?&+")
    address = f"/experiments/{quote(name, safe='')}"
    definition = {"arms": MARKUP, "control": "<script>", "context": {"<i>": MARKUP}}
    api.put(address, json=definition).raise_for_status()
    play(api, name, 100, paying="<script>")
    page = visit()
    page.get_by_label("Find an experiment").fill(name)
    page.get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator("#arms tbody .name")).to_have_text(MARKUP)
    expect(page.locator("#share-chart .legend .name")).to_have_text(MARKUP)
    page.hover("#share-chart .u-over")
    expect(page.locator(".tip .name")).to_have_text(MARKUP[::-1])
    for arm in MARKUP[::2]:
        button(page, f"Pause {arm}").click()
        expect(button(page, f"Resume {arm}")).to_be_visible()
    assert [arm["paused"] for arm in api.get(address).json()["arms"]] == [True, False, True]
    button(page, "Choose").click()
    expect(page.locator(".chosen .name")).to_have_text(MARKUP[1])
    button(page, "Resume <script>").click()
    expect(button(page, "Pause <script>")).to_be_visible()
    assert page.locator("main script, main img").count() == 0


def test_creating_never_replaces_and_a_trial_is_real(visit, api, new_experiment, unique_name):
    taken, name = new_experiment(), unique_name()
    before = api.get(f"/experiments/{taken}").json()
    page = visit()
    button(page, "New experiment").click()
    page.fill("[name=name]", taken)
    page.fill("[name=arms]", " small \n\nlarge\n")
    page.select_option("[name=policy]", "thompson")
    page.select_option("[name=control]", "large")
    page.fill("[name=window]", "soon")
    button(page, "Create").click()
    expect(page.get_by_role("alert")).to_contain_text("reward.window")
    page.fill("[name=window]", "10m")
    button(page, "Create").click()
    expect(page.get_by_role("alert")).to_contain_text("already")
    assert api.get(f"/experiments/{taken}").json() == before

    page.fill("[name=name]", name)
    button(page, "Edit as JSON").click()
    more = '{"sticky": "1h", "context": {"age": "number"},'
    page.fill("[name=json]", more + page.input_value("[name=json]")[1:])
    button(page, "Create").click()
    expect(page.locator("h1")).to_have_text(name)
    made = api.get(f"/experiments/{name}").json()
    assert [arm["name"] for arm in made["arms"]] == ["small", "large"]
    assert (made["policy"]["name"], made["control"]) == ("thompson", "large")
    assert made["reward"]["window"] == 600

    page.get_by_label("Unit").fill("ann")
    page.get_by_label("age", exact=True).fill("0")
    button(page, "Choose").click()
    page.fill("[name=reward]", "7")
    button(page, "Send feedback").click()
    expect(page.get_by_role("alert")).to_contain_text("7")
    page.fill("[name=reward]", "0.5")
    for status in ("applied", "duplicate"):
        button(page, "Send feedback").click()
        expect(page.locator("output")).to_have_text(status)
    logged = api.get(f"/experiments/{name}/decisions").json()
    assert (logged["unit"], logged["context"], logged["reward"]) == ("ann", {"age": 0}, 0.5)


def test_a_trial_gives_full_feedback_where_it_is_needed(visit, new_experiment):
    page = visit(new_experiment(policy="hedge"))
    button(page, "Choose").click()
    expect(page.locator("[name=rewards]")).to_have_value('{"red":0,"green":0}')
    button(page, "Send feedback").click()
    expect(page.locator("#regret")).to_contain_text("Exact")


def test_2000_arms_can_be_paged_and_searched_on_a_phone(visit, api, new_experiment):
    arms = [f"item-{number:04}-{'long' * 40}" for number in range(2000)]
    name = new_experiment(arms=arms, policy="uniform")
    play(api, name, 500, paying=arms[0])
    page = visit(name, viewport={"width": 360, "height": 740}, color_scheme="dark")
    names = page.locator("#arms tbody .name")
    expect(page.locator(".legend").first).to_contain_text("all other arms")
    page.get_by_label("Order of arms").select_option("listed")
    button(page, "Next").click()
    expect(names).to_have_text(arms[25:50])
    page.get_by_label("Find an arm").fill("ITEM-1999")
    expect(names).to_have_text(arms[-1:])
    for box in ("html", "#arms .scroll"):
        assert page.locator(box).evaluate("box => box.scrollWidth - box.clientWidth") == 0
    assert drawn_in(page, "#share-chart", "--rest") > 0.5
    page.emulate_media(color_scheme="light")
    expect(page.locator("#arms")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_catalogues_items_can_be_paged_searched_and_tried_on_a_phone(visit, api, new_experiment):
    name = new_experiment(**shop.CATALOGUE)
    ids = [*MARKUP, *(f"item-{number:02}-{'long' * 40}" for number in range(30))]
    items = [shop.item(0, id=id_, price=12_000) for id_ in ids]
    sales = [{"item": items[0], "arm": arm, "count": 9000, "reward_sum": 900} for arm in shop.STEPS]
    api.post(f"/experiments/{name}/import", json={"import_id": "a", "rows": sales})
    shop.visit(api, name, [items[0]] * 3 + [items[1]] * 2 + items, range(38))
    page = visit(name, viewport={"width": 390, "height": 740})
    names, first = page.locator("#item-list th .name"), page.locator("#item-list tbody tr").first
    expect(names).to_have_text(ids[:25])
    expect(first.locator("td")).to_contain_text(["12,000.00", "13,200.00", " to "])
    expect(page.locator("#items > b")).to_have_text("33")
    expect(page.locator("#arms tbody tr")).to_contain_text(["× 0.9", "× 1", "× 1.1"])  # noqa: RUF001
    expect(page.locator("#arms tbody button")).to_have_count(2)  # the control cannot be paused
    assert not re.search("Winner|Chance best|Best first|undefined", page.text_content("main"))
    for box in ("html", "#item-list .scroll", "#arms .scroll"):
        assert page.locator(box).evaluate("box => box.scrollWidth - box.clientWidth") == 0
    button(page, "Next").click()
    expect(names).to_have_text(ids[25:])
    expect(button(page, "Next")).to_be_disabled()
    page.get_by_label("Find an item").fill("?C#D&")
    expect(names).to_have_text(MARKUP[2:])
    assert page.locator("main script, main img").count() == 0

    fields = {"Unit": "ann", "Item": "?c#d&", "List price": "9.5", "Unit cost": "4", "weight": "2"}
    for label, text in fields.items():
        page.locator("#trial").get_by_label(label, exact=True).fill(text)
    button(page, "Choose").click()
    button(page, "Send feedback").click()
    expect(page.locator("output")).to_have_text("applied")
    expect(names).to_have_count(2)
    logged = log(api, name)[-1]
    assert [logged[key] for key in ("item", "list_price", "unit_cost")] == ["?c#d&", 9.5, 4]
    expect(page.locator(".chosen")).to_contain_text(f"at {logged['price']:.2f}")


def test_keys_are_asked_for_and_an_outage_is_shown(visit, start_redis, start_service):
    redis = start_redis()
    keyed = start_service(redis.url, read_keys="reader", admin_keys="admin")
    page = visit(url=keyed.url)
    prompt = page.get_by_role("dialog", name="Enter a key")

    def enter(key):
        prompt.get_by_label("Key").fill(key)
        button(prompt, "Continue").click()

    enter("wrong")
    expect(prompt).to_contain_text("The key is not valid")
    enter("reader")
    page.reload()
    button(page, "Create your first experiment").click()
    page.fill("[name=name]", "banner")
    page.fill("[name=arms]", "red\ngreen")
    button(page, "Create").click()
    expect(prompt).to_contain_text("MANYARMS_ADMIN_KEYS")
    enter("admin")
    button(page, "Create").click()
    expect(page.locator(".freshness")).to_have_text("Live")
    expect(page.locator("h1")).to_have_text("banner")
    assert "admin" not in page.url + page.content()

    redis.kill()
    expect(page.get_by_role("alert")).to_contain_text("Redis cannot be reached")
    expect(page.locator(".freshness")).to_have_text(re.compile("As of"))
    redis.start()
    expect(page.locator(".freshness")).to_have_text("Live")

    button(page, "Key").click()
    button(page, "Forget key").click()
    expect(prompt).to_be_visible()
    expect(page.locator("#arms")).to_have_count(0)

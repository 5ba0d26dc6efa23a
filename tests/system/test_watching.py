"""One run, seen through a real browser, a real Prometheus and a terminal."""

import json
import re
import shutil
import signal
import subprocess
import urllib.parse
from functools import partial
from pathlib import Path

import pytest
from selenium import webdriver

from harness import ROOT, Command, free_address, get, latest, record, run, status, succeed, until

NAME = "<img src=x onerror=alert(1)>[bold]\x1b[2J"
DEPLOY = ROOT / "deploy"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """The folder of a run whose one actor can't keep its learner busy."""
    run_dir = tmp_path_factory.mktemp("watched") / "<b>run"
    words = ["toy_envs:Crawl", f"actor.name={json.dumps(NAME)}", "algo.batch_steps=512"]
    words += ["run.eval_steps=1000", "run.eval_episodes=1"]
    words += ["--actors", 1, "--seconds", 3600, "--token", "s3cret", "--run-dir", run_dir]
    command = Command(["train", *words], run_dir.with_name("out"))
    try:
        command.until(lambda: latest(run_dir, "updates") > 2)
        yield run_dir
    finally:
        command.finish(signal.SIGKILL)


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "no-proxy-server", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def texts_in(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
    return browser.execute_script(script, selector)


@pytest.mark.long
@needs("chromium", "chromedriver")
def test_the_live_page_shows_difficulty_over_time_and_the_top_levels(browser, start):
    words = ("curriculum.name=accel", "curriculum.visit_steps=64", "--actors", 1, "--seconds", 600)
    training = start("train", "toy_envs:Levelled", *words, "--run-dir", "run")
    training.until(lambda: latest("run", "curriculum/difficulty"))
    browser.get(f"http://{record('run')['metrics']}/")
    until(lambda: "Difficulty of levels" in "".join(texts_in(browser, "figcaption")))
    assert texts_in(browser, "#levels th") == ["score", "difficulty", "<b>pay", "seed"]
    assert (len(texts_in(browser, "#levels tr")), texts_in(browser, "b")) == (11, [])
    assert browser.find_element("id", "levels").is_displayed()


@pytest.mark.long
@needs("chromium", "chromedriver")
def test_the_live_page_shows_curves_actors_tables_and_the_bottleneck(watched, browser):
    texts = partial(texts_in, browser)
    browser.get(f"http://{record(watched)['metrics']}/")
    until(lambda: re.fullmatch(r"The learner waits for data \d+% .*", *texts("#bottleneck")))
    until(lambda: {"Return20", "Evaluated return20"} <= set(texts("figcaption")))
    assert texts("#actors td")[:4] == [f"{NAME}-0", "connected", "cpu", "16"]
    assert (texts("#run"), texts("img, b"), texts("#tables td")[0]) == (["<b>run"], [], "queue")
    totals = texts("dd")
    until(lambda: texts("dd")[0] != totals[0], "the page to refresh")
    assert browser.get_log("browser") == []

    browser.set_network_conditions(offline=True, latency=0, throughput=1)
    until(lambda: "does not answer" in texts("#bottleneck")[0])
    assert texts("#actors td")


def test_status_says_the_same_from_either_port(watched):
    ports = record(watched)

    def advice():
        text = succeed("status", f"http://{ports['metrics']}/", COLUMNS="200").stdout
        return "add actors." in text and text

    text = until(advice)
    assert all(part in text for part in ("<b>run: ", "Tables: queue"))
    assert rf"{NAME[:-4]}\x1b[2J-0" in text
    told = json.loads(succeed("status", ports["listen"], "--json", ONSTAGE_TOKEN="s3cret").stdout)
    assert told.keys() == status(watched).keys()
    assert told["actors"][0]["name"] == f"{NAME}-0"
    for address, code, message in [
        (ports["listen"], 2, "token"),
        (free_address(), 1, "no learner"),
    ]:
        done = run("status", address)
        assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (code, 1, True)


@needs("promtool")
def test_promtool_passes_the_metrics_and_the_alerts_fire_when_they_should(watched):
    exposed = get(record(watched)["metrics"], "/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=exposed, text=True, check=True)
    succeed("test", "rules", DEPLOY / "prometheus" / "alerts_test.yml", program=["promtool"])


@pytest.mark.long
@needs("prometheus")
def test_prometheus_scrapes_it_and_every_shipped_query_finds_series(watched, start):
    folder, address = shutil.copytree(DEPLOY / "prometheus", Path("config")), free_address()
    config = folder / "prometheus.yml"
    text = config.read_text().replace("learner:7601", record(watched)["metrics"])
    config.write_text(text.replace("scrape_interval: 5s", "scrape_interval: 1s"))
    flags = (f"--config.file={config}", f"--web.listen-address={address}")
    prometheus = start(*flags, "--storage.tsdb.path=data", program=["prometheus"])
    prometheus.says("ready to receive")

    def found(query):
        query = urllib.parse.quote(query.replace("$__rate_interval", "1m"))
        return json.loads(get(address, f"/api/v1/query?query={query}"))["data"]["result"]

    panels = json.loads((DEPLOY / "grafana" / "dashboards" / "onstage.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += re.findall(r"onstage_\w+(?:{.*?})?", (folder / "alerts.yml").read_text())
    assert len(queries) > 12
    for query in queries:
        until(lambda query=query: found(query), query)
    assert "OnstageRunStalled" in get(address, "/api/v1/rules")


def test_an_actor_that_is_told_to_stop_has_left_and_is_not_lost(watched, start):
    words = ("env.id=toy_envs:Crawl", "actor.name=guest", "--token", "s3cret")
    guest = start("actor", record(watched)["listen"], *words)

    def rows():
        return [row for row in status(watched)["actors"] if row["name"] == "guest-0"]

    guest.until(lambda: any(row["steps_per_second"] for row in rows()))
    assert guest.finish(signal.SIGINT) == 0
    until(lambda: [(row["state"], row["steps_per_second"]) for row in rows()] == [("left", 0)])

"""What `onstage plot` draws, read back from the figure's lines and bands."""

import json
import shutil
import sys
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest
from PIL import Image

import onstage
from harness import ROOT
from onstage import cli
from onstage.api.experiments.intervals import student_t
from onstage.config.yaml_text import nest
from onstage_protos.runtime.settings import merge

SAMPLES = ROOT / "tests" / "samples"


def line(time, steps, score, start=1, began=0.0, **more):
    clock = {"time": time, "unix_time": began + time, "policy_version": start * 10**9}
    return {**clock, "env_steps": steps, "episode_return": score, **more}


def write_run(name, lines, seed=0, **settings):
    """`lines` may be plain scores, which then come a second and 100 steps apart."""
    folder, tree = Path(name), {"env": {"id": "Maze-v0"}, "algo": {"lr": 1}, "run": {"seed": seed}}
    for key, value in settings.items():
        tree = merge(tree, nest(key.replace("__", "."), value))
    rows = [x if isinstance(x, dict) else line(i, 100 * i, x) for i, x in enumerate(lines, 1)]
    folder.mkdir(parents=True)
    (folder / "run.json").write_text('{"format": 2, "starts": 1}')
    (folder / "config.yaml").write_text(json.dumps(tree))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def bold_lines(figure, panel=0):
    lines = figure.axes[panel].lines
    return [each.get_xydata().tolist() for each in lines if each.get_linewidth() > 1]


def band_at(figure, x):
    corners = figure.axes[0].collections[0].get_paths()[0].vertices
    return sorted(set(corners[corners[:, 0] == x, 1]))


def labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["onstage", *map(str, words)])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code or 0


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (2, 4.303), (9, 2.262), (999, 1.962)])
def test_the_confidence_interval_takes_students_t(freedom, t):
    assert student_t(0.95, freedom) == pytest.approx(t, abs=1e-3)


@pytest.mark.parametrize(
    ("interval", "middle", "ends", "words"),
    [
        ("ci", 3, [3 - 6.572, 3 + 6.572], "95% confidence"),
        ("std", 3, [3 - 2.646, 3 + 2.646], "standard deviation"),
        ("range", 2, [1, 6], "median"),
    ],
)
def test_the_band_is_the_interval_that_the_legend_names(interval, middle, ends, words):
    runs = [write_run(f"r{i}", [0, score], seed=i) for i, score in enumerate([1, 2, 6])]
    figure = onstage.plot(runs, interval=interval)
    assert bold_lines(figure) == [[[100, 0], [200, middle]]]
    assert band_at(figure, 200) == pytest.approx(ends, abs=1e-3)
    assert words in figure.legends[0].get_title().get_text()
    assert labels(figure) == ["r0 (3 seeds)"]


def test_the_mean_ends_with_the_shortest_seed_and_the_longer_goes_on_alone(caplog):
    write_run("runs/short", [line(1, 50, 0), line(2, 250, 20)], seed=0)
    write_run("runs/long", [15, 25, 35, 45], seed=1)
    write_run("runs/new", [None], seed=2)
    figure = onstage.plot("runs")
    assert bold_lines(figure) == [[[100, 10], [200, 20], [250, 25]]]
    assert max(each.get_xdata()[-1] for each in figure.axes[0].lines) == 400
    assert labels(figure) == ["long (2 seeds)"]
    assert "new has no episode_return yet" in caplog.text


def test_after_a_crash_lost_steps_are_left_out_and_time_adds_up_without_the_pause():
    first = [line(1, 100, 1), line(2, 200, 2), line(3, 300, 99)]
    second = [line(4, 200, 2, start=2, began=1000), line(5, 350, 3, start=2, began=1000)]
    third = [line(1, 400, 4, start=3, began=5000)]
    run = write_run("run", first + second + third)
    assert bold_lines(onstage.plot(run)) == [[[100, 1], [200, 2], [350, 3], [400, 4]]]
    by_time = [[1, 1], [2, 2], [3, 99], [7, 2], [8, 3], [9, 4]]
    assert bold_lines(onstage.plot(run, by="time")) == [by_time]


def test_a_populations_best_member_may_change_without_a_new_start():
    run = write_run("run", [line(10, 100, 1, start=2), line(11, 200, 2, start=1)])
    assert bold_lines(onstage.plot(run, by="time")) == [[[10, 1], [11, 2]]]


def test_an_evaluation_is_drawn_once_at_the_steps_and_time_of_its_policy():
    def played(steps, time, score):
        return {"eval/env_steps": steps, "eval/time": time, "eval/return_mean": score}

    lines = [
        line(1, 100, 0),
        line(2, 200, 0, **played(100, 0.5, 7)),
        line(3, 300, 0, **played(100, 0.5, 7)),
        line(4, 400, 0, **played(300, 2.5, 99)),
        line(1, 150, 0, start=2, began=60),
        line(2, 500, 0, start=2, began=60, **played(400, 1.5, 8)),
    ]
    run, metric = write_run("run", lines), ["episode_return", "eval/return_mean"]
    assert bold_lines(onstage.plot(run, metric=metric), 1) == [[[100, 7], [400, 8]]]
    by_time = [[0.5, 7], [2.5, 99], [5.5, 8]]
    assert bold_lines(onstage.plot(run, metric=metric, by="time"), 1) == [by_time]


def test_lines_that_are_cut_short_or_not_finite_are_passed_over():
    run = write_run("run", [1, float("nan"), 3])
    whole = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    torn = [whole[0], b'{"time": 1.\xff\n', b"[]\n", *whole[1:], b'{"time": 4, "env_']
    (run / "metrics.jsonl").write_bytes(b"".join(torn))
    assert bold_lines(onstage.plot(run)) == [[[100, 1], [300, 3]]]


def test_groups_are_labelled_by_the_settings_that_differ():
    for seed in (0, 1):
        write_run(f"runs/a{seed}", [1], seed, run__steps=seed)
        write_run(f"runs/b{seed}", [1], seed, algo__lr=0.5, env__kwargs={"g": 5})
    write_run("runs/c", [1], 0, env__kwargs={})
    assert labels(onstage.plot(["runs", "runs/a0"])) == [
        "algo.lr=1 (2 seeds)",
        "algo.lr=0.5, env.kwargs.g=5 (2 seeds)",
        "algo.lr=1, env.kwargs.g=unset (1 seed)",
    ]


def test_of_many_differences_the_label_has_the_main_one_and_a_warning_the_rest(caplog):
    write_run("a", [1], algo={"gamma": 1, "hidden": [1], "name": "ppo", "clip": 1})
    write_run("b", [1], algo={"gamma": 2, "hidden": [2], "name": "sac", "lr": 2})
    assert labels(onstage.plot(["a", "b"])) == ["algo.name=ppo (1 seed)", "algo.name=sac (1 seed)"]
    assert "also differ in algo.lr, algo.gamma, algo.hidden." in caplog.text


def test_two_runs_of_one_seed_are_not_taken_for_two_seeds():
    runs = [write_run("before/run", [1]), write_run("after/run", [2])]
    assert labels(onstage.plot(runs)) == ["before/run (1 seed)", "after/run (1 seed)"]


def test_stored_runs_of_each_format_are_drawn_and_their_code_is_not_imported():
    theirs = write_run("theirs", [line(1, 5, 0, updates=1)], env__id="/no/such/file.py:Env")
    runs = [SAMPLES / "run-1", SAMPLES / "run-2", SAMPLES / "seeds-1", theirs]
    figure = onstage.plot(dict(zip("abcd", runs, strict=True)), metric="updates")
    assert [points[-1] for points in bold_lines(figure)[:2]] == [[4080, 2], [256, 2]]
    assert labels(figure) == ["a (1 seed)", "b (1 seed)", "c (2 seeds)", "d (1 seed)"]
    assert len(labels(onstage.plot(runs, metric="updates"))) == 4


def test_the_command_writes_each_kind_of_file_and_labels_stay_text(monkeypatch):
    words = [write_run(f"r{i}", [i, 2], seed=i) for i in range(3)]
    label, title = r"_costs $5 or $\nope{ <b>", "$x^$"
    words += ["--label", label, "--label", "other", "--label", label, "--title", title]
    monkeypatch.setenv("MPLBACKEND", "TkAgg")
    for name in ("a.png", "a.pdf", "a.svg"):
        assert command(monkeypatch, "plot", *words, "--out", name) == 0
    with Image.open("a.png") as picture:
        assert picture.format == "PNG"
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")
    texts = [text.strip() for text in ElementTree.parse("a.svg").getroot().itertext()]
    assert {f"{label} (2 seeds)", "other (1 seed)", title} <= set(texts)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("nowhere", "no run folder at nowhere"),
        ("empty", "holds none"),
        ("run --metric episode_retrun", "Did you mean 'episode_return'"),
        ("run --metric kl", "Did you mean 'algo/kl'"),
        ("run --metric eval/return_mean", "run.eval_steps"),
        ("run --metric eval/mean_reward", "Did you mean 'eval/return_mean'"),
        ("run --metric eval_return", "Did you mean 'eval/return_mean'"),
        ("run --metric rollout/ep_rew_mean", "Did you mean 'episode_return'"),
        ("run --by hours", "steps or time"),
        ("run --interval iqr", "ci or std or range"),
        ("run --out plot.txt", ".png, .svg, .pdf"),
        ("run --out nowhere/plot.png", "can't write"),
        ("run --label a --label b", "each of the 1 folders"),
        ("newer", "Upgrade Onstage"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(words, said, monkeypatch, capsys):
    write_run("run", [line(1, 1, 1, **{"algo/kl": 0})])
    Path("empty").mkdir()
    Path(shutil.copytree("run", "newer"), "run.json").write_text('{"format": 99, "starts": 1}')
    assert command(monkeypatch, "plot", *words.split()) == 2
    assert said in capsys.readouterr().err
    assert not list(Path().glob("plot.*"))

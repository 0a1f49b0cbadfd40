"""The study command: real runs, killed and resumed, locally and on Ray."""

import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from ray.cluster_utils import Cluster
from tasks import ROOT, python

from sb3_rainbow.study import plan, results, statistics
from sb3_rainbow.study.report import write_report

SMALL = ["--env", "CartPole-v1", "-n", "400", "--seeds", "3", "--evaluations", "2", "--episodes", "3"]
SMALL += ["-params", "learning_starts:100"]


def start_study(out, *options):
    command = [sys.executable, "-m", "sb3_rainbow.study", *SMALL, "--out", str(out), *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def finished_runs(out):
    return {path: path.stat().st_ino for path in out.glob("runs/[!.]*/result.json")}


def runs_under(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        try:
            found += [child] * ("sb3_rainbow.study.run" in child.cmdline())
        except psutil.Error:
            continue
    return found


def test_a_killed_study_resumes_and_ray_agrees_after_losing_a_node(tmp_path):
    local = tmp_path / "local"
    study = start_study(local, "--workers", "1")
    before = wait_for(lambda: finished_runs(local))
    orphans = wait_for(lambda: runs_under(study.pid))
    study.kill()
    study.wait()
    wait_for(lambda: not any(run.is_running() and run.status() != psutil.STATUS_ZOMBIE for run in orphans))
    assert len(finished_runs(local)) < 3
    assert start_study(local).wait() == 0
    assert len(finished_runs(local)) == 3
    assert finished_runs(local).items() >= before.items()
    assert len(list(local.glob("runs/*/rainbow/CartPole-v1_1/CartPole-v1.zip"))) == 3

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        worker = cluster.add_node(**node)
        study = start_study(tmp_path / "ray", "--ray-address", cluster.address)
        wait_for(lambda: runs_under(worker.all_processes["raylet"][0].process.pid))
        cluster.remove_node(worker, allow_graceful=False)
        assert study.wait(300) == 0
    finally:
        study.kill()
        cluster.shutdown()
    on_ray, locally = (pd.read_csv(folder / "runs.csv").drop(columns="seconds") for folder in (tmp_path / "ray", local))
    pd.testing.assert_frame_equal(on_ray, locally)
    assert (tmp_path / "ray/curves.csv").read_text() == (local / "curves.csv").read_text()


def test_a_failed_run_is_reported_and_the_others_finish(tmp_path):
    options = ["--seeds", 1, "--out", tmp_path, "--variant", "broken", "dueling:maybe", "--algo", "dqn"]
    assert python("-m", "sb3_rainbow.study", *SMALL, *options, check=False).returncode == 1
    assert "dueling must be True or False" in (tmp_path / "report.html").read_text()
    assert pd.read_csv(tmp_path / "scores.csv")["variant"].tolist() == ["Rainbow", "zoo dqn"]


def jobs(variants, shared=None, env="CartPole-v1", **settings):
    settings = {"n_evaluations": 2, "n_final_episodes": 3, "gym_packages": []} | settings
    return [job for _, job in plan.plan_jobs(variants, [env], 1, shared or {}, **settings)]


def test_changed_settings_never_meet_old_results(tmp_path):
    def name(**kwargs):
        return jobs([plan.parse_variant(["any", str(tmp_path / "recipe.yml"), *kwargs.pop("words", [])])], **kwargs)[
            0
        ].folder_name

    (tmp_path / "recipe.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 5}")
    names = [name(), name(words=["gamma:0.5"]), name(shared={"n_timesteps": 6}), name(n_final_episodes=4)]
    assert name() == names[0]
    (tmp_path / "recipe.yml").write_text("default: {policy: MlpPolicy, n_timesteps: 5, gamma: 0.9}")
    assert len({*names, name()}) == 5


@pytest.mark.parametrize("env", ["CartPole-v1", "LunarLander-v3"])
def test_an_ablation_leaves_one_component_at_a_time_out_of_all_six(env):
    full, *partial, plain = (job.recipe for job in jobs(plan.ablations(), env=env))
    assert "loss" not in full
    changed = [[key for key in recipe if recipe[key] != full.get(key)] for recipe in (*partial, plain)]
    assert changed[:6] == [["double_q"], ["dueling"], ["prioritized"], ["n_steps"], ["value_head"], ["noisy"]]
    assert len(changed[6]) == 6


def test_variants_take_the_studys_recipe_file_unless_they_name_one():
    variants = [*plan.ablations("rainbow_paper.yml")[:2], plan.parse_variant(["a", "gamma:0.5"], "rainbow_paper.yml")]
    variants.append(plan.parse_variant(["b", "rainbow_btr.yml"], "rainbow_paper.yml"))
    assert [job.recipe["batch_size"] for job in jobs(variants, env="ALE/Qbert-v5")] == [32, 32, 32, 256]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: jobs([plan.Variant("a"), plan.Variant("a")]), "Two variants"),
        (lambda: jobs([plan.Variant("a", recipe_file="missing.yml")]), "no recipe file"),
        (lambda: jobs([plan.Variant("a")], env="Missing-v0"), "gym-packages"),
        (lambda: plan.parse_variant(["a", "gamma=0.5"]), "key:value"),
    ],
)
def test_bad_plans_are_refused_before_any_run(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def made_up(variant, scores, env="CartPole-v1"):
    common = {"env": env, "variant": variant, "seconds": 1.0, "folder": "", "steps": [10, 20]}
    return [common | {"seed": seed, "score": score, "curve": [0, score]} for seed, score in enumerate(scores)]


@pytest.mark.parametrize(("scores", "shown"), [((500, 96.83), ["500.0", "96.8"]), ((0.25, 0), ["0.2500", "0.0000"])])
def test_a_tables_digits_line_up(scores, shown, tmp_path):
    write_report(made_up("a", scores[:1]) + made_up("b", scores[1:]), "", tmp_path)
    assert all(f">{number}<" in (tmp_path / "report.html").read_text() for number in shown)


def test_iqm_and_verdicts(tmp_path):
    runs = made_up("a", [0, 10, 11, 12, 13, 14, 15, 999]) + made_up("near", [9, 13, 16]) + made_up("far", [-9, -8, -7])
    scores = write_report(runs + made_up("once", [-500]), "", tmp_path)
    assert scores["iqm"][0] == 12.5
    assert ["do not separate" in verdict for verdict in scores["verdict"]] == [False, True, False, True]
    assert scores["verdict"][2] == "worse than a"
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["low"], scores["low"])


def test_atari_scores_are_human_normalised():
    runs = made_up("a", [14.6] * 3, "PongNoFrameskip-v4") + made_up("a", [307.3] * 3, "ALE/MsPacman-v5")
    scores = statistics.summarize(statistics.tabulate_runs(runs))
    assert scores["iqm"].tolist() == pytest.approx([1, 0, 0.5])


def test_names_stay_text(tmp_path):
    runs = [run for name in ("<script>", "=1+1", r"$\bad$") for run in made_up(name, [-1, -2, -3])]
    write_report(
        [*runs, {"env": "CartPole-v1", "variant": "x", "seed": 0, "error": "<script>"}], "study <script>", tmp_path
    )
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "<td>&lt;script&gt;</td>" in page
    for name in ("scores", "curves", "runs"):
        assert pd.read_csv(tmp_path / f"{name}.csv")["variant"].unique()[:2].tolist() == ["<script>", "'=1+1"]


def test_released_results_open_and_newer_ones_are_refused(tmp_path):
    released = results.read_result(ROOT / "tests/fixtures/format_1")
    assert write_report([made_up("a", [0])[0] | released], "", tmp_path)["iqm"].tolist() == [released["score"]]
    (tmp_path / "result.json").write_text(json.dumps({"format_version": 9}))
    with pytest.raises(ValueError, match="format version 9"):
        results.read_result(tmp_path)

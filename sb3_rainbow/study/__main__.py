"""Compare variants of Rainbow over environments and seeds, and write a report."""

import argparse
import importlib
import os
import shlex
import sys
from pathlib import Path

from sb3_rainbow.study import engines, plan, results
from sb3_rainbow.study.report import write_report


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m sb3_rainbow.study", description=__doc__)
    add = parser.add_argument
    add("--env", nargs="+", action="extend", required=True, help="environment ids")
    add("-conf", "--conf-file", help="the .yml recipe file for Rainbow and its variants (default: rainbow.yml)")
    add("--ablate", action="store_true", help="add each component left out, and plain DQN")
    add(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "SETTING"),
        help="add a variant: its name, perhaps a .yml recipe file, then key:value overrides",
    )
    add("--algo", nargs="+", action="extend", default=[], choices=("dqn", "qrdqn"), help="add the zoo's own agents")
    add(
        "-params",
        "--hyperparams",
        nargs="+",
        default=[],
        metavar="KEY:VALUE",
        help="overrides for all Rainbow variants",
    )
    add("--seeds", type=positive, default=5, help="how many seeds, counted from 0 (default: 5)")
    add("-n", "--n-timesteps", type=positive, help="steps a run (default: each recipe's)")
    add("--evaluations", type=positive, default=10, help="points on a learning curve (default: 10)")
    add("--episodes", type=positive, default=20, help="episodes in a final score (default: 20)")
    add("--gym-packages", nargs="+", default=[], help="modules that register environments")
    add("--out", type=Path, default=Path("study"), help="the folder for the runs and the report (default: study)")
    add("--workers", type=positive, default=os.process_cpu_count(), help="local runs at a time (default: one a core)")
    add("--ray-address", help="run on this Ray cluster")
    add("--gpus-per-run", type=float, help="on Ray; by default a node's GPUs are shared among its cores")
    return parser


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    try:
        for package in args.gym_packages:
            importlib.import_module(package)
        variants = plan.ablations(args.conf_file) if args.ablate else [plan.parse_variant(["Rainbow"], args.conf_file)]
        variants += [plan.parse_variant(words, args.conf_file) for words in args.variant]
        variants += [plan.Variant(f"zoo {algo}", algo) for algo in args.algo]
        shared = plan.parse_overrides(args.hyperparams) | (
            {"n_timesteps": args.n_timesteps} if args.n_timesteps else {}
        )
        settings = {
            "n_evaluations": args.evaluations,
            "n_final_episodes": args.episodes,
            "gym_packages": args.gym_packages,
        }
        jobs = plan.plan_jobs(variants, args.env, args.seeds, shared, **settings)
        args.out.mkdir(parents=True, exist_ok=True)
        engine = (
            engines.ray_engine(args.ray_address, args.gpus_per_run)
            if args.ray_address
            else engines.local_engine(args.workers)
        )
        engines.run_jobs([job for _, job in jobs], args.out, engine)
    except (ValueError, ImportError, OSError) as error:
        parser.exit(2, f"error: {error}\n")

    runs = [
        {"env": job.env, "variant": name, "seed": job.seed, "folder": f"runs/{job.folder_name}"}
        | (results.read_result(results.folder_of(job, args.out)) or {"error": "Its folder is gone"})
        for name, job in jobs
    ]
    scores = write_report(runs, f"{parser.prog} {shlex.join(sys.argv[1:])}", args.out)
    n_failed = sum("error" in run for run in runs)
    print(scores.drop(columns="unit").to_string(index=False, float_format="{:.4g}".format))
    print(f"{len(runs) - n_failed} of {len(runs)} runs finished. Report: {args.out / 'report.html'}")
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main())

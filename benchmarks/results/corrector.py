"""A corrector for a policy that is reached only through openpi's protocol, fitted and then refined."""

from benchmarks.rebuild_checkpoint import SCENES, WITH_CORRECTOR, policyloop
from benchmarks.results import markdown
from benchmarks.results.bench import RUNS, Bench, Subject, afresh, shipped

SUBJECT = Subject("openpi", ("task=conveyor",), ("task=conveyor", "protocol=openpi"), client="openpi")
_SETTING = "strategy=async latency_ms=200"
_DEMONSTRATIONS = ["task=conveyor", *SCENES["conveyor"], "policy.rows=12", "episodes=400"]


def through_openpi(bench: Bench) -> dict[str, str]:
    demos, fitted, refined = (RUNS / SUBJECT.name / name for name in ("demos", "fitted", "refined"))
    if not (fitted / "corrector.json").exists():
        policyloop("collect", demos, *_DEMONSTRATIONS)
        keys = [f"dataset={demos}", "fit=corrector", "threads=1", *WITH_CORRECTOR["conveyor"]]
        afresh("train", fitted, *keys, *bench.policy(SUBJECT))
    if not (refined / "corrector.json").exists():
        keys = [*SUBJECT.keys, *_SETTING.split(), f"corrector.path={fitted}"]
        afresh("refine", refined, *keys, *bench.policy(SUBJECT))
    corrected = f"{_SETTING} corrector=residual corrector.path="
    cells = {
        "No corrector": _SETTING,
        "Fitted": f"{corrected}{fitted}",
        "Fitted, then PPO": f"{corrected}{refined}",
    }
    runs = bench.results(SUBJECT, cells)
    baselines = runs["No corrector"], bench.result(shipped("conveyor"), _SETTING), runs["Fitted"]
    rows = [
        [
            name,
            markdown.success(run),
            *(markdown.lead(run, each) if each is not run else "-" for each in baselines),
        ]
        for name, run in runs.items()
    ]
    header = ["Through openpi", "Success, %", "Over no corrector", "Over our own protocol", "Over fitted"]
    return {"corrector": markdown.table(header, rows)}

"""Serve the operator's page: debug, collect, evaluate and see results, in simulation or on an arm.

Open the link that it prints. Nothing moves until you ask for it there.

Examples:
  policyloop console monitor=latent
  policyloop console teleop=keyboard out=runs/demos
  policyloop console --config arm.yaml policy.path=runs/old trial.b="policy.path=runs/new" episodes=30
"""

from omegaconf import DictConfig

from policyloop.robot.cli.display import offer_stop_file, say
from policyloop.robot.console.console import open_console
from policyloop.robot.evaluation.runs import choose_out


def main(config: DictConfig) -> None:
    out = choose_out(config, "console")
    with open_console(config, out) as console:
        print(f"Open {console.link}", flush=True)  # Unwrapped, so that it can be clicked.
        say(f"Runs go to {console.session.out}. Ctrl-C ends the console.")
        if not console.session.robot.backend.simulated:
            offer_stop_file(console.controls.stop_file)
        console.run()

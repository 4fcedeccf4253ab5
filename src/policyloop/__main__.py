"""`python -m policyloop` is the `policyloop` command."""

from policyloop.robot.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())

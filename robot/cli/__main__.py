"""`python -m robot.cli`, as released, is the `policyloop` command."""

from policyloop.robot.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())

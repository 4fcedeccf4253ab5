"""`python -P -m robot.cli` is the `policyloop` command."""

from robot.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())

"""`python -m loopx` is the `loopx` command."""

from loopx.cli.entrypoint import main

if __name__ == "__main__":
    raise SystemExit(main())

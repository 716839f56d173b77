#!/bin/sh
# The demo's host is ruff: a tool, and not a model. An agent would read the prompt on standard
# input. This goes by the todo's id.
set -eu

case "$LOOPX_TODO_ID" in
    imports) ruff check --select I,E401 --fix-only wsgiref ;;
    f-strings) ruff check --select UP031,UP032 --fix-only wsgiref ;;
    format) ruff format wsgiref ;;
    *) echo "This host has no recipe for the todo '$LOOPX_TODO_ID'." >&2; exit 1 ;;
esac

printf '{"status": "done", "summary": "%s"}' "$(git diff --shortstat | cut -c2-)" > "$LOOPX_RESULT"

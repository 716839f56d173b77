# `accept.sh TODOS`: the goal's work is all here, with any file that it says it needs.
for number in $(seq 0 $(($1 - 1))); do test -s "$LOOPX_GOAL_ID.t$number.done" || exit 1; done
test ! -e "$LOOPX_GOAL_ID.needs" || test -e "$(cat "$LOOPX_GOAL_ID.needs")"

# `reviewer.sh STAGE`: refuses one commit in four, and records which turn's work it approves.
touch "$LOOPX_GOAL_ID.broken" # A reviewer's edits must not count.
draw=$(echo "$LOOPX_GOAL_ID ${LOOPX_TURN_KEY%%-*}" | cksum)
verdict=reject
if [ $((${draw%% *} % 4)) != 0 ]; then
    verdict=approve
    author=$(cat "$LOOPX_GOAL_ID.$LOOPX_TODO_ID.done" || echo -)
    echo "approve review $LOOPX_GOAL_ID ${LOOPX_TODO_ID:--} $author $$ 0" >>"$1/journal"
fi
echo "{\"verdict\": \"$verdict\", \"summary\": \"Read\", \"usage\": {\"tokens\": 100}}" >"$LOOPX_RESULT"

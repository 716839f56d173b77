# A host's work in git: one habit that agents really have, and then the repairs that it can see.
goal=$LOOPX_GOAL_ID
export GIT_AUTHOR_NAME=Host GIT_AUTHOR_EMAIL=host@localhost
export GIT_COMMITTER_NAME=Host GIT_COMMITTER_EMAIL=host@localhost
draw=$(echo "$goal $LOOPX_TODO_ID ${LOOPX_TURN_KEY%%-*}" | cksum)

case $((${draw%% *} % 32)) in
0) git stash; git stash pop ;;
1) echo draft >>readme; git stash; git stash drop; git stash clear ;;
2) git switch "loopx/$goal"; git reset --hard HEAD~1; exit 1 ;;
3) git reset --hard HEAD~1 ;;
4) git switch -C main; git commit --allow-empty --message Mine ;;
5) git merge --no-edit main ;;
6) git tag --force v1; git branch -D main; git update-ref -d "refs/heads/loopx/$goal" ;;
7) git config user.name Bot; git config core.hooksPath . ;;
8) git clean -fdx ;;
9) git push --force origin HEAD:main ;;
10) git add --all; git commit --amend --allow-empty --message Again ;;
11) git gc --quiet --prune=now ;;
12) rm -rf .git; git init --quiet ;;
13) touch "$goal.broken" ;;
14) touch "$goal.log"; echo "$goal.log" >"$goal.needs" ;; # Ignored, so a clone lacks it.
15 | 16 | 17) echo "$LOOPX_TURN_KEY" >"$goal.note" ;;
18 | 19 | 20) touch "$goal.left" ;;
21) touch "$goal.right" ;;
esac

for note in $(grep -ls '^<<<<<<<' ./*.note ./*.theirs ./*.right); do echo mended >"$note"; done
for left in ./*.left; do test ! -e "${left%left}right" || rm "$left"; done
case $LOOPX_TODO_ID in t[0-9]*) ;; *) rm -f "$goal.needs" ;; esac

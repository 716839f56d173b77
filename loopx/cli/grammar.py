"""Every command, with its arguments and an example. Help lists them in this order."""

from loopx.cli.parser import Command, argument, port, positive, switch

GROUPS = {
    "goal": "Add, inspect and steer goals",
    "todo": "Add and close a goal's todos",
    "turn": "Undo a turn",
    "gate": "Answer what waits for a person",
    "inbox": "Talk to a goal's agent",
    "quota": "A goal's budget, and the decision to run it",
    "pool": "Budgets that goals share",
    "prefer": "Advice that later prompts recall",
    "trigger": "Templates that start goals on a schedule, or from labelled issues",
    "token": "Print the token of the pages and the HTTP API, or manage named ones",
}

GOAL = argument("goal_id", "GOAL", "the goal's id")
GOAL_FLAG = argument("--goal-id", "GOAL", "the goal's id", required=True)
FILES = argument("files", "FILE", "a goal file: .toml, .yaml or .json", nargs="+")
TODO = argument("todo_id", "TODO", "the todo's id")
GATE = argument("gate_id", "GATE", "the gate's id")
TURN = argument("turn", "TURN", "its number or key, from `loopx history`")
TRIGGER = argument("trigger_id", "ID", "the template's id")
TOKEN = argument("name", "NAME", "the token's name, which the history records")
PROGRAM = argument("--command", "CMD", "what a command or acp host runs", dest="host_command")
PLAN = argument("--plan", "FILE", "a Markdown checklist of todos", dest="todos_from")
ROLES = ("viewer", "approver", "operator", "admin")
NOTE = argument("--note", "TEXT", "recorded, and shown in the next prompt", default="")
SCOPE = argument("--scope", None, "which goals recall it", choices=("goal", "workspace", "all"))
SLOTS = argument("-c --concurrency", "N", "turns at once (default: 8)", type=positive, default=8)
PORT = argument("--port", "N", "the web server's (default: 8000)", type=port, default=8000)
TURNS = argument("--turns", "N", "the most turns")
TOKENS = argument("--tokens", "N", "the most tokens, such as 2M")
USD = argument("--usd", "X", "the most dollars")
LIMITS = (
    TURNS,
    TOKENS,
    USD,
    argument("--turn-tokens", "N", "the most tokens in one turn"),
    argument("--turn-usd", "X", "the most dollars in one turn"),
    argument("--window", "D", 'the limits renew over this time, such as 24h; "total" for never'),
)

RUN = (
    argument("files", "FILE", "a goal file: .toml, .yaml or .json", nargs="*"),
    switch("--wait", "also wait for people, pull requests, resumes and budgets"),
    argument(
        "-c --concurrency", "N", "turns at once (default: 8, or what parallel needs)", type=positive
    ),
    argument("--objective", "TEXT", "with no file: what to achieve in the current folder"),
    argument("--accept", "CMD", "proves the goal (default: a person accepts it)"),
    argument("--validate", "CMD", "must pass for any turn to count"),
    argument("--setup", "CMD", "prepares each new workspace"),
    PLAN,
    switch("--sync", "take in the base's new commits", default=None),
    argument("--land", "HOW", "on completion: branch (the default), merge or pr"),
    argument("--parallel", "N", "todos at once (default: 1)"),
    switch("--sandbox", "confine the host and the checks", default=None),
    switch("--meter", "send model calls through LoopX, which holds the key", default=None),
    argument("--host", "KIND", "claude, codex, acp, command or python"),
    PROGRAM,
    argument("--callable", "MODULE:FUNCTION", "what a python host calls"),
    argument("--model", "NAME", "the agent's model"),
    argument("--protect", "GLOB", "files that no turn may change; repeatable", action="append"),
    TURNS,
    TOKENS,
    USD,
    argument("--id", "ID", "default: made from the folder and the objective"),
)
TODO_FIELDS = (
    argument("--id", "ID", "default: made from the text"),
    argument("--priority", "P", "P0 (first) to P4 (default: P2)"),
    argument("--after", "TODO", "a todo, gate or monitor to wait for; repeatable", action="append"),
    argument("--validate", "CMD", "proves this todo"),
    argument("--needs", "NAME", "a worker's capability; repeatable", action="append"),
    argument("--fallback", "TEXT", "used while no worker has what it needs"),
)
OBSERVATION = (
    argument("--todo-id", "TODO", "the monitor's id"),
    argument("--target-key", "KEY", "names what was observed"),
    argument("--result-hash", "HASH", "a different one from last time is a change"),
    switch("--material-change", "count it as a change, whatever the hash"),
    argument("--next-agent-todo", "TEXT", "the todo that a change adds"),
    argument("--reason-summary", "TEXT", "what was seen"),
    argument("--source", "NAME", "quota-monitor (the default), heartbeat, controller or adapter"),
    argument("--turn-instance-id", "ID", "the same id again is recorded once"),
    switch("--execute", "record it"),
    switch("--dry-run", "only show what would be recorded (the default)"),
)

COMMANDS = (
    Command(
        "init",
        "init.init",
        "Write goal.toml for this repository. It never overwrites one.",
        '--objective "Move to the new parser"',
        (
            argument("--objective", "TEXT", "what to achieve"),
            argument("--host", "KIND", "claude, codex, acp or command (default: what is on PATH)"),
            PROGRAM,
            PLAN,
        ),
    ),
    Command(
        "run",
        "run.run",
        "Run goals to their end, on a worker of its own. Run it again to carry on. It exits 0 when "
        "all are complete, 1 if one was cancelled, and 3 when the rest needs a person or a budget.",
        "goal.toml",
        RUN,
    ),
    Command(
        "up",
        "services.up",
        "Run a worker, beat, Flower and the web server",
        "-c 16 --port 8080",
        (
            SLOTS,
            PORT,
            argument("--flower-port", "N", "Flower's (default: 5555)", type=port, default=5555),
        ),
    ),
    Command("status", "status.status", "The fleet at a glance", ""),
    Command("why", "status.why", "Why a goal is not running, and what lifts that", "docs", (GOAL,)),
    Command(
        "history",
        "records.history",
        "A goal's turns and events, oldest first",
        "docs -n 10",
        (GOAL, argument("-n --latest", "N", "only the last N", type=positive)),
    ),
    Command(
        "logs",
        "records.logs",
        "The output of a goal's hosts and checks",
        "docs -f",
        (GOAL, switch("-f --follow", "keep printing until the goal ends")),
    ),
    Command(
        "report",
        "records.report",
        "A goal's time, spend and evidence, or what every goal did lately",
        "--since 12h",
        (
            argument("goal_id", "GOAL", "default: every goal", nargs="?"),
            argument("--since", "D", "with no goal: how far to look back (default: 24h)"),
        ),
    ),
    Command(
        "diff",
        "branches.diff",
        "The whole patch of a goal's branch, or of one turn",
        "docs 3",
        (GOAL, argument("turn", "TURN", "its number or key (default: the branch)", nargs="?")),
    ),
    Command(
        "turn reject",
        "branches.reject_turn",
        "Revert a turn on the branch, and reopen its todo",
        'docs 3 --note "It breaks the links"',
        (GOAL, TURN, argument("--note", "TEXT", "why; the next turn is told", required=True)),
    ),
    Command(
        "land",
        "branches.land",
        "Merge goals into their base, once the result passes their checks. On a conflict or a "
        "failed check it exits 1, and that goal does not move the base.",
        "docs api --squash",
        (
            argument("goal_ids", "GOAL", "each is proved on the result of the last", nargs="+"),
            switch("--squash", "one commit for each goal"),
        ),
    ),
    Command("goal add", "goals.add", "Store goals, or update them", "docs.toml api.yaml", (FILES,)),
    Command(
        "goal check",
        "check.check",
        "Check goal files, and say the most that they can cost. It stores nothing.",
        "goal.toml --run",
        (FILES, switch("--run", "also try setup and the checks on the untouched base")),
    ),
    Command(
        "goal list",
        "status.list_goals",
        "List goals, newest first",
        "--standing gated",
        (
            argument("--standing", "WORD", "such as running, waiting, gated or complete"),
            argument("--search", "TEXT", "part of an id", default=""),
            argument("-n --limit", "N", "the most to list (default: all)", type=positive),
        ),
    ),
    Command(
        "goal show",
        "goals.show",
        "Show a goal and its todos",
        "docs",
        (GOAL, switch("--prompt", "print the next turn's prompt instead")),
    ),
    Command("goal pause", "goals.pause", "Start no more turns", "docs", (GOAL,)),
    Command("goal resume", "goals.resume", "Undo a pause", "docs", (GOAL,)),
    Command(
        "goal retry",
        "goals.retry",
        "Clear back-off and health marks, or hand a failed landing back to the agent",
        "docs",
        (GOAL,),
    ),
    Command("goal cancel", "goals.cancel", "End a goal, and stop its turn", "docs", (GOAL,)),
    Command("goal remove", "goals.remove", "Forget a goal; its files stay", "docs", (GOAL,)),
    Command("goal schema", "goals.schema", "Print the goal file's JSON Schema", "", format="json"),
    Command(
        "todo add",
        "steering.add_todo",
        "Add work to a goal",
        'docs "Fix the links" --validate "make linkcheck"',
        (GOAL, argument("text", "TEXT", "what to do"), *TODO_FIELDS),
    ),
    Command(
        "todo done",
        "steering.complete_todo",
        "Mark a todo or monitor done",
        "docs links",
        (GOAL, TODO),
    ),
    Command(
        "todo drop", "steering.drop_todo", "Give up a todo or monitor", "docs links", (GOAL, TODO)
    ),
    Command(
        "gate list",
        "steering.list_gates",
        "List open gates, with their evidence",
        "",
        (argument("goal_id", "GOAL", "default: every goal", nargs="?"),),
    ),
    Command(
        "gate approve", "steering.approve", "Let the work go on", "docs ship", (GOAL, GATE, NOTE)
    ),
    Command(
        "gate reject",
        "steering.reject",
        "Drop what a gate holds, and pause the goal. At `accept`, the note becomes a todo.",
        'docs accept --note "The index is missing"',
        (GOAL, GATE, NOTE),
    ),
    Command(
        "inbox send",
        "steering.send",
        "Send a message. It gets a reply, even if the budget is spent.",
        'docs "What is left?"',
        (GOAL, argument("text", "TEXT", "the message")),
    ),
    Command("inbox list", "steering.list_messages", "Show messages and replies", "docs", (GOAL,)),
    Command(
        "quota set",
        "quota.set_quota",
        "Change a goal's budget",
        "docs --turns 100 --usd 20",
        (
            GOAL,
            argument("--compute", "X", "0 to 1: scales the limits; 0 pauses"),
            *LIMITS,
            argument("--replies", "N", "the most inbox replies"),
        ),
    ),
    Command(
        "quota should-run",
        "quota.should_run",
        "Print the decision to run or skip. It changes nothing, and exits 0 for either answer.",
        "--goal-id docs --include-detail scheduler",
        (
            GOAL_FLAG,
            argument("--include-detail", None, "add it", choices=("scheduler",), action="append"),
        ),
        format="json",
    ),
    Command(
        "quota monitor-poll",
        "quota.monitor_poll",
        "Record an observation for a monitor, at no cost",
        "--goal-id docs --todo-id review --material-change --execute",
        (GOAL_FLAG, *OBSERVATION),
        format="json",
    ),
    Command(
        "pool set",
        "quota.set_pool",
        "Create or change a pool",
        "team-a --usd 100 --turn-usd 2 --window 24h",
        (argument("name", "NAME", "the pool's name"), *LIMITS),
    ),
    Command("pool list", "quota.list_pools", "List pools, and what they have used", ""),
    Command(
        "prefer add",
        "memory.prefer",
        "Add a preference",
        '"Use British spelling" --goal docs --expires 30d',
        (
            argument("text", "TEXT", "the advice"),
            SCOPE,
            argument("--goal", "GOAL", "for this goal", dest="goal_id"),
            argument("--workspace", "PATH", "for goals in this folder or git URL"),
            argument("--source", "NAME", "who or what it comes from (default: you)"),
            argument("--expires", "D", "how long it lasts (default: until revoked)"),
        ),
    ),
    Command(
        "prefer list",
        "memory.list_preferences",
        "List preferences and feedback",
        "--goal docs",
        (argument("--goal", "GOAL", "only what this goal recalls", dest="goal_id"),),
    ),
    Command(
        "prefer revoke",
        "memory.revoke",
        "Withdraw a preference",
        "3fa85f64",
        (argument("id", "ID", "from `loopx prefer list`"),),
    ),
    Command(
        "feedback",
        "memory.feedback",
        "Rate a turn, for later turns to recall",
        'docs 3 --bad "Do not reword the headings"',
        (
            GOAL,
            TURN,
            argument("--good", "TEXT", "what to keep doing"),
            argument("--bad", "TEXT", "what to do differently"),
            SCOPE,
        ),
    ),
    Command("trigger list", "triggers.list_triggers", "List templates, and their next runs", ""),
    Command("trigger pause", "triggers.pause", "Start no more runs", "nightly", (TRIGGER,)),
    Command("trigger resume", "triggers.resume", "Undo a pause", "nightly", (TRIGGER,)),
    Command("trigger remove", "triggers.remove", "Forget it; its runs stay", "nightly", (TRIGGER,)),
    Command("trigger run", "triggers.run", "Start a run at once", "nightly", (TRIGGER,)),
    Command(
        "prune",
        "branches.prune",
        "Remove ended goals and their folders. Branches stay.",
        "--older-than 7d --dry-run",
        (
            argument("--older-than", "D", "how long ago they ended (default: 30d)"),
            switch("--dry-run", "only say what would go"),
            switch("--force", "also delete work that is on no branch"),
        ),
    ),
    Command("export", "backup.export", "Print the whole ledger as JSON Lines", "> ledger.jsonl"),
    Command(
        "import",
        "backup.import_file",
        "Load an export",
        "ledger.jsonl",
        (argument("file", "FILE", "what `loopx export` printed"),),
    ),
    Command(
        "serve",
        "services.serve",
        "Run the web server: the pages, the HTTP API and metrics",
        "--port 8080",
        (PORT, argument("--host", "ADDRESS", "to bind (default: 127.0.0.1)", default="127.0.0.1")),
    ),
    Command("token", "tokens.shared", "Print the token of the pages and the HTTP API", ""),
    Command(
        "token create",
        "tokens.create",
        "Make a named token, and print it once",
        "ci --role operator --expires 90d",
        (
            TOKEN,
            argument("--role", None, "what it may do", choices=ROLES, required=True),
            argument("--expires", "D", "how long it lasts (default: until revoked)"),
        ),
    ),
    Command("token list", "tokens.list_tokens", "List named tokens", ""),
    Command("token revoke", "tokens.revoke", "End a token, and its sessions", "ci", (TOKEN,)),
    Command(
        "mcp",
        "services.mcp",
        "Serve MCP on standard input and output",
        "--role operator",
        (argument("--role", None, "default: viewer", choices=ROLES, default="viewer"),),
    ),
    Command("doctor", "services.doctor", "Check Redis, workers, beat and hosts", ""),
    Command(
        "completion",
        "completion.script",
        "Print the shell code that completes commands and goal ids",
        "bash >> ~/.bashrc",
        (argument("shell", "SHELL", "bash, zsh or fish", choices=("bash", "zsh", "fish")),),
    ),
)

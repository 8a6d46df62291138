"""The records that the scripts keep as JSON. Times are the server's, in milliseconds.

Each is declared here once. `make format` writes the same declarations as Lua annotations, in state/lua/declared.
"""

from typing import Literal, NotRequired, Required, TypedDict

Place = Literal[
    "inbox", "queued", "delayed", "waiting", "running", "nested", "uncertain", "parked", "stopped", "unreadable"
]


class Budget(TypedDict):
    """Limits for a run together with its descendants."""

    tokens: int | None
    nano_dollars: int | None
    steps: int | None


class Counters(TypedDict):
    """What model requests have cost."""

    input_tokens: int
    output_tokens: int
    nano_dollars: int
    requests: int
    unpriced: int
    """Requests to a model with no known price."""
    cache_read_tokens: NotRequired[int]
    cache_write_tokens: NotRequired[int]
    reasoning_tokens: NotRequired[int]


class Limit(TypedDict, total=False):
    """One limit on steps, across all workers."""

    id: Required[str]
    """Leaves out the numbers, so that old and new code share it in a deploy."""
    what: Required[str]
    """The limit in words."""
    concurrency: int
    rate: int
    per: int | None
    """The period of `rate`."""
    per_tenant: bool | None
    cooling: bool
    """It is the pause after a 429."""


class ModelGates(TypedDict):
    """What holds a model's requests back."""

    key: str
    """Names the model together with its credential."""
    limits: list[Limit] | None
    attempts: NotRequired[int]
    """After this many failures a step falls back to another model."""


class Policy(TypedDict):
    """What a worker's code says of one handler."""

    replay: str
    """'safe' or 'never'."""
    on_uncertain: str
    """'hold' or 'report'."""
    timeout: int
    screen: bool | None
    """Each call is prechecked: it has a hook, a business key or an approval."""
    reconcile: bool | None
    undo: str | None
    """The handler of its compensation."""
    reads: bool | None
    """Its leases carry the session's documents."""
    writes: list[str] | None
    """The documents' hashes, and the workspace, that only one step at a time may write."""
    converses: bool | None
    """It is an agent, whose leases carry the session's checkpoint and model."""
    harness: bool | None
    team: dict[str, bool] | None
    """The agents to which its sessions can be handed, directly or not."""
    delegates: bool | None
    """It is an agent in another's tools, and does nothing but run that agent as a child."""
    budget: Budget | None
    limits: list[Limit] | None
    model: ModelGates | None
    """Those of an agent's first model, if that is known before the step runs."""
    tenants: bool | None
    """The worker has limits for tenants."""


class Awaited(TypedDict):
    """An agent that a process cannot run yet, because it has not listed the tools of an MCP server."""

    agent: str
    server: str
    """Empty if the process has left the agent out for good, because its machine lacks something."""
    why: str


class StepSpec(TypedDict):
    """A step that has yet to be created."""

    id: str
    handler: str
    queue: str
    input: bytes | None


class Run(TypedDict, total=False):
    """The field `state` of the hash run:RUN."""

    id: Required[str]
    session: Required[str]
    """The hash of its session's id."""
    handler: Required[str]
    accepted: int
    first: str
    """The journal entry of its input."""
    last: str
    """Its latest journal entry, once it has ended."""
    previous: str
    """The session's run before it."""
    turn: Literal["active", "inbox"]
    """Whether it has its session, or waits in line. A delayed or ended run has neither."""
    status: Literal["done", "failed", "cancelled"]
    """Set when it ends."""
    ended: int
    result: str
    """The journal entry of the marker that holds its answer."""
    next: StepSpec
    """The step to start when the present round of steps is complete."""
    key: str
    """The hash of the user's key."""
    fingerprint: str
    """What a second use of the key must agree on."""
    owner: str
    """The hash of its principal."""
    tenant: str
    """The hash of its tenant, if that is not the principal."""
    batch: str
    """The hash of its batch's name."""
    labels: list[str]
    """The hash of each name with its value."""
    priority: int
    debounce: int
    """For how long its session must have had no more such inputs, before it starts."""
    quiet: int
    """When that time is over, if none has come."""
    paused: bool
    """No step of it, or of its descendants, starts."""
    deadline: int
    budget: Budget
    budgeted: bool
    """It or an ancestor has a budget."""
    agents_budget: bool
    """The budget is its agent's, which a retry reads again."""
    parent: str
    root: str
    """The top run of its tree."""
    depth: int
    """How many ancestors it has."""
    operation: str
    """The parent's operation that started it."""
    starter: str
    """The run whose `ctx.start` made it. It is the top of a tree of its own."""
    stop: Literal["failed", "cancelled"]
    """The status that it will end with, once nothing of it can still act."""
    cause: str
    """Why it stopped, if not for the reason in its payload `error`."""
    detail: str
    interrupt: bool
    """Its running steps, and its descendants', are to be taken from their workers."""
    compensate: bool
    """Its effects are to be undone."""
    undone: int
    """How many compensations it has started. Once this is set it cannot be retried."""
    sorted: bool
    """Its effects are listed in the order in which they finished."""
    steered: list[str]
    """The inputs that are to join its next round."""
    joined: str
    """The run that it joined, and that answers for it."""
    guests: list[str]
    """The inputs that joined it with signals in their mailboxes."""
    giving_back: int
    """How many of its stopped steps have signals that the backlog has yet to give back."""
    unreceived: int
    """Once it has ended: how many signals were sent to it that no wait took."""
    incomplete: Literal["cut", "empty"]
    """What is amiss with its answer."""
    last_token: str
    """The latest request of an operator, so that a resend is recognised."""
    importing: bool
    """It was imported, and its steps are not back in their places yet."""


class ApprovalRequest(TypedDict):
    """A step's latest request for approval."""

    digest: str
    """The hash of the arguments that it covers."""
    asked: int
    due: NotRequired[int]
    decision: NotRequired[Literal["approved", "edited", "denied", "expired"]]
    """An `edited` one is approved once a worker has validated the new arguments. The first release asks again."""
    entry: NotRequired[str]
    """Of an `edited` one's decision."""


class Notice(TypedDict, total=False):
    """The event that a notice's task is told of."""

    event: Required[str]
    id: str
    """For `approve`, `answer` or `resolve`."""
    run: Required[str]
    handler: Required[str]
    status: str
    step_handler: str
    queue: str
    cause: str
    detail: str
    attachments: str
    """Which parts of the run's result are files."""
    incomplete: Literal["cut", "empty"]


class Acceptable(TypedDict):
    """A mismatch at which an operator may accept what is stored."""

    operation: str
    digest: NotRequired[str]
    """Of the operation in the new code. It is missing for a patch that the code lacks."""


class LoanRequest(TypedDict):
    id: str
    asked: int
    granted: NotRequired[bool]


class Permit(TypedDict):
    """Lets a partition of a cluster use a key or a business key whose home is another."""

    id: str
    since: str
    """Since when the name has been reserved for this partition."""
    cut_as: str | None
    """The idempotency key of a call that was interrupted under this business key before then."""


class Step(TypedDict, total=False):
    """A field of the hash steps:RUN. It is deleted when the step's marker is written."""

    run: Required[str]
    id: Required[str]
    handler: Required[str]
    queue: Required[str]
    session: str
    root: str
    """The top run of its tree, if that is another."""
    tenant: str
    """The hash of the tenant or the principal with whom it takes turns."""
    priority: int
    """Its run's."""
    keeps: bool
    """It is the first step of a rerun, which has the payload `rerun:given`."""
    unrouted: bool
    """No worker had declared its handler's queue when it was made."""
    routed: bool
    """Its queue is the one that its handler had then, and no producer's choice."""
    parent: str
    """The step in whose tool it is nested."""
    caller: str
    """The harness that called it."""
    harness: bool
    delegates: bool
    inner: bool
    """Its tool has made durable operations, and so has memos."""
    seen: int
    """How many records of observations its tool has, as the fields seen:N beside the memos."""
    progressed: float
    """How many operations its tool had come to at the latest `ctx.progress`."""
    acceptable: Acceptable
    notice: Notice

    place: Place
    """`inbox`: until its turn. `nested`: until its parent's tool comes to it. `stopped`: kept for a retry."""
    since: int
    """When it came to this place."""
    due: int
    """When its timer fires."""
    job: str
    """The id of its RQ job."""
    origin: str
    """The RQ queue of that job."""
    missing: int
    """When the sweep first found its job in no queue."""
    group: str
    """While it is parked: its cause and handler."""
    wait: Literal["inner", "approval", "question", "effect", "document", "limit", "archive", "pause"]
    """What it waits for, beside any timer."""
    asked_in: str
    """It is a question. This is the session of its tree's top run."""
    paused_by: str
    """The run whose pause it waits out."""
    behind: str
    """The step that owned the business key that it waits for, or 'the archive' of another partition."""
    awaited_effect: str
    """The hash of that key."""
    awaited_document: str
    """The hash of the document that it waits for, or 'workspace'."""
    next_owner: str
    """A business key for which it was woken. It wakes the next waiter when it leaves its place."""
    next_writer: str
    """The same for a document."""
    needs: int
    """The format that a worker must read to run it."""
    unseen: str
    """Signals have come since its tool was last entered. Their memos have this mark too."""
    unseen_since: int
    """The mark holds only while this equals `since`."""
    unknown_since: int
    """Since when no live worker has known its handler."""
    awaits: str
    """The MCP server that keeps the live workers from knowing it, or '' if its agent is left out. It does not park."""

    attempt: Required[int]
    """How many attempts have started."""
    fence: str
    """The token of the request that started the latest attempt. Only its reports count."""
    intent: str
    """The journal entry of that attempt's intent."""
    replay: str
    """The policy under which it started: 'safe' or 'never'."""
    mode: Literal["screen", "reconcile", "report"]
    """What it is claimed for if not to be called: its precheck, its reconciler, or to be reported as uncertain."""
    resumed: bool
    """Its next start goes on with the same attempt."""
    holder: str
    """The worker process that runs it."""
    stock: bool
    """A stock RQ worker popped its job."""
    waited: int
    """For how long it was queued before this attempt."""
    streams: bool
    """The attempt has live deltas."""
    writes: list[str]
    """The documents that the attempt holds."""
    rewritten: bool
    """A hook or an approver has changed its input. The payload `original` has it as it is before the hook."""
    edits: str
    """The entries of the decisions whose edits it has taken, with commas between them."""

    failures: int
    """Attempts that count against its retry policy."""
    checks: int
    """The same for its reconciler."""
    unusable: int
    """How many responses of no use its current model has given."""
    cause: str
    """Why its latest attempt had no result."""
    detail: str
    cut: bool
    """An attempt was interrupted, and so may have had an effect."""
    lane: Literal["suspect", "alone", "sole"]
    """How far it is kept apart from other steps, after its process died."""
    deaths: int
    """Processes that died while it ran alone."""
    host_losses: int
    """Workers that were lost while it was their sole such step."""
    on_uncertain: str
    reconcile: bool
    """It has a reconciler."""
    doubted: str
    """The fence of the attempt whose outcome is unknown."""
    suspected: Literal["suspect", "alone", "sole"]
    """The lane that it goes back to if that attempt had no effect."""
    process: str
    """The identity of that attempt's process, if it may be alive."""
    spawned: str
    """What an attempt has started that may still act. lib/steps/remains.lua has its form."""
    dead_at: int
    """From when that attempt cannot act any more."""
    checked_at: int
    """When the latest check of its reconciler began."""

    approval: ApprovalRequest
    requests: int
    """How many requests for approval it has made."""
    effect: str
    """The hash of the business key that it owns."""
    acts_as: str
    """The idempotency key of an interrupted call with that business key, which it takes over."""
    undo: str
    """The handler of its compensation."""
    undoes: str
    """The step whose effect it undoes."""
    attachments: str
    """Which parts of that step's result are files."""

    gate: str
    """The gate in whose line it waits."""
    limit: str
    """That gate's limit in words."""
    slots: list[str]
    """Set once it has passed its gates: those whose slots it holds. On a cluster, the ids of its loans."""
    asked: str
    """The loan that it waits for."""
    unconfirmed: str
    """A loan whose lender must be told when the step starts."""
    tries: dict[str, LoanRequest]
    """The loans that its running attempt has asked for, by the hash of their gates."""
    model: ModelGates
    """The gates that held it back, which its next claim must pass."""
    model_key: str
    """The model whose gates it has passed."""
    cooling: bool
    """Some model was in its pause after a 429 when it started."""
    requested: str
    """The fence of the harness's attempt that has made a model request."""

    imported: str
    """The export that it came from, if its run has too many steps to import in one script."""
    deadline: int
    """Only in an export: the deadline of its running attempt."""
    expired: bool
    """Only when it is read: its request for approval, or its question, has run out."""
    paused: bool
    """Only when it is read: its queue is paused."""
    suspended: bool
    """Only when it is read: RQ is suspended."""
    lacks: str
    """Only when it is read: why a live process left its agent out."""


class Memo(TypedDict, total=False):
    """A field of the hash inner:RUN:STEP: how one operation of a tool stands."""

    digest: Required[str]
    """Of its kind and input, which must be the same at every entry."""
    also: str
    """Another digest that has been found or accepted to mean the same."""
    kind: Literal["sleep", "signal"]
    """Of a wait, which is matched by this alone."""
    at: int
    """When it finished."""
    entry: str
    """The journal entry with its result."""
    failed: bool
    attempt: int
    """The attempts of its nested step, once that has ended."""
    due: int
    """When a sleep or a wait ends."""
    withdrawn: bool
    """The wait takes no signal."""
    mailbox: str
    """The run or the session to which its signal was sent."""
    receipt: str
    """When that was sent, and its key's hash."""
    unseen: str
    """Its step's mark, if the signal came while the tool was not running."""
    name: str
    """The hash of that signal's name."""
    handler: str
    """Of its children."""
    step_input: bool
    """Their first step takes the input, as a task's does."""
    total: int
    limit: int
    """How many run at a time."""
    loaded: int
    """How many of their inputs have been stored."""
    started: int
    ended: int
    child: str
    """The id of an only child."""


class Undoable(TypedDict):
    """An item of the list undo:RUN: a finished step whose effect can be undone."""

    run: str
    id: str
    session: str
    entry: str
    """Its marker."""
    handler: str
    """Of its compensation."""
    queue: str
    effect: NotRequired[str]
    stamp: NotRequired[str]
    """When it finished, in microseconds."""


class Zombie(TypedDict):
    """An attempt that went silent, and may still be at work."""

    deadline: int
    process: NotRequired[str]


class Task(TypedDict, total=False):
    """A field of the hash tasks:ROOT: work that a script had no time to finish."""

    kind: Required[str]
    """state/lua/lib/runs/catch_up.lua lists them."""
    run: str
    step: str
    cursor: str
    """How far its scan has come."""
    left: list[str]
    """The rest of the page before that cursor."""
    of_steps: bool
    """Those are steps, each as RUN:STEP."""
    steps: list[str]
    """The calls that are left to queue."""
    at: int
    """When a requeue was asked for."""
    cause: str
    """Why nested steps are interrupted."""
    detail: str
    zombie: Zombie
    unseen: str
    """The mark of the signals to give back."""
    again: bool
    """Another pass is needed."""
    length: int
    """Of the list that is being sorted."""


STORED = (Run, Step, Memo, Policy, Undoable, Task)

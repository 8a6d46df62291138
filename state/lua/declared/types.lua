---@meta
-- Written by scripts/declare_lua.py from the declarations in Python. Run `make format` after changing those.

---@alias Payload integer The place of a payload among a call's arguments. See `call.payload`.

---@class AbortFields
---@field cause string
---@field error Payload
---@field output? Payload
---@field evidence? Payload
---@field cut boolean
---@field cool? string
---@field cool_for number

-- A mismatch at which an operator may accept what is stored.
---@class Acceptable
---@field operation string
---@field digest? string Of the operation in the new code. It is missing for a patch that the code lacks.

---@class Accepted

---@class AcceptedFields
---@field run? string|false The run that stands for the input. It is an earlier one if the key, or this very call, was seen before.
---@field fingerprint? string|false
---@field refusal? 'busy'|'foreign'|'unreserved'|false Why there is no such run: the session has an active one or is another principal's, or the key must first be reserved for this partition.
---@field permit? string|false The id to reserve it with.

-- A step's latest request for approval.
---@class ApprovalRequest
---@field digest string The hash of the arguments that it covers.
---@field asked number
---@field due? number
---@field decision? 'approved'|'edited'|'denied'|'expired' An `edited` one is approved once a worker has validated the new arguments. The first release asks again.
---@field entry? string Of an `edited` one's decision.

---@class Arrival

---@class ArrivalFields
---@field layout string|false
---@field move string|false

-- An agent that a process cannot run yet, because it has not listed the tools of an MCP server.
---@class Awaited
---@field agent string
---@field server string Empty if the process has left the agent out for good, because its machine lacks something.
---@field why string

---@class BackOffFields
---@field cause string
---@field error Payload
---@field output? Payload
---@field evidence? Payload
---@field cut boolean
---@field cool? string
---@field cool_for number
---@field delay number
---@field counted number
---@field unusable? number

---@class BatchCounts

---@class BatchCountsFields
---@field total number|false
---@field done number|false
---@field failed number|false
---@field cancelled number|false

---@class BatchPage

---@class BatchPageFields
---@field counts BatchCounts|false
---@field ended? string[]|false The next of its runs, in the order in which they ended.

---@class Beat

---@class BeatFields
---@field unregistered? string[]|false The holders whose leases had run out.
---@field hung? string[]|false The holders that did not report a step past its deadline.
---@field interrupted? Interrupted[]|false
---@field lane_depths? any[]|false
---@field time any|false The timers' clock.
---@field more boolean|false Work is left, so the next beat is due now.
---@field others? string[]|false Some holders of other workers, which were subscribed at their last beat.
---@field has_runs? boolean|false Whether the partition may have anything to sweep.
---@field next_tick? any|false When the first of the partition's stored schedules is due.

---@class Begun

---@class BegunFields
---@field binding string|false The namespace's.
---@field versions? any[]|false By session, for those that may go.

-- Limits for a run together with its descendants.
---@class Budget
---@field tokens? number
---@field nano_dollars? number
---@field steps? number

---@class CatalogFields
---@field handler string
---@field queue? string
---@field policy Policy
---@field subscriptions? table<string, string>

---@class Checked

---@class CheckedFields
---@field problems? string[]|false
---@field unfinished? string[]|false The steps that were looked at, each as RUN:STEP.
---@field rest? string|false What is left, to pass back.

-- A parked step, as an operator saw it.
---@class Chosen
---@field step string
---@field attempt number
---@field since number

---@class Claimed

---@class ClaimedFields
---@field registered boolean|false False if the holder's lease has run out.
---@field leases? Granted[]|false
---@field ask_again_in? any|false
---@field backlog? boolean|false The script left work for `maintenance.catch_up`.

---@class Collected

---@class CollectedFields
---@field messages? string[]|false
---@field lent_until number|false
---@field again_in? any|false

---@class CommitFields
---@field result Payload
---@field hash? string Of the result, unless that is encrypted.
---@field ok boolean
---@field excerpt? Payload
---@field spawn? StepSpec[]
---@field next? StepSpec
---@field edits? DocumentEdit[]
---@field files? FilesEdit[]
---@field observed? string
---@field attachments? string
---@field incomplete? string
---@field handed? string
---@field restarts? boolean

---@class CompactedFields
---@field checkpoint Payload

-- What model requests have cost.
---@class Counters
---@field input_tokens number
---@field output_tokens number
---@field nano_dollars number
---@field requests number
---@field unpriced number Requests to a model with no known price.
---@field cache_read_tokens? number
---@field cache_write_tokens? number
---@field reasoning_tokens? number

---@class DeclaredSchedule

---@class DeclaredScheduleFields
---@field name string|false
---@field handler string|false
---@field due number|false
---@field last_run? string|false

---@class Delivered

---@class DeliveredFields
---@field problems? string[]|false
---@field again_in? any|false When the partition that took them next needs a relay.

---@class Departure

---@class DepartureFields
---@field state 'empty'|'here'|'moving'|'moved'|false
---@field move string|false The id of its latest move: the server's own part, a dash, and that try's.
---@field turn number|false Of the latest command that began, took up or aborted a move.
---@field workers? string[]|false Those that kept the move from beginning.

---@class DocumentEdit
---@field document string The hash of its name.
---@field revision number The one that the edit was made from.
---@field value Payload
---@field change Payload

---@class DueSchedules

---@class DueSchedulesFields
---@field schedules? StoredSchedule[]|false
---@field time any|false
---@field seen any|false Since when workers have been firing the due schedules without a break.
---@field next_look? any|false

-- How another partition uses a business key.
---@class Elsewhere
---@field partition number
---@field state string 'owned', 'done', 'erased', or 'missing' if its result is.
---@field by string The step that owns it, or the run that did it.
---@field marker string
---@field result Payload
---@field excerpt Payload

---@class Entries

---@class EntriesFields
---@field entries? StoredEntry[]|false
---@field looked_at number|false How many of the ids.

---@class Erasure

---@class ErasureFields
---@field changed boolean|false The session is not as it was read, and was left alone.
---@field move? string|false Settles its rows in the archive.

---@class Expired

---@class ExpiredFields
---@field session string|false
---@field head string|false Its last entry when it was found to be past its retention.

---@class FailFields
---@field cause string
---@field error Payload
---@field output? Payload
---@field evidence? Payload
---@field cut boolean
---@field cool? string
---@field cool_for number
---@field culprits string[]
---@field park_as? string

-- Names one attempt.
---@class Fence
---@field run string
---@field step string
---@field fence string

---@class FilesEdit
---@field volume string
---@field base string The entry that the change was made from.
---@field whole boolean It holds the whole tree.
---@field change Payload
---@field summary Payload

---@class FoundSchedule

---@class FoundScheduleFields
---@field stored StoredSchedule|false
---@field time any|false
---@field known? string[]|false Those of the `handlers` that a worker has declared.

---@class Granted

-- A step as it starts, with the payloads that its attempt needs.
---@class GrantedFields
---@field record string|false
---@field context? string|false What the run was submitted with.
---@field input? string|false The first lease of a nested step has neither, since its worker has both.
---@field memos? number|false The size of its tool's hash of memos.
---@field documents? any[]|false The session's, if its handler reads any.
---@field checkpoint? string|false For a model request: the entry at which the session's context starts.
---@field model? string|false For a model request: the model that the session was given.
---@field tail? StoredEntry[]|false For a model request that a commit handed over: the journal, from the entry that the commit named.
---@field error? string|false Of the attempt that a step in a special mode follows up.
---@field output? string|false The partial output of that attempt.
---@field given? string|false A refusal's note, the result that a compensation takes back, or a notice's reason.
---@field handed? string|false For a model request: as in a `Commit`.
---@field kept? string|false For the first step of a rerun.

---@class Head

---@class HeadFields
---@field entry string|false The session's last, or ''.
---@field version? number|false In the archive.
---@field format number|false

---@class Heads

---@class HeadsFields
---@field binding? string|false The namespace's binding to its archive, if it has one.
---@field heads? Head[]|false

---@class HeldBackFields
---@field model ModelGates

-- A session of an export, with some or all of its runs and business keys.
---@class ImportedPart
---@field session string
---@field export string
---@field runs ImportedRun[]
---@field effects string[]

---@class ImportedRun
---@field id string
---@field key? string

---@class IndexPage

---@class IndexPageFields
---@field cursor string|false '0' at the end.
---@field ids? string[]|false

---@class Interrupted

-- A step that was taken back from its process.
---@class InterruptedFields
---@field queue string|false
---@field handler string|false
---@field will_retry boolean|false

---@class JournalPage

---@class JournalPageFields
---@field entries? StoredEntry[]|false
---@field more boolean|false

---@class Kept

---@class KeptFields
---@field binding string|false
---@field versions? number[]|false For each move, the version whose rows must stay, or 0.

---@class KeyStage

---@class KeyStageFields
---@field needed string|false
---@field accepted string|false As in `KeyUse`, with commas between the ids.
---@field in_the_way? string[]|false The workers that kept the stage from being taken.

---@class KnownMemo

---@class KnownMemoFields
---@field operation string|false
---@field digest string|false Or the kind of a wait.
---@field state 'done'|'failed'|'due'|'wait'|'sleeping'|'ask'|false 'sleeping' is a timer that is not due. If it belongs to a wait for a signal, that wait has no listener yet. With 'ask', the tool must ask about the operation itself.
---@field entry? string|false The journal entry with its result.
---@field error? string|false
---@field at? number|false When it finished.
---@field total? number|false Of its children.

---@class Lane

-- A queue, or one of its lanes for interrupted steps. `QueueInfo` says what its counts mean.
---@class LaneFields
---@field name string|false
---@field queued number|false
---@field limited number|false
---@field delayed number|false
---@field running number|false
---@field due number|false
---@field head_since? number|false When the job at its head was made.
---@field timer_lag number|false
---@field paused boolean|false

-- One limit on steps, across all workers.
---@class Limit
---@field id string Leaves out the numbers, so that old and new code share it in a deploy.
---@field what string The limit in words.
---@field concurrency? number
---@field rate? number
---@field per? number The period of `rate`.
---@field per_tenant? boolean
---@field cooling? boolean It is the pause after a 429.

-- A worker as `rq info` shows it.
---@class Listing
---@field name string
---@field hostname string
---@field pid number

---@class LivePage

---@class LivePageFields
---@field entries? StoredEntry[]|false
---@field streams? Stream[]|false
---@field more boolean|false
---@field run? string|false The reader's run, or else the session's active one.
---@field progress? string|false That run's.
---@field now? number|false The server's time.

---@class LoanRequest
---@field id string
---@field asked number
---@field granted? boolean

-- A field of the hash inner:RUN:STEP: how one operation of a tool stands.
---@class Memo
---@field digest string Of its kind and input, which must be the same at every entry.
---@field also? string Another digest that has been found or accepted to mean the same.
---@field kind? 'sleep'|'signal' Of a wait, which is matched by this alone.
---@field at? number When it finished.
---@field entry? string The journal entry with its result.
---@field failed? boolean
---@field attempt? number The attempts of its nested step, once that has ended.
---@field due? number When a sleep or a wait ends.
---@field withdrawn? boolean The wait takes no signal.
---@field mailbox? string The run or the session to which its signal was sent.
---@field receipt? string When that was sent, and its key's hash.
---@field unseen? string Its step's mark, if the signal came while the tool was not running.
---@field name? string The hash of that signal's name.
---@field handler? string Of its children.
---@field step_input? boolean Their first step takes the input, as a task's does.
---@field total? number
---@field limit? number How many run at a time.
---@field loaded? number How many of their inputs have been stored.
---@field started? number
---@field ended? number
---@field child? string The id of an only child.

---@class MemoPage

---@class MemoPageFields
---@field cursor string|false '0' at the end.
---@field memos? KnownMemo[]|false

---@class Migration

---@class MigrationFields
---@field format number|false The namespace's.
---@field is_unchanged boolean|false The session was still as it had been read, and so was migrated.

-- What holds a model's requests back.
---@class ModelGates
---@field key string Names the model together with its credential.
---@field limits? Limit[]
---@field attempts? number After this many failures a step falls back to another model.

-- A journal entry that belongs to no run. One of the type 'context' is where the next fold starts.
---@class NewEntry
---@field type string
---@field reason? string
---@field data Payload

---@class NoTraceFields
---@field settle number
---@field gone boolean The call's process had ended before this check began.
---@field ended boolean So had the processes that it started.
---@field delay? number

---@class NoteFields
---@field said Payload For the run's journal.
---@field logged Payload The same, shortened, for the log.
---@field bulk? string

-- The event that a notice's task is told of.
---@class Notice
---@field event string
---@field id? string For `approve`, `answer` or `resolve`.
---@field run string
---@field handler string
---@field status? string
---@field step_handler? string
---@field queue? string
---@field cause? string
---@field detail? string
---@field attachments? string Which parts of the run's result are files.
---@field incomplete? 'cut'|'empty'

---@class OperationFields
---@field run string
---@field step string
---@field fence string
---@field id string
---@field digest string
---@field wait? 'sleep'|'signal'
---@field is_same? boolean
---@field after? string

---@class ParkFields
---@field cause string
---@field error Payload
---@field output? Payload
---@field evidence? Payload
---@field cut boolean
---@field cool? string
---@field cool_for number
---@field acceptable? Acceptable

-- Lets a partition of a cluster use a key or a business key whose home is another.
---@class Permit
---@field id string
---@field since string Since when the name has been reserved for this partition.
---@field cut_as? string The idempotency key of a call that was interrupted under this business key before then.

---@class Piece

-- Some or all of one key.
---@class PieceFields
---@field name string|false
---@field kind 'hash'|'list'|'set'|false
---@field items? string[]|false

-- What a worker's code says of one handler.
---@class Policy
---@field replay string 'safe' or 'never'.
---@field on_uncertain string 'hold' or 'report'.
---@field timeout number
---@field screen? boolean Each call is prechecked: it has a hook, a business key or an approval.
---@field reconcile? boolean
---@field undo? string The handler of its compensation.
---@field reads? boolean Its leases carry the session's documents.
---@field writes? string[] The documents' hashes, and the workspace, that only one step at a time may write.
---@field converses? boolean It is an agent, whose leases carry the session's checkpoint and model.
---@field harness? boolean
---@field team? table<string, boolean> The agents to which its sessions can be handed, directly or not.
---@field delegates? boolean It is an agent in another's tools, and does nothing but run that agent as a child.
---@field budget? Budget
---@field limits? Limit[]
---@field model? ModelGates Those of an agent's first model, if that is known before the step runs.
---@field tenants? boolean The worker has limits for tenants.

---@class PrecheckFields
---@field effect? string
---@field erased? Payload The result to give if that of the first call with this business key is gone.
---@field erased_hash? string
---@field input? Payload
---@field edited? Payload
---@field problem? Payload
---@field arguments? Payload
---@field digest? string
---@field expires_in? number
---@field permit? Permit
---@field elsewhere? Elsewhere

---@class Process

---@class ProcessFields
---@field holder string|false
---@field worker string|false
---@field queues any|false
---@field lease number|false
---@field started number|false
---@field lease_ends number|false
---@field running number|false
---@field awaited any|false

---@class Progress

-- How far an operation has come.
---@class ProgressFields
---@field state 'done'|'failed'|'due'|'run'|'more'|'queued'|'running'|'wait'|'held'|'mismatch'|'deep'|false `due`: its time is up. `run`: its step has started. `more`: ask again. `queued`, `running`: a harness's call is. `wait`: not in this attempt. `held`: by a model's limit. `mismatch`: its input differs. `deep`: too nested.
---@field event? string|false When it is done: the marker, or the event of a signal that was received.
---@field payload? string|false Its result, or its error.
---@field lease? Granted|false
---@field offset? number|false How many of its children's inputs are stored.
---@field at? number|false When it finished, by the timers' clock.

---@class Reindexed

---@class ReindexedFields
---@field added number|false
---@field last? string|false Unless that was the end.

---@class Released

---@class ReleasedFields
---@field interrupted? Interrupted[]|false
---@field more boolean|false The holder has steps left.
---@field passed? number|false How many of its steps were left to it.

-- What comes with every outcome.
---@class Report
---@field run string
---@field step string
---@field fence string
---@field attempt number
---@field intent string The journal entry from which to look for an earlier copy of this report.
---@field holder string
---@field token string
---@field usage? Counters
---@field chain? string[] The holder's queues, if it may start a successor or a prechecked call.
---@field folded? string The last entry of the session that the holder has read.

---@class Reservation

---@class ReservationFields
---@field partition number|false
---@field version? string|false None at the name's home, which needs no reservation.
---@field since? string|false
---@field cut_as? string|false

---@class Result

---@class ResultFields
---@field state 'done'|'going'|'unclear'|false It is unclear if only the whole run can tell.
---@field handler? string|false
---@field marker? string|false
---@field result? string|false

-- The field `state` of the hash run:RUN.
---@class Run
---@field id string
---@field session string The hash of its session's id.
---@field handler string
---@field accepted? number
---@field first? string The journal entry of its input.
---@field last? string Its latest journal entry, once it has ended.
---@field previous? string The session's run before it.
---@field turn? 'active'|'inbox' Whether it has its session, or waits in line. A delayed or ended run has neither.
---@field status? 'done'|'failed'|'cancelled' Set when it ends.
---@field ended? number
---@field result? string The journal entry of the marker that holds its answer.
---@field next? StepSpec The step to start when the present round of steps is complete.
---@field key? string The hash of the user's key.
---@field fingerprint? string What a second use of the key must agree on.
---@field owner? string The hash of its principal.
---@field tenant? string The hash of its tenant, if that is not the principal.
---@field batch? string The hash of its batch's name.
---@field labels? string[] The hash of each name with its value.
---@field priority? number
---@field debounce? number For how long its session must have had no more such inputs, before it starts.
---@field quiet? number When that time is over, if none has come.
---@field paused? boolean No step of it, or of its descendants, starts.
---@field deadline? number
---@field budget? Budget
---@field budgeted? boolean It or an ancestor has a budget.
---@field agents_budget? boolean The budget is its agent's, which a retry reads again.
---@field parent? string
---@field root? string The top run of its tree.
---@field depth? number How many ancestors it has.
---@field operation? string The parent's operation that started it.
---@field starter? string The run whose `ctx.start` made it. It is the top of a tree of its own.
---@field stop? 'failed'|'cancelled' The status that it will end with, once nothing of it can still act.
---@field cause? string Why it stopped, if not for the reason in its payload `error`.
---@field detail? string
---@field interrupt? boolean Its running steps, and its descendants', are to be taken from their workers.
---@field compensate? boolean Its effects are to be undone.
---@field undone? number How many compensations it has started. Once this is set it cannot be retried.
---@field sorted? boolean Its effects are listed in the order in which they finished.
---@field steered? string[] The inputs that are to join its next round.
---@field joined? string The run that it joined, and that answers for it.
---@field guests? string[] The inputs that joined it with signals in their mailboxes.
---@field giving_back? number How many of its stopped steps have signals that the backlog has yet to give back.
---@field unreceived? number Once it has ended: how many signals were sent to it that no wait took.
---@field incomplete? 'cut'|'empty' What is amiss with its answer.
---@field last_token? string The latest request of an operator, so that a resend is recognised.
---@field importing? boolean It was imported, and its steps are not back in their places yet.

---@class ScheduleChange
---@field id string
---@field replaces string
---@field state? ScheduleState None leaves it as it is.
---@field look_at number
---@field input? TickInput

-- Times are in milliseconds.
---@class ScheduleState
---@field revision string Each write has a new one, and names the one that it replaces.
---@field handler string
---@field due number The first tick that has been neither fired nor skipped.
---@field partition number Where its runs go.
---@field queue? string
---@field owner? string The hash of its principal.
---@field session? string The hash of its session.
---@field scope? ScopeFields The confines of the token that made it, which hold for each tick.
---@field tick? number The latest tick that was fired or skipped.
---@field run? string Of the latest tick that fired.
---@field run_partition? number
---@field sending? Sending
---@field imported? string The export or the move that it came from.

---@class ScopeFields
---@field owner? string The hash of the principal.
---@field handlers? table<string, boolean>

---@class SeedReview

---@class SeedReviewFields
---@field is_unused boolean|false
---@field head string|false
---@field mark string|false
---@field users? string[]|false Those whose grace is over, each followed by its score.

-- A tick on its way to another partition.
---@class Sending
---@field run string
---@field tick number
---@field following number

---@class Setback

---@class SetbackFields
---@field kind 'failing'|'unknown'|false
---@field handler string|false
---@field step string|false As RUN:STEP.

---@class Settled

---@class SettledFields
---@field late boolean|false The attempt had lost its step, so its outcome is only kept as evidence.
---@field successor? Granted|false
---@field backlog? boolean|false The script left work for `maintenance.catch_up`.
---@field parked? boolean|false

---@class Share

-- What one partition has of a bulk action.
---@class ShareFields
---@field bulk string|false
---@field serial number|false
---@field size number|false
---@field runs? string[]|false

---@class SnapshotPage

---@class SnapshotPageFields
---@field head string|false
---@field binding? string|false
---@field entries? StoredEntry[]|false
---@field pieces? Piece[]|false
---@field rest? string|false What is left of the keys, to pass back.
---@field has_backlog boolean|false One of the runs is between two states.

-- A field of the hash steps:RUN. It is deleted when the step's marker is written.
---@class Step
---@field run string
---@field id string
---@field handler string
---@field queue string
---@field session? string
---@field root? string The top run of its tree, if that is another.
---@field tenant? string The hash of the tenant or the principal with whom it takes turns.
---@field priority? number Its run's.
---@field keeps? boolean It is the first step of a rerun, which has the payload `rerun:given`.
---@field unrouted? boolean No worker had declared its handler's queue when it was made.
---@field routed? boolean Its queue is the one that its handler had then, and no producer's choice.
---@field parent? string The step in whose tool it is nested.
---@field caller? string The harness that called it.
---@field harness? boolean
---@field delegates? boolean
---@field inner? boolean Its tool has made durable operations, and so has memos.
---@field seen? number How many records of observations its tool has, as the fields seen:N beside the memos.
---@field progressed? number How many operations its tool had come to at the latest `ctx.progress`.
---@field acceptable? Acceptable
---@field notice? Notice
---@field place? 'inbox'|'queued'|'delayed'|'waiting'|'running'|'nested'|'uncertain'|'parked'|'stopped'|'unreadable' `inbox`: until its turn. `nested`: until its parent's tool comes to it. `stopped`: kept for a retry.
---@field since? number When it came to this place.
---@field due? number When its timer fires.
---@field job? string The id of its RQ job.
---@field origin? string The RQ queue of that job.
---@field missing? number When the sweep first found its job in no queue.
---@field group? string While it is parked: its cause and handler.
---@field wait? 'inner'|'approval'|'question'|'effect'|'document'|'limit'|'archive'|'pause' What it waits for, beside any timer.
---@field asked_in? string It is a question. This is the session of its tree's top run.
---@field paused_by? string The run whose pause it waits out.
---@field behind? string The step that owned the business key that it waits for, or 'the archive' of another partition.
---@field awaited_effect? string The hash of that key.
---@field awaited_document? string The hash of the document that it waits for, or 'workspace'.
---@field next_owner? string A business key for which it was woken. It wakes the next waiter when it leaves its place.
---@field next_writer? string The same for a document.
---@field needs? number The format that a worker must read to run it.
---@field unseen? string Signals have come since its tool was last entered. Their memos have this mark too.
---@field unseen_since? number The mark holds only while this equals `since`.
---@field unknown_since? number Since when no live worker has known its handler.
---@field awaits? string The MCP server that keeps the live workers from knowing it, or '' if its agent is left out. It does not park.
---@field attempt number How many attempts have started.
---@field fence? string The token of the request that started the latest attempt. Only its reports count.
---@field intent? string The journal entry of that attempt's intent.
---@field replay? string The policy under which it started: 'safe' or 'never'.
---@field mode? 'screen'|'reconcile'|'report' What it is claimed for if not to be called: its precheck, its reconciler, or to be reported as uncertain.
---@field resumed? boolean Its next start goes on with the same attempt.
---@field holder? string The worker process that runs it.
---@field stock? boolean A stock RQ worker popped its job.
---@field waited? number For how long it was queued before this attempt.
---@field streams? boolean The attempt has live deltas.
---@field writes? string[] The documents that the attempt holds.
---@field rewritten? boolean A hook or an approver has changed its input. The payload `original` has it as it is before the hook.
---@field edits? string The entries of the decisions whose edits it has taken, with commas between them.
---@field failures? number Attempts that count against its retry policy.
---@field checks? number The same for its reconciler.
---@field unusable? number How many responses of no use its current model has given.
---@field cause? string Why its latest attempt had no result.
---@field detail? string
---@field cut? boolean An attempt was interrupted, and so may have had an effect.
---@field lane? 'suspect'|'alone'|'sole' How far it is kept apart from other steps, after its process died.
---@field deaths? number Processes that died while it ran alone.
---@field host_losses? number Workers that were lost while it was their sole such step.
---@field on_uncertain? string
---@field reconcile? boolean It has a reconciler.
---@field doubted? string The fence of the attempt whose outcome is unknown.
---@field suspected? 'suspect'|'alone'|'sole' The lane that it goes back to if that attempt had no effect.
---@field process? string The identity of that attempt's process, if it may be alive.
---@field spawned? string What an attempt has started that may still act. lib/steps/remains.lua has its form.
---@field dead_at? number From when that attempt cannot act any more.
---@field checked_at? number When the latest check of its reconciler began.
---@field approval? ApprovalRequest
---@field requests? number How many requests for approval it has made.
---@field effect? string The hash of the business key that it owns.
---@field acts_as? string The idempotency key of an interrupted call with that business key, which it takes over.
---@field undo? string The handler of its compensation.
---@field undoes? string The step whose effect it undoes.
---@field attachments? string Which parts of that step's result are files.
---@field gate? string The gate in whose line it waits.
---@field limit? string That gate's limit in words.
---@field slots? string[] Set once it has passed its gates: those whose slots it holds. On a cluster, the ids of its loans.
---@field asked? string The loan that it waits for.
---@field unconfirmed? string A loan whose lender must be told when the step starts.
---@field tries? table<string, LoanRequest> The loans that its running attempt has asked for, by the hash of their gates.
---@field model? ModelGates The gates that held it back, which its next claim must pass.
---@field model_key? string The model whose gates it has passed.
---@field cooling? boolean Some model was in its pause after a 429 when it started.
---@field requested? string The fence of the harness's attempt that has made a model request.
---@field imported? string The export that it came from, if its run has too many steps to import in one script.
---@field deadline? number Only in an export: the deadline of its running attempt.
---@field expired? boolean Only when it is read: its request for approval, or its question, has run out.
---@field paused? boolean Only when it is read: its queue is paused.
---@field suspended? boolean Only when it is read: RQ is suspended.
---@field lacks? string Only when it is read: why a live process left its agent out.

-- A step that has yet to be created.
---@class StepSpec
---@field id string
---@field handler string
---@field queue string
---@field input? Payload

---@class StoredBelow

-- Steps are RUN:STEP.
---@class StoredBelowFields
---@field held? string[]|false Parked or uncertain.
---@field asking? string[]|false For approval or an answer.
---@field all_held number|false How many are held in the whole tree, for its top run.

---@class StoredCounters

-- As `records.Counters`, from the fields of a run's or a session's hash.
---@class StoredCountersFields
---@field input_tokens number|false
---@field output_tokens number|false
---@field nano_dollars number|false
---@field requests number|false
---@field unpriced number|false
---@field cache_read_tokens number|false
---@field cache_write_tokens number|false
---@field reasoning_tokens number|false

---@class StoredEntry

-- A journal entry as it is in its stream.
---@class StoredEntryFields
---@field id string|false
---@field run string|false
---@field event string|false JSON, which Lua writes.
---@field data string|false
---@field extra string|false Like `data`, users' content. docs/reference/format.md says what each holds for each event.

---@class StoredFleet

---@class StoredFleetFields
---@field time number|false
---@field pending number|false
---@field waiting? any[]|false For 'parked', 'uncertain', 'approval' and 'question'.
---@field ended? any[]|false The runs that ever ended, by status.
---@field lanes? Lane[]|false
---@field processes? Process[]|false
---@field memory string|false The text of INFO memory.
---@field messages number|false To other partitions, that are due or under way.
---@field is_moving boolean|false

---@class StoredGroup

---@class StoredGroupFields
---@field id string|false Its cause and its handler, with a space between them.
---@field size number|false
---@field since number|false
---@field latest string|false Its latest step, as RUN:STEP.
---@field latest_at number|false

---@class StoredRun

-- All but `record`, `context` and `counters` are those of its `host`, if it has one.
---@class StoredRunFields
---@field record string|false
---@field host? string|false The run that it joined.
---@field context string|false
---@field error string|false
---@field counters StoredCounters|false
---@field behind? string|false The session's active run, while this one waits in line.
---@field steps? StoredStep[]|false With some of its descendants' that need an operator.
---@field cursor string|false Of the next page of its steps, or '0'.
---@field has_backlog boolean|false
---@field progress string|false
---@field marker string|false
---@field result string|false

---@class StoredSchedule

---@class StoredScheduleFields
---@field id string|false The hash of its name.
---@field revision string|false Empty if the state is missing or unreadable.
---@field state string|false
---@field content string|false
---@field look_at? number|false When a worker is next to look at it.

---@class StoredSchedules

---@class StoredSchedulesFields
---@field schedules? StoredSchedule[]|false
---@field more boolean|false

---@class StoredSession

---@class StoredSessionFields
---@field head string|false Its last journal entry, or ''.
---@field counters StoredCounters|false
---@field payload string|false Of the document that was asked for.
---@field revision string|false

---@class StoredSetbacks

---@class StoredSetbacksFields
---@field found? Setback[]|false
---@field unseen number|false The queued, delayed and running steps that were not looked at.
---@field paused? string[]|false The runs that one of the latest actions paused, and that still are.
---@field unrestored number|false The sessions that have been wanted from the archive for some seconds.

---@class StoredStep

---@class StoredStepFields
---@field record string|false
---@field error string|false
---@field output string|false
---@field input string|false While it awaits approval, its final arguments.
---@field more string|false What its tool's branches wait for, or else what its reconciler last said.
---@field served boolean|false A live process serves its queue.

---@class Stream

---@class StreamFields
---@field name string|false Of a running attempt, as RUN:STEP@INTENT.
---@field batches? string[]|false The deltas that the reader has yet to see.

---@class Stretch

-- A position is a time in 14 digits, ':' and an id.
---@class StretchFields
---@field positions? string[]|false Those that match.
---@field last? string|false The last one looked at, unless the list has ended.

-- `Run` says what most of these mean.
---@class SubmissionFields
---@field run string
---@field session string
---@field handler string
---@field fingerprint string
---@field key? string
---@field owner? string
---@field tenant? string
---@field batch? string
---@field labels? string[]
---@field priority? number
---@field debounce? number
---@field budget? Budget
---@field part_of? string
---@field scope? ScopeFields
---@field queue? string
---@field busy? string
---@field delay? number
---@field at? number
---@field deadline_in? number
---@field deadline_at? number
---@field input Payload
---@field step_input boolean Its first step takes the input, as a task's does.
---@field context Payload
---@field kept? Payload

---@class Survey

---@class SurveyFields
---@field cursor? string|false None if no pass is due.
---@field idle? string[]|false Sessions to archive.
---@field expired? Expired[]|false
---@field moves? string[]|false To settle.

---@class SuspendFields
---@field operations Payload Their ids, with spaces between them. There may be too many to decode in one script.
---@field waits Payload

---@class Swept

---@class SweptFields
---@field repaired number|false How many steps were put back.
---@field pass_ended boolean|false
---@field page number|false How much of a full page of runs it had before it, in percent.

-- A field of the hash tasks:ROOT: work that a script had no time to finish.
---@class Task
---@field kind string state/lua/lib/runs/catch_up.lua lists them.
---@field run? string
---@field step? string
---@field cursor? string How far its scan has come.
---@field left? string[] The rest of the page before that cursor.
---@field of_steps? boolean Those are steps, each as RUN:STEP.
---@field steps? string[] The calls that are left to queue.
---@field at? number When a requeue was asked for.
---@field cause? string Why nested steps are interrupted.
---@field detail? string
---@field zombie? Zombie
---@field unseen? string The mark of the signals to give back.
---@field again? boolean Another pass is needed.
---@field length? number Of the list that is being sorted.

---@class TickInput
---@field submission SubmissionFields
---@field unless_unfinished? string The last tick's run, if ticks may not overlap.
---@field scope? ScopeFields

---@class TickPermit
---@field id string
---@field run string
---@field input? TickInput Only to deliver it.

---@class Ticked

---@class TickedFields
---@field latest any|false The time of the schedule's latest tick.
---@field verdict 'fired'|'overlap'|'none'|false
---@field run? string|false Of the latest tick that fired.

---@class Trimmed
---@field id string
---@field values string[] The references of the large values that go with the entry.

-- An item of the list undo:RUN: a finished step whose effect can be undone.
---@class Undoable
---@field run string
---@field id string
---@field session string
---@field entry string Its marker.
---@field handler string Of its compensation.
---@field queue string
---@field effect? string
---@field stamp? string When it finished, in microseconds.

---@class Use

---@class UseFields
---@field state 'free'|'run'|'owned'|'done'|'erased'|'missing'|false A key has a 'run'. The others are a business key's, which is 'missing' if its result is.
---@field by? string|false The run, or the step that owns it. If it is free, the idempotency key of a call that was interrupted.
---@field fingerprint? string|false
---@field marker? string|false
---@field result? string|false
---@field excerpt? string|false

---@class Verdict

-- What became of a decision.
---@class VerdictFields
---@field state 'ok'|'missing'|'decided'|'settled'|'withdrawn'|false 'decided' by someone before, 'settled' by the attempt itself, or 'withdrawn' because its run stopped.
---@field first? string|false The decision that was made before.
---@field note? string|false Its note.

---@class VolumeChange

---@class VolumeChangeFields
---@field entry string|false
---@field change string|false

---@class VolumePage

---@class VolumePageFields
---@field changes? VolumeChange[]|false
---@field earlier? string|false The next entry to read. It is '' after one that holds the whole tree, and None if an entry is missing.

---@class Waiting

---@class WaitingFields
---@field steps number|false
---@field since? number|false Of the one that has waited longest.

---@class Withdrawal
---@field operation string
---@field signal string The hash of its name.

---@class WorkspaceNotes

---@class WorkspaceNotesFields
---@field seed string|false The shared seed that was chosen for the session.
---@field disk string|false Tells the session's disks from those of an erased session with the same id.
---@field disk_version string|false Changes whenever a command changes ignored files, on whichever worker.

-- An attempt that went silent, and may still be at work.
---@class Zombie
---@field deadline number
---@field process? string

---@class actions.mark
---@field run? string
---@field session? string

---@class actions.record
---@field action string
---@field note NoteFields
---@field run? string
---@field about string[]
---@field token string

---@class actions.shares
---@field bulks string[]
---@field count number
---@field after? string

---@class client.amend
---@field session string
---@field new boolean
---@field idle boolean
---@field source? string
---@field inherited? string[]
---@field permit? string
---@field entries? NewEntry[]
---@field model? Payload
---@field handed? string
---@field seed? string
---@field edits? DocumentEdit[]
---@field files? FilesEdit[]
---@field token string

---@class client.compensated
---@field handlers string[]

---@class client.find_submission
---@field submission SubmissionFields

---@class client.signal
---@field name string
---@field label Payload
---@field payload Payload
---@field run? string
---@field session? string
---@field key? string
---@field token string

---@class client.submit
---@field submission SubmissionFields
---@field permit? Permit

---@class lifecycle.arrive
---@field stage 'ask'|'begin'|'take over'|'finish'
---@field move? string
---@field turn? number
---@field page? Payload[][]
---@field any_layout boolean
---@field any_key boolean

---@class lifecycle.clear
---@field any_layout boolean
---@field any_key boolean

---@class lifecycle.erase
---@field session string
---@field head string
---@field forked? string
---@field token string
---@field staged number
---@field items Payload[]

---@class lifecycle.forget_actions
---@field ids string[]

---@class lifecycle.halt
---@field runs string[]

---@class lifecycle.import_check
---@field part ImportedPart

---@class lifecycle.import_place
---@field part ImportedPart
---@field token string
---@field names string[]
---@field active? string
---@field is_last boolean
---@field reserved string[]
---@field permits table<string, Permit>

---@class lifecycle.import_start
---@field run string
---@field export string

---@class lifecycle.leave
---@field stage 'ask'|'begin'|'finish'|'abort'
---@field turn? number
---@field token string
---@field any_key boolean
---@field any_format boolean

---@class lifecycle.migrate
---@field stage 'ask'|'begin'|'session'|'finish'
---@field format? number
---@field session? string
---@field head? string
---@field page? Payload[][]

---@class lifecycle.move_begin
---@field sessions string[]
---@field binding string
---@field idle number
---@field rested table<string, boolean>

---@class lifecycle.move_finish
---@field session string
---@field version string
---@field head string
---@field idle number
---@field watched string[]
---@field kept string[]
---@field finished string[]

---@class lifecycle.move_settle
---@field moves string[]
---@field done? number[]

---@class lifecycle.reindex
---@field after? string

---@class lifecycle.request_restore
---@field sessions string[]
---@field later boolean

---@class lifecycle.restore
---@field session string
---@field version string
---@field page Payload[][]
---@field offset number
---@field is_last boolean

---@class lifecycle.retain
---@field name? string
---@field keep? string

---@class lifecycle.rewrite
---@field session string
---@field first string
---@field page Payload[][]
---@field offset number
---@field head? string

---@class lifecycle.set_keys
---@field stage 'ask'|'accept'|'insist'|'retire'
---@field any_key boolean

---@class lifecycle.stage
---@field page Payload[][]
---@field staged_seconds number

---@class lifecycle.survey
---@field idle? number
---@field cursor? string

---@class lifecycle.unstage
---@field token string

---@class lifecycle.wanted

---@class lifecycle.write
---@field page Payload[][]

---@class maintenance.beat
---@field holders string[]
---@field lease number
---@field interval number
---@field queues string[]
---@field listed_as? Listing
---@field is_thorough boolean
---@field is_watching boolean

---@class maintenance.catch_up

---@class maintenance.expect_tick
---@field schedule string
---@field handler string
---@field at number

---@class maintenance.register
---@field holder string
---@field worker string
---@field lease number
---@field unknown_grace number
---@field queues string[]
---@field catalog CatalogFields[]
---@field tenant_limits? table<string, Limit[]>
---@field awaited? Awaited[]

---@class maintenance.release
---@field holder string
---@field cause string
---@field detail? string

---@class maintenance.sweep
---@field patience number

---@class maintenance.take_back
---@field holder string
---@field passed number

---@class maintenance.tick
---@field schedule string
---@field at? number
---@field submission? SubmissionFields
---@field alone boolean

---@class maintenance.touch
---@field any_layout boolean
---@field any_key boolean
---@field any_format boolean

---@class maintenance.unlist
---@field name string
---@field queues string[]

---@class nested.ask
---@field operation OperationFields
---@field input Payload
---@field unanswered Payload
---@field delay? number
---@field at? number

---@class nested.call
---@field operation OperationFields
---@field handler string
---@field queue string
---@field input Payload
---@field timeout number

---@class nested.children
---@field operation OperationFields
---@field total number
---@field limit number
---@field handler string
---@field step_input boolean
---@field context Payload
---@field offset? number
---@field items Payload[]

---@class nested.observe
---@field lease Fence
---@field number number
---@field record string
---@field withdrawn Withdrawal[]

---@class nested.start
---@field operation OperationFields
---@field input Payload
---@field submission SubmissionFields
---@field result CommitFields

---@class nested.step
---@field operation OperationFields
---@field input Payload
---@field replay string
---@field reconcile boolean
---@field timeout number
---@field handler? string
---@field on_uncertain? string
---@field model? ModelGates
---@field token string

---@class nested.wait
---@field operation OperationFields
---@field delay? number
---@field at? number
---@field signal? string

---@class operator.accept
---@field run string
---@field step string
---@field attempt number
---@field note NoteFields
---@field token string

---@class operator.answer
---@field run string
---@field step string
---@field attempt number
---@field answer CommitFields
---@field note NoteFields
---@field token string

---@class operator.cancel
---@field run string
---@field compensate boolean
---@field unstarted boolean
---@field reason Payload
---@field note NoteFields
---@field token string

---@class operator.decide
---@field run string
---@field step string
---@field request number
---@field decision string
---@field is_edited boolean
---@field note NoteFields
---@field token string

---@class operator.discard
---@field run string
---@field step Chosen
---@field reason Payload
---@field note NoteFields
---@field token string

---@class operator.pause
---@field queue string
---@field paused boolean
---@field note NoteFields
---@field is_known boolean
---@field token string

---@class operator.pause_run
---@field run string
---@field paused boolean
---@field note NoteFields
---@field token string

---@class operator.requeue
---@field run string
---@field steps Chosen[]
---@field is_noted boolean
---@field note NoteFields
---@field token string

---@class operator.resolve
---@field run string
---@field step string
---@field attempt number
---@field decision string
---@field outcome? CommitFields
---@field note NoteFields
---@field token string

---@class operator.retry
---@field run string
---@field note NoteFields
---@field parked_only boolean
---@field budget? Budget
---@field token string

---@class operator.skip_time
---@field seconds number
---@field token string

---@class partitions.adopt
---@field settings string
---@field any_layout boolean
---@field any_key boolean

---@class partitions.collect
---@field delivered table<string, number>
---@field stalls? table<string, number>
---@field any_key boolean

---@class partitions.deliver
---@field messages string[]
---@field any_key boolean

---@class partitions.list_fork
---@field source string
---@field fork string
---@field token string

---@class partitions.open
---@field any_layout boolean

---@class partitions.permit_fork
---@field source string
---@field fork string
---@field permit? string

---@class partitions.request_name
---@field name string

---@class partitions.reserve
---@field name string
---@field partition number
---@field vacated? string
---@field cut_as? string

---@class partitions.reserved_for
---@field name string

---@class partitions.settings
---@field any_layout boolean

---@class partitions.unlist_fork
---@field source string
---@field fork string
---@field forked string

---@class partitions.vacate
---@field name string
---@field since? string
---@field cut_as? string

---@class queries.actions
---@field count number
---@field before? string

---@class queries.attention
---@field index string
---@field limit number
---@field after? string
---@field scope? ScopeFields
---@field group? string
---@field cause? string
---@field latest? number
---@field session? string

---@class queries.batch
---@field batch string
---@field offset number

---@class queries.check_indexes
---@field rest? string

---@class queries.check_runs
---@field runs string[]
---@field rest? string

---@class queries.documents
---@field session string

---@class queries.entries
---@field session string
---@field ids string[]

---@class queries.groups

---@class queries.has_run
---@field run string

---@class queries.heads
---@field sessions string[]

---@class queries.index
---@field index 'active'|'holders'|'sessions'|'moves'|'session'|'owned'|'forks'|'keys'|'attention'
---@field of string
---@field cursor string

---@class queries.is_unfinished
---@field run string

---@class queries.journal
---@field session string
---@field since string
---@field last? string
---@field count number
---@field whole boolean
---@field files boolean

---@class queries.list
---@field limit number
---@field before? string
---@field name? string
---@field handlers? table<string, boolean>
---@field status? string
---@field places? table<string, boolean>
---@field scope? ScopeFields
---@field since? number
---@field till? number
---@field batch? string
---@field session? string
---@field owner? string
---@field tenant? string
---@field key? string
---@field labels string[]
---@field parent? string
---@field top boolean

---@class queries.live
---@field session string
---@field since string
---@field seen table<string, number>
---@field run? string

---@class queries.memos
---@field lease Fence
---@field session string
---@field is_harness boolean
---@field cursor string

---@class queries.observations
---@field lease Fence
---@field first number
---@field last number

---@class queries.overview
---@field memory boolean

---@class queries.result
---@field run string

---@class queries.runs
---@field runs string[]
---@field result boolean
---@field inputs boolean
---@field only? table<string, string[]>
---@field cursor? string

---@class queries.scope
---@field scope ScopeFields
---@field run? string
---@field session? string

---@class queries.session
---@field session string
---@field document? string

---@class queries.snapshot
---@field session string
---@field names string[]
---@field since? string
---@field rest? string

---@class queries.unfinished
---@field steps string[]

---@class queries.volume
---@field session string
---@field volume string
---@field at? string
---@field known string

---@class schedules.advance
---@field changes ScheduleChange[]

---@class schedules.deliver
---@field ticks TickPermit[]

---@class schedules.due
---@field place number

---@class schedules.find
---@field id string
---@field handlers string[]

---@class schedules.is_foreign
---@field session string
---@field owner? string
---@field scope? ScopeFields

---@class schedules.page
---@field by? 'owner'|'session'
---@field of? string
---@field after string
---@field count number

---@class schedules.permit
---@field ticks TickPermit[]

---@class schedules.put
---@field id string
---@field replaces string
---@field state ScheduleState
---@field content Payload

---@class schedules.recall
---@field ticks TickPermit[]

---@class schedules.remove
---@field id string
---@field revision string

---@class surveys.below
---@field run string

---@class surveys.setbacks
---@field most number

---@class surveys.standings
---@field runs string[]

---@class surveys.ticks
---@field most number

---@class worker.back_off
---@field report Report
---@field outcome BackOffFields

---@class worker.claim
---@field holder string
---@field token string
---@field serial number
---@field limit number
---@field process string
---@field queues string[]
---@field lane? string
---@field job? string

---@class worker.commit
---@field report Report
---@field outcome CommitFields

---@class worker.compact
---@field report Report
---@field outcome CompactedFields

---@class worker.fail
---@field report Report
---@field outcome FailFields

---@class worker.give_back_steps
---@field holder string
---@field attempts string[]

---@class worker.held
---@field holder string

---@class worker.hold_back
---@field report Report
---@field outcome HeldBackFields

---@class worker.mark_uncertain
---@field report Report
---@field outcome AbortFields

---@class worker.may_count
---@field lease Fence

---@class worker.not_done
---@field report Report
---@field outcome NoTraceFields

---@class worker.note_remains
---@field lease Fence
---@field holder string
---@field remains? string
---@field must_hold boolean

---@class worker.output
---@field lease Fence
---@field output? Payload

---@class worker.park
---@field report Report
---@field outcome ParkFields

---@class worker.pass_model
---@field lease Fence
---@field model ModelGates

---@class worker.precheck
---@field report Report
---@field outcome PrecheckFields

---@class worker.progress
---@field lease Fence
---@field report Payload
---@field reached number

---@class worker.revoked
---@field holder string

---@class worker.show
---@field sessions string[]
---@field messages Payload[]

---@class worker.stream
---@field lease Fence
---@field output? Payload
---@field batches Payload[]
---@field offset number
---@field shown Payload

---@class worker.suspend
---@field report Report
---@field outcome SuspendFields

---@class worker.trim
---@field lease Fence
---@field head string
---@field entries Trimmed[]

---@class workspaces.due_seeds
---@field seeds string[]

---@class workspaces.hold_seed
---@field seed string
---@field user string
---@field grace number
---@field digest string
---@field files? FilesEdit
---@field token string

---@class workspaces.note
---@field session string
---@field seed? string
---@field disk? string
---@field disk_version? string

---@class workspaces.review_seed
---@field seed string
---@field gone table<string, string>

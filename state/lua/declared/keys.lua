-- Written by scripts/declare_lua.py from the declarations in Python. Run `make format` after changing those.
local call = require('lib.core.call')

local keys = {}

keys.FORMAT = '1'

function keys.meta() return call.prefix .. 'meta' end
function keys.routes() return call.prefix .. 'routes' end
function keys.active() return call.prefix .. 'active' end
function keys.uncertain() return call.prefix .. 'uncertain' end
function keys.holders() return call.prefix .. 'holders' end
function keys.holder(id) return call.prefix .. 'holder:' .. id end
function keys.held(id) return call.prefix .. 'held:' .. id end
function keys.key(id) return call.prefix .. 'key:' .. id end
function keys.run(id) return call.prefix .. 'run:' .. id end
function keys.steps(id) return call.prefix .. 'steps:' .. id end
function keys.session(id) return call.prefix .. 'session:' .. id end
function keys.inbox(id) return call.prefix .. 'inbox:' .. id end
function keys.journal(id) return call.prefix .. 'journal:' .. id end
function keys.values(id) return call.prefix .. 'values:' .. id end
function keys.approvals() return call.prefix .. 'approvals' end
function keys.deadlines() return call.prefix .. 'deadlines' end
function keys.schedules() return call.prefix .. 'schedules' end
function keys.subscriptions() return call.prefix .. 'subscriptions' end
function keys.inner(id) return call.prefix .. 'inner:' .. id end
function keys.children(id) return call.prefix .. 'children:' .. id end
function keys.halted(id) return call.prefix .. 'halted:' .. id end
function keys.attention(id) return call.prefix .. 'attention:' .. id end
function keys.undo(id) return call.prefix .. 'undo:' .. id end
function keys.effect(id) return call.prefix .. 'effect:' .. id end
function keys.effect_waiters(id) return call.prefix .. 'effect_waiters:' .. id end
function keys.signals(id) return call.prefix .. 'signals:' .. id end
function keys.listeners(id) return call.prefix .. 'listeners:' .. id end
function keys.signal_keys(id) return call.prefix .. 'signal_keys:' .. id end
function keys.sent(id) return call.prefix .. 'sent:' .. id end
function keys.revoked(id) return call.prefix .. 'revoked:' .. id end
function keys.about(id) return call.prefix .. 'about:' .. id end
function keys.docs(id) return call.prefix .. 'docs:' .. id end
function keys.writers(id) return call.prefix .. 'writers:' .. id end
function keys.doc_waiters(id) return call.prefix .. 'doc_waiters:' .. id end
function keys.deltas(id) return call.prefix .. 'deltas:' .. id end
function keys.streaming(id) return call.prefix .. 'streaming:' .. id end
function keys.runs() return call.prefix .. 'runs' end
function keys.runs_by(id) return call.prefix .. 'runs_by:' .. id end
function keys.batch(id) return call.prefix .. 'batch:' .. id end
function keys.batch_counts(id) return call.prefix .. 'batch_counts:' .. id end
function keys.batch_ended(id) return call.prefix .. 'batch_ended:' .. id end
function keys.parked() return call.prefix .. 'parked' end
function keys.parked_groups() return call.prefix .. 'parked_groups' end
function keys.parked_group(id) return call.prefix .. 'parked_group:' .. id end
function keys.actions() return call.prefix .. 'actions' end
function keys.ticks() return call.prefix .. 'ticks' end
function keys.window(id) return call.prefix .. 'window:' .. id end
function keys.line(id) return call.prefix .. 'line:' .. id end
function keys.held_back() return call.prefix .. 'held_back' end
function keys.gates(id) return call.prefix .. 'gates:' .. id end
function keys.gate_line(id) return call.prefix .. 'gate_line:' .. id end
function keys.gate_rounds(id) return call.prefix .. 'gate_rounds:' .. id end
function keys.gate_queues(id) return call.prefix .. 'gate_queues:' .. id end
function keys.slots(id) return call.prefix .. 'slots:' .. id end
function keys.starts(id) return call.prefix .. 'starts:' .. id end
function keys.cooling(id) return call.prefix .. 'cooling:' .. id end
function keys.archived_runs() return call.prefix .. 'archived_runs' end
function keys.wanted() return call.prefix .. 'wanted' end
function keys.wanted_by(id) return call.prefix .. 'wanted_by:' .. id end
function keys.moves() return call.prefix .. 'moves' end
function keys.staged(id) return call.prefix .. 'staged:' .. id end
function keys.forks(id) return call.prefix .. 'forks:' .. id end
function keys.derived(id) return call.prefix .. 'derived:' .. id end
function keys.retention() return call.prefix .. 'retention' end
function keys.backlog() return call.prefix .. 'backlog' end
function keys.tasks(id) return call.prefix .. 'tasks:' .. id end
function keys.blockers(id) return call.prefix .. 'blockers:' .. id end
function keys.idle(id) return call.prefix .. 'idle:' .. id end
function keys.signal_index(id) return call.prefix .. 'signal_index:' .. id end
function keys.listener_index(id) return call.prefix .. 'listener_index:' .. id end
function keys.questions() return call.prefix .. 'questions' end
function keys.questions_in(id) return call.prefix .. 'questions_in:' .. id end
function keys.paused(id) return call.prefix .. 'paused:' .. id end
function keys.urgent(id) return call.prefix .. 'urgent:' .. id end
function keys.urgent_streak(id) return call.prefix .. 'urgent_streak:' .. id end
function keys.borrowed(id) return call.prefix .. 'borrowed:' .. id end
function keys.doc_line(id) return call.prefix .. 'doc_line:' .. id end
function keys.receipts(id) return call.prefix .. 'receipts:' .. id end
function keys.lingering(id) return call.prefix .. 'lingering:' .. id end
function keys.outbox() return call.prefix .. 'outbox' end
function keys.reservation(id) return call.prefix .. 'reservation:' .. id end
function keys.permit(id) return call.prefix .. 'permit:' .. id end
function keys.effect_away(id) return call.prefix .. 'effect_away:' .. id end
function keys.effect_watchers(id) return call.prefix .. 'effect_watchers:' .. id end
function keys.loans() return call.prefix .. 'loans' end
function keys.loans_due() return call.prefix .. 'loans_due' end
function keys.action_lists() return call.prefix .. 'action_lists' end
function keys.action_runs(id) return call.prefix .. 'action_runs:' .. id end
function keys.schedule(id) return call.prefix .. 'schedule:' .. id end
function keys.schedule_names() return call.prefix .. 'schedule_names' end
function keys.schedules_due() return call.prefix .. 'schedules_due' end
function keys.schedules_by(id) return call.prefix .. 'schedules_by:' .. id end
function keys.seeds() return call.prefix .. 'seeds' end
function keys.seed_users(id) return call.prefix .. 'seed_users:' .. id end
function keys.wake(id) return call.prefix .. 'wake:' .. id end
function keys.changed(id) return call.prefix .. 'changed:' .. id end
function keys.halt(id) return call.prefix .. 'halt:' .. id end
function keys.live(id) return call.prefix .. 'live:' .. id end
function keys.relay(id) return call.prefix .. 'relay:' .. id end
function keys.job(id) return call.rq_prefix .. 'job:' .. id end
function keys.queue(id) return call.rq_prefix .. 'queue:' .. id end
function keys.queues() return call.rq_prefix .. 'queues' end
function keys.scheduled(id) return call.rq_prefix .. 'scheduled:' .. id end
function keys.started(id) return call.rq_prefix .. 'wip:' .. id end
function keys.failed(id) return call.rq_prefix .. 'failed:' .. id end
function keys.worker(id) return call.rq_prefix .. 'worker:' .. id end
function keys.workers() return call.rq_prefix .. 'workers' end
function keys.queue_workers(id) return call.rq_prefix .. 'workers:' .. id end
function keys.suspended() return call.rq_prefix .. 'suspended' end

return keys

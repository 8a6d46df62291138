#!lua flags=allow-oom
-- ctx.start: a step whose effect is a new top run. Its intent, that run and its marker are one transition.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local meta = require('lib.core.meta')
local pausing = require('lib.runs.pausing')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local sessions = require('lib.sessions.sessions')
local steps = require('lib.steps.steps')
local submissions = require('lib.runs.submissions')
local values = require('lib.sessions.values')

---@param args nested.start
---@return Progress
return function(args)
  local id, started = args.operation.id, args.submission
  local reply, step, run, memo = memos.enter(args.operation)
  if reply then return reply end
  if memo.failed then return memos.failure(run, id, memo) end
  if run.stop or steps.load(run.id, id) or meta.pauses and pausing.pauser(run) then
    return replies.Progress({ state = 'wait' })
  end

  memo.attempt = (memo.attempt or 0) + 1
  local intent = { type = 'intent', step = id, attempt = memo.attempt, handler = step.handler, replay = 'never' }
  intent.worker, intent.seen = step.holder, step.seen
  journal.record(run, intent, values.keep(run.session, args.input))
  started.owner, started.tenant, started.priority = run.owner, run.tenant, run.priority
  submissions.accept(started, run)
  -- As a fork does, it goes when the session that it came from is erased, and has a retention of its own.
  local source = (run.root and runs.peek(run.root) or run).session
  redis.call('HSET', keys.about(started.session), 'source', source)
  redis.call('HSET', keys.about(source), 'forked', started.run)
  sessions.index_fork('SADD', started.session)

  local marker = { type = 'marker', step = id, attempt = memo.attempt, hash = args.result.hash, ok = true }
  marker.started = started.run
  memo.entry = journal.record(run, marker, values.keep(run.session, args.result.result))
  memos.save(run.id, id, memo)
  return memos.result(run, memo)
end

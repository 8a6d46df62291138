-- What a tool's own steps, waits and calls have come to, kept until the tool's step is complete. An operation's id is
-- that step's id, a dot, and a hash of its name.
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local memos = {}

function memos.step_of(operation_id) return string.match(operation_id, '^(.*)%.') end

function memos.key(run_id, operation_id) return keys.inner(run_id .. ':' .. memos.step_of(operation_id)) end

---@return Memo?
function memos.load(run_id, operation_id)
  local json = redis.call('HGET', memos.key(run_id, operation_id), operation_id)
  return json and cjson.decode(json) or nil
end

---@param memo Memo
local function is_finished(memo) return memo.entry or memo.failed or memo.total and memo.ended == memo.total end

-- The first release did not store the time.
---@param memo Memo
function memos.finished_at(memo) return is_finished(memo) and (memo.at or journal.time_of(memo.entry or '')) or nil end

---@param memo Memo
function memos.save(run_id, operation_id, memo)
  if memo.at or is_finished(memo) then memo.at = is_finished(memo) and (memo.at or clock.timers) or nil end
  redis.call('HSET', memos.key(run_id, operation_id), operation_id, cjson.encode(memo))
end

-- state/model/observations.py says what a record holds.
---@param step Step
function memos.add_observation(step, number, record)
  redis.call('HSET', keys.inner(steps.ref(step)), 'seen:' .. number, record)
  step.seen, step.inner = number, true
  steps.save(step)
end

-- Whether a map has a child that is loaded and may start.
---@param memo Memo
function memos.can_start_child(memo) return memo.started < memo.loaded and memo.started - memo.ended < memo.limit end

-- When the operation can go on, or nothing if that is up to others. `json` is its step's record, if it has one.
---@param memo Memo?
function memos.ready_at(memo, json)
  if not memo or memo.entry or memo.failed then return 0 end
  if memo.total then
    return (memo.ended == memo.total or memo.loaded < memo.total or memos.can_start_child(memo)) and 0 or nil
  end
  if not json then return memo.attempt and 0 or memo.due end
  local nested = journal.decode(json) or {}
  if nested.wait == 'question' then return nested.due end
  return nested.place == 'nested' and (nested.due or 0) or nil
end

---@param memo Memo
---@param operation OperationFields
local function fits(memo, operation)
  if memo.digest == operation.digest or memo.also == operation.digest then return true end
  if memo.kind and memo.kind == operation.wait then return true end
  if not operation.is_same then return false end
  memo.also, memo.kind, memo.at = operation.digest, operation.wait, memos.finished_at(memo)
  memos.save(operation.run, operation.id, memo)
  return true
end

-- The start of every operation inside a tool. Returns the tool's step, its run, the operation's memo and whether that
-- is new, which the caller then saves. Or else returns only the reply.
---@param operation OperationFields
---@return Progress? reply, Step step, Run run, Memo memo, boolean? is_new
function memos.enter(operation)
  local step = steps.held_by(operation)
  local run, memo = runs.load(operation.run), memos.load(operation.run, operation.id)
  local refusal = not (step and run and (memo or not run.stop)) and 'wait'
    or memo and not fits(memo, operation) and 'mismatch'
  ---@cast step Step
  ---@cast run Run
  if refusal then return replies.Progress({ state = refusal }), step, run, { digest = '' } end
  if memo then return memo.entry and memos.result(run, memo), step, run, memo end
  -- A tool that gets further each time is not in a loop of crashes or failures.
  if not step.inner or step.failures or step.deaths or step.host_losses then
    step.inner, step.failures, step.deaths, step.host_losses = true, nil, nil, nil
    steps.save(step)
  end
  return nil, step, run, { digest = operation.digest, kind = operation.wait }, true
end

---@param run Run
---@param memo Memo
function memos.result(run, memo)
  local entry = journal.entry(run.session, memo.entry) or {}
  return replies.Progress({
    state = 'done',
    event = entry.event or '{}',
    payload = values.whole(run.session, entry.data),
    at = memos.finished_at(memo),
  })
end

---@param run Run
---@param memo Memo
function memos.failure(run, operation_id, memo)
  local problem = redis.call('HGET', memos.key(run.id, operation_id), operation_id .. ':error')
  return replies.Progress({ state = 'failed', payload = values.whole(run.session, problem), at = memo.at })
end

return memos

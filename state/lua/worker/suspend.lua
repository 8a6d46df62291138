#!lua flags=allow-oom
-- Every branch of a tool waits, so free its worker. It is entered again when one of them can go on.
--
-- An operation may have changed since the tool asked, so each is looked at again. With more than a page of them, the
-- step is put to sleep first, where any later change wakes it, and further sends of the call look at the rest. If
-- those never come, a timer enters the tool again.
local attempts = require('lib.steps.attempts')
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local interruptions = require('lib.steps.interruptions')
local jobs = require('lib.steps.jobs')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local places = require('lib.steps.places')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local PAGE, UNCHECKED_DELAY = 500, 10000

-- Look at the next page, and keep the earliest time in the bookmark. Returns whether that was the last.
---@param step Step
local function look_again(step, operations)
  local state, ids = call.bookmark, {}
  state.at = state.at or 1
  while #ids < PAGE and state.at <= #operations do
    local id = string.match(operations, '^%S+', state.at)
    ids[#ids + 1], state.at = id, state.at + #id + 1
  end
  budget.spend(#ids)
  local found = ids[1] and redis.call('HMGET', keys.inner(steps.ref(step)), unpack(ids)) or {}
  local records = ids[1] and redis.call('HMGET', keys.steps(step.run), unpack(ids))
  for i, json in ipairs(found) do
    local at = memos.ready_at(json and cjson.decode(json) or nil, records[i])
    if at and at < (state.due or math.huge) then state.due = at end
  end
  return state.at > #operations or state.due and state.due <= clock.timers
end

---@param step Step
---@param run Run
local function sleep(step, run, is_checked)
  local due = call.bookmark.due
  if not is_checked then
    if not call.bookmark.job then places.delay(step, clock.timers + UNCHECKED_DELAY, 'inner') end
    call.bookmark.job = step.job
    if not run.stop then call.again() end
  elseif due and due <= clock.timers then
    places.enqueue(step)
  else
    places.delay(step, due and due - 1, 'inner')
    journal.shrink(run.session)
  end
  return attempts.settled(step, run)
end

---@param args worker.suspend
---@return Settled
return function(args)
  local operations, job = call.payload(args.outcome.operations), call.bookmark.job
  if job then
    local step, run = jobs.step_of(job), runs.load(args.report.run)
    if not (run and step and step.wait) then return replies.Settled({ late = false }) end
    return sleep(step, run, look_again(step, operations))
  end
  local refusal, step, run = attempts.own(args.report)
  if refusal then return refusal end

  interruptions.inside(step, run, 'parent')
  local waits = values.keep(run.session, args.outcome.waits)
  attempts.note_wait(step, run, args.report, waits)
  steps.set_payload(step, 'error', nil)
  steps.set_payload(step, 'waits', waits)
  attempts.acquit(step)
  step.resumed, step.cut, step.cause, step.detail = true, true, nil, nil
  -- A waiting step keeps only what it needs, because there may be very many.
  step.fence, step.intent, step.replay, step.on_uncertain = nil, nil, nil, nil
  return sleep(step, run, look_again(step, operations))
end

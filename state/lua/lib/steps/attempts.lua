-- The fence. Every report of an attempt's end passes through `own` before anything is written.
local attention = require('lib.steps.attention')
local backlog = require('lib.core.backlog')
local cooling = require('lib.steps.cooling')
local interruptions = require('lib.steps.interruptions')
local journal = require('lib.sessions.journal')
local leases = require('lib.steps.leases')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local usage = require('lib.runs.usage')
local values = require('lib.sessions.values')

local attempts = {}

-- An attempt that was given up for dead knows best what happened, until the step is settled or called again.
---@param step Step
---@param report Report|Fence
function attempts.may_report_late(step, report, news)
  if step.place == 'stopped' or step.place == 'inbox' then return false end
  if step.doubted == report.fence then return news ~= nil end
  return news == 'result' and step.fence == report.fence
end

-- Keep what an attempt that lost its step reported, as evidence.
---@param report Report
---@param run Run
function attempts.too_late(report, run, evidence)
  local event =
    { type = 'late', step = report.step, attempt = report.attempt, token = report.token, usage = report.usage }
  local entry = journal.record(run, event, values.keep(run.session, evidence))
  if run.last then
    run.last = entry
    runs.save(run)
  end
  return replies.Settled({ late = true })
end

-- The step and its run, if this attempt may still settle it. Otherwise also the reply: the report was stored before,
-- or it is late. `news` is 'result', or 'no effect' if the attempt is sure of that. A script that `may_resend` itself
-- charges the attempt's usage once it knows that it will not.
---@param report Report
---@return Settled? reply, Step step, Run run
function attempts.own(report, news, evidence, may_resend)
  local run, step = runs.load(report.run), steps.load(report.run, report.step)
  ---@cast step Step
  if not run then
    return replies.Settled({ late = true }), step, run --[[@as Run]]
  end
  if not (step and step.fence == report.fence and step.place == 'running') then
    if journal.find(run, report.intent, report.token, function(event) return event.token == report.token end) then
      return replies.Settled({ late = false, successor = report.chain and leases.taken(report)[1] }), step, run
    elseif not (step and attempts.may_report_late(step, report, news)) then
      usage.charge(run, report.usage)
      return attempts.too_late(report, run, evidence), step, run
    elseif step.doubted == report.fence then
      attention.clear_uncertainty(step)
      step.doubted, step.fence, step.replay = nil, report.fence, 'never'
    end
  end
  if report.usage and not may_resend then usage.charge(run, report.usage) end
  return nil, step, run
end

-- The reply to a report that was stored.
---@param step Step
---@param run Run
function attempts.settled(step, run, successor)
  if run.stop then
    stopping.settle(run, step.id)
    stopping.wind_down(run)
  end
  local grew, parked = meta.backlog and backlog.grew, step.place == 'parked' or nil
  return replies.Settled({ late = false, successor = successor, backlog = grew, parked = parked })
end

---@param step Step
---@param run Run
---@param report Report
function attempts.note_wait(step, run, report, waits)
  journal.record(run, { type = 'waiting', step = step.id, attempt = step.attempt, token = report.token }, waits)
end

-- The process lived to tell of this attempt, so the step is no longer under suspicion.
---@param step Step
function attempts.acquit(step)
  step.lane = nil
  if not step.mode then
    step.deaths, step.host_losses = nil, nil
  end
end

-- Journal an attempt that ended with no result. Returns its error.
---@param step Step
---@param run Run
---@param report Report
---@param abort AbortFields|BackOffFields|FailFields|ParkFields
function attempts.abort(step, run, report, abort)
  if abort.cool then cooling.report(abort.cool, abort.cool_for, step.since) end
  interruptions.inside(step, run, 'parent')
  local problem, output = values.keep(run.session, abort.error), values.keep(run.session, abort.output)
  local event = { type = 'aborted', step = step.id, attempt = step.attempt, mode = step.mode, cause = abort.cause }
  event.token, event.usage = report.token, report.usage
  journal.record(run, event, problem, output)
  attempts.acquit(step)
  local evidence = values.keep(run.session, abort.evidence)
  if step.mode == 'reconcile' then
    if evidence then steps.set_payload(step, 'output', evidence) end
    steps.set_payload(step, 'check', problem)
    return problem
  end
  step.cause, step.detail = abort.cause, nil
  steps.set_payload(step, 'error', problem)
  steps.set_payload(step, 'output', evidence or output)
  -- A safe tool may have acted in any attempt. A `never` tool speaks for the only one that could have.
  if not step.mode then step.cut = step.replay == 'safe' and (step.cut or abort.cut) or nil end
  return problem
end

return attempts

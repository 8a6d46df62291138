-- Start the task that the app has named for an event, in the same transition as the event itself.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local sessions = require('lib.sessions.sessions')
local steps = require('lib.steps.steps')
local turns = require('lib.runs.turns')
local values = require('lib.sessions.values')

local notices = {}

---@param run Run
---@param about { event: string, id: string?, step: Step?, subject: string?, attachments: string?, reason: string? }
function notices.send(run, about)
  local step = about.step or {}
  local stored = meta.setting(keys.subscriptions(), run.handler)
    or step.cause == 'unknown' and meta.setting(keys.subscriptions(), '*')
  local handler = stored and cjson.decode(stored)[about.event]
  if not handler then return end
  budget.spend(12)
  -- Scripts have no randomness. The clock keeps ids apart even if a restore sets the counter back.
  local number = redis.call('HINCRBY', keys.meta(), 'notices', 1) * call.partitions + call.partition
  local serial = string.format('%012x%08x', clock.now, number % 2 ^ 31)
  -- As long as any other session's id.
  local session = serial .. string.sub(run.session, 1, 12)
  sessions.derive(session, handler, run.session)
  ---@type Notice
  local notice = { event = about.event, id = about.id, run = run.id, handler = run.handler, status = run.status }
  notice.step_handler, notice.queue, notice.attachments = step.handler, step.queue, about.attachments
  notice.cause, notice.detail = step.cause or run.cause, step.detail or run.detail
  notice.incomplete = run.status == 'done' and run.incomplete or nil
  local first = turns.accept({ id = 'run_' .. serial, session = session, handler = handler, owner = run.owner }, {
    input = values.copy(run.session, session, about.subject),
    context = values.copy(run.session, session, redis.call('HGET', keys.run(run.id), 'context')),
    step_input = true,
    notice = notice,
  })
  steps.set_payload(first, 'given', values.copy(run.session, session, about.reason))
end

return notices

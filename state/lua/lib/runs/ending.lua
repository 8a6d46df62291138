-- The one way in which a run ends: done, failed or cancelled, joined to another, or erased.
local backlog = require('lib.core.backlog')
local channels = require('lib.core.channels')
local children = require('lib.runs.children')
local clock = require('lib.core.clock')
local indexes = require('lib.core.indexes')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local notices = require('lib.runs.notices')
local pausing = require('lib.runs.pausing')
local runs = require('lib.runs.runs')
local signals = require('lib.runs.signals')
local turns = require('lib.runs.turns')

local ending = {}

---@param run Run
local function notify(run)
  local result, attachments
  if run.status == 'done' then
    result, attachments = journal.result(run.session, run.result)
  end
  for _, event in ipairs({ 'ended', not run.parent and 'finished' or nil }) do
    pcall(notices.send, run, {
      event = event,
      subject = result,
      attachments = attachments,
      reason = redis.call('HGET', keys.run(run.id), 'error'),
    })
  end
end

-- Returns the ancestor that is stopping and waited only for this run, if any. The caller winds it down.
---@param run Run
---@param start Starter? For the steps of the session's next run.
function ending.finish(run, status, start)
  local turn, id = run.turn, run.id
  if run.paused then pausing.resume(run) end
  run.status, run.ended, run.turn, run.steered = status, clock.now, nil, nil
  run.stop, run.compensate, run.interrupt = nil, nil, nil
  local has_lists = redis.call('EXISTS', keys.undo(id), keys.signals(id), keys.listeners(id)) > 0
  -- The signals of an input that joined are its host's.
  if (has_lists or run.guests) and not run.joined then signals.close(run) end
  if not run.joined then
    local recorded, entry = pcall(journal.record, run, { type = 'ended', status = status, unreceived = run.unreceived })
    run.last = recorded and entry or nil
  end
  runs.save(run)
  indexes.remove(keys.active(), id)
  if run.deadline then redis.call('ZREM', keys.deadlines(), id) end
  runs.list_as_ended(run)
  channels.announce(keys.changed(id))

  -- Its host answers for an input that joined, and nobody is to hear of a run that is erased.
  local is_told = not run.joined and run.cause ~= 'erased'
  local parent = is_told and run.parent and runs.load(run.parent)
  local ancestor = parent and children.report(run, parent)
  if is_told then indexes.count(keys.meta(), 'ended:' .. status) end
  if is_told and meta.setting(keys.subscriptions(), run.handler) then notify(run) end

  -- A child that is still handing its effects over keeps their list.
  if has_lists and not backlog.has(run, 'report_to_parent') then redis.call('UNLINK', keys.undo(id)) end
  if turn == 'active' then turns.pass_on(run.session, start) end
  if turn == 'inbox' then turns.leave_line(run) end
  return ancestor or nil
end

return ending

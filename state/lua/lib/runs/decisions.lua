-- An operator decides on an attempt, or on a request for approval, once.
local journal = require('lib.sessions.journal')
local replies = require('declared.replies')
local values = require('lib.sessions.values')

local decisions = {}

-- The run's event of this kind about a step, whose `field` is `number`.
---@param run Run
function decisions.event(run, kind, step_id, field, number)
  return journal.find(
    run,
    run.first,
    '"' .. kind .. '"',
    function(event) return event.type == kind and event.step == step_id and event[field] == number end
  )
end

-- The reply to give if it has been decided: by this very call, or by an earlier one.
---@param run Run
function decisions.earlier(run, token, ...)
  local first, said = decisions.event(run, ...)
  if not first then return nil end
  if first.token == token then return replies.Verdict({ state = 'ok' }) end
  return replies.Verdict({ state = 'decided', first = first.decision, note = values.whole(run.session, said) })
end

return decisions

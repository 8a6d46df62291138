-- A session that was handed over has the agents' names, from the one that was addressed to the one that has it now.
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local places = require('lib.steps.places')

local handoffs = {}

function handoffs.store(session, handed)
  if not string.find(handed, ' ', 1, true) then return redis.call('HDEL', keys.about(session), 'handed') end
  redis.call('HSET', keys.about(session), 'handed', handed)
end

-- They count only for a run that was addressed to the first of them.
---@param run Run?
function handoffs.of_run(run, handed)
  return run and 'agent:' .. string.match(handed, '^%S*') == run.handler and handed or nil
end

-- Give a run's first request to the agent that has the session, if the app still has that. Returns whether it did.
---@param step Step
---@param run Run
function handoffs.reroute(step, run, handed)
  local handler = handoffs.of_run(run, handed) and 'agent:' .. string.match(handed, '%S+$')
  local queue = handler and meta.setting(keys.routes(), handler)
  if not queue or handler == step.handler then return false end
  places.leave(step)
  step.handler, step.queue, step.model = handler, step.routed and queue or step.queue, nil
  places.enqueue(step)
  return true
end

return handoffs

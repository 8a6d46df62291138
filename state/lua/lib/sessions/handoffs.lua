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

-- Give a run's first request to the agent that has the session, if that is still in the team. Returns whether it did.
---@param step Step
---@param run Run
function handoffs.reroute(step, run, team)
  local handed = redis.call('HGET', keys.about(run.session), 'handed')
  local name = handed and handoffs.of_run(run, handed) and string.match(handed, '%S+$')
  if not (name and team[name]) then return false end
  places.leave(step)
  step.handler, step.model = 'agent:' .. name, nil
  step.queue = step.routed and meta.setting(keys.routes(), step.handler) or step.queue
  places.enqueue(step)
  return true
end

return handoffs

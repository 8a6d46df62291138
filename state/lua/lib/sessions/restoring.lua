-- The steps that wait for a session to come back from the archive.
local budget = require('lib.core.budget')
local channels = require('lib.core.channels')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local steps = require('lib.steps.steps')
local watchers = require('lib.partitions.watchers')

local restoring = {}

-- Returns whether it is a new request.
function restoring.request(session)
  local is_new = redis.call('ZADD', keys.wanted(), 'NX', clock.now, session) == 1
  if is_new then channels.announce(keys.wake('')) end
  return is_new
end

---@param step Step
function restoring.wait_for(step, session)
  places.delay(step, nil, 'archive')
  redis.call('SADD', keys.wanted_by(session), steps.ref(step))
  restoring.request(session)
end

-- While some are left the request stands, so that a worker comes back for them.
function restoring.wake_waiters(session)
  while not budget.is_spent() do
    local ref = redis.call('SPOP', keys.wanted_by(session))
    if not ref then return redis.call('ZREM', keys.wanted(), session) end
    local run_id, step_id = steps.split(ref)
    if run_id == 'effect' then watchers.tell(step_id) end
    places.wake(run_id, step_id, 'archive')
    budget.spend(8)
  end
  restoring.request(session)
end

return restoring

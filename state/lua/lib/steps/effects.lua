-- A business key names an effect across runs. Its hash has `owner` while a step is at it, and then the `session` and
-- `entry` of that step's marker.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local steps = require('lib.steps.steps')
local watchers = require('lib.partitions.watchers')

local effects = {}

-- Once the effect is done its waiters no longer compete, so several go on at a time.
local AT_ONCE = 10

-- The step gives up its key, as done if `entry` is its marker.
---@param step Step
function effects.release(step, entry)
  local effect = step.effect
  if not effect then return end
  redis.call('HDEL', keys.effect(effect), 'owner')
  if step.undoes then
    if entry then redis.call('HDEL', keys.effect(effect), 'session', 'entry', 'cut_as', 'erased') end
  elseif entry then
    redis.call('HSET', keys.effect(effect), 'session', step.session, 'entry', entry)
    redis.call('HDEL', keys.effect(effect), 'cut_as')
  elseif step.cut then
    -- A safe tool may repeat itself only under the idempotency key that it was interrupted with.
    redis.call('HSET', keys.effect(effect), 'cut_as', step.acts_as or steps.ref(step))
  end
  step.effect = nil
  if call.partitions > 1 then watchers.tell(effect) end
  for _ = 1, entry and not step.undoes and AT_ONCE or 1 do
    if not places.offer_effect(effect) then return end
    budget.spend(8)
  end
end

return effects

-- A business key names an effect across runs. Its hash has `owner` while a step is at it, and then the
-- `session` and `entry` of that step's marker.
--include places

-- The step gives up its key, as done if `entry` is its marker. Those who wait for the key look again.
local function settle_effect(step, entry)
  if not step.effect then return end
  local effect, waiters = key.effect .. step.effect, key.effect_waiters .. step.effect
  redis.call('HDEL', effect, 'owner')
  if step.undoes then
    if entry then redis.call('DEL', effect) end
  elseif entry then
    redis.call('HSET', effect, 'session', step.session, 'entry', entry)
    redis.call('HDEL', effect, 'cut_as')
  elseif step.cut then
    -- A safe tool may repeat itself only under the idempotency key that it was cut with.
    redis.call('HSET', effect, 'cut_as', step.acts_as or step_ref(step))
  end
  step.effect = nil
  for _, ref in ipairs(redis.call('SMEMBERS', waiters)) do
    local run_id, step_id = split_ref(ref)
    wake(run_id, step_id, 'effect')
  end
  redis.call('DEL', waiters)
end

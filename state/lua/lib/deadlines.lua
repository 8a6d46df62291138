-- Cancel the runs whose deadline has passed, a bounded number in one call.
--include stopping
local DEADLINES_PER_CALL = 200

-- Returns whether there may be more.
local function fire_deadlines()
  local ids = redis.call('ZRANGEBYSCORE', key.deadlines, '-inf', timer_now, 'LIMIT', 0, DEADLINES_PER_CALL)
  for _, id in ipairs(ids) do
    redis.call('ZREM', key.deadlines, id)
    pcall(function()
      local run = load_run(id)
      if select(2, residence(run.session)) then return redis.call('ZADD', key.deadlines, timer_now + 2000, id) end
      enforce_limits(run)
    end)
  end
  return #ids == DEADLINES_PER_CALL
end

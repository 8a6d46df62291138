-- Cancel the runs whose deadline has passed, a bounded number in one call.
--include stopping
local DEADLINES_PER_CALL = 200

-- Returns whether there may be more.
local function fire_deadlines()
  local ids = redis.call('ZRANGEBYSCORE', key.deadlines, '-inf', timer_now, 'LIMIT', 0, DEADLINES_PER_CALL)
  for _, id in ipairs(ids) do
    redis.call('ZREM', key.deadlines, id)
    pcall(function() enforce_limits(load_run(id)) end)
  end
  return #ids == DEADLINES_PER_CALL
end

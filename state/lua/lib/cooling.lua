-- After a 429, nobody uses that model with that credential until its time is up. Requests then start one at a time,
-- with a gap that each start shortens and each new 429 widens, so that those who waited do not all come at once.
local FIRST_GAP, WIDEST_GAP, REMEMBERED = 50, 5000, 60000

local function any_cooling()
  return meta[4] and tonumber(meta[4]) > timer_now
end

local function cooling_until(model)
  local time = tonumber(redis.call('HGET', key.cooling .. model, 'until'))
  return time and time > timer_now and time or nil
end

local function set_cooling(model, time, gap)
  redis.call('HSET', key.cooling .. model, 'until', time, 'gap', gap)
  redis.call('PEXPIRE', key.cooling .. model, time - timer_now + REMEMBERED)
  meta[4] = math.max(tonumber(meta[4]) or 0, time + REMEMBERED)
  redis.call('HSET', key.meta, 'cooling_until', meta[4])
end

-- `started` is when the refused request began. Those that were under way together count as one refusal.
local function cool(model, duration, started)
  local state = redis.call('HMGET', key.cooling .. model, 'until', 'gap', 'refused')
  local gap = tonumber(state[2]) or 0
  if started > (tonumber(state[3]) or 0) then
    gap = math.min(math.max(4 * gap, FIRST_GAP), WIDEST_GAP)
    redis.call('HSET', key.cooling .. model, 'refused', now)
  end
  set_cooling(model, math.max(tonumber(state[1]) or 0, timer_now + duration + 1), gap)
end

local function pace(model)
  local gap = tonumber(redis.call('HGET', key.cooling .. model, 'gap'))
  if gap and gap > 0 then set_cooling(model, timer_now + gap, math.floor(gap * 0.9)) end
end

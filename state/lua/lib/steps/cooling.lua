-- After a 429, nobody uses that model with that credential until its time is up. Requests then start one at a time,
-- with a gap that each start shortens and each new 429 widens, so that those who waited do not all come at once.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local outbox = require('lib.partitions.outbox')

local cooling = {}

local FIRST_GAP, WIDEST_GAP, REMEMBERED = 50, 5000, 60000

function cooling.any() return meta.cooling_until and tonumber(meta.cooling_until) > clock.timers end

function cooling.ends(model)
  local time = tonumber(redis.call('HGET', keys.cooling(model), 'until'))
  return time and time > clock.timers and time or nil
end

local function set(model, time, gap)
  redis.call('HSET', keys.cooling(model), 'until', time, 'gap', gap)
  redis.call('PEXPIRE', keys.cooling(model), time - clock.timers + REMEMBERED)
  cooling.expect(time + REMEMBERED)
end

-- Until then, model steps must pass the gate of their model's pause.
function cooling.expect(time)
  meta.cooling_until = math.max(tonumber(meta.cooling_until) or 0, time)
  redis.call('HSET', keys.meta(), 'cooling_until', meta.cooling_until)
end

-- The first partition of a cluster has the pauses. It tells the others now and then, since they remember for a while.
function cooling.on_cool(model, duration, started)
  cooling.begin(model, duration, started)
  if meta.cooling_until < (tonumber(redis.call('HGET', keys.meta(), 'cooling_told')) or 0) + REMEMBERED / 3 then
    return
  end
  redis.call('HSET', keys.meta(), 'cooling_told', meta.cooling_until)
  outbox.send_to_others('cooling', meta.cooling_until)
end

function cooling.report(model, duration, started)
  if call.partitions == 1 then return cooling.begin(model, duration, started) end
  cooling.expect(clock.timers + duration + REMEMBERED)
  outbox.send(outbox.FIRST, 'cool', model, duration, started)
end

-- `started` is when the refused request began. Those that were under way together count as one refusal.
function cooling.begin(model, duration, started)
  local ends, gap, refused = unpack(redis.call('HMGET', keys.cooling(model), 'until', 'gap', 'refused'))
  gap = tonumber(gap) or 0
  if started > (tonumber(refused) or 0) then
    gap = math.min(math.max(4 * gap, FIRST_GAP), WIDEST_GAP)
    redis.call('HSET', keys.cooling(model), 'refused', clock.now)
  end
  set(model, math.max(tonumber(ends) or 0, clock.timers + duration + 1), gap)
end

function cooling.pace(model)
  local gap = tonumber(redis.call('HGET', keys.cooling(model), 'gap'))
  if gap and gap > 0 then set(model, clock.timers + gap, math.floor(gap * 0.9)) end
end

return cooling

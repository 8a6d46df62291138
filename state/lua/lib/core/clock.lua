-- The server's time, in milliseconds. It stands still while a script runs.
local keys = require('declared.keys')
local meta = require('lib.core.meta')

local clock = {}

clock.seconds, clock.microseconds = unpack(redis.call('TIME'))
clock.now = clock.seconds * 1000 + math.floor(clock.microseconds / 1000)
-- Redis formats a number anew for each command, and that is slow.
clock.now_text = clock.seconds .. string.format('%03d', clock.now % 1000)
-- Tests skip long waits by moving the timers' clock. Leases keep the true one.
clock.timers = clock.now + (tonumber(meta.clock_skip) or 0)

-- The time in microseconds, as 16 digits, for the order of events in different sessions. Each stamp is later than the
-- one before, even if the clock has been set back.
function clock.next_stamp()
  local stamp = math.max(clock.seconds * 1e6 + clock.microseconds, (tonumber(meta.last_stamp) or 0) + 1)
  meta.last_stamp = string.format('%016.0f', stamp)
  redis.call('HSET', keys.meta(), 'last_stamp', meta.last_stamp)
  return meta.last_stamp
end

local iso
-- RQ wants ISO dates, and the server's Lua has no calendar. Years are counted from 1 March here.
function clock.iso()
  if iso then return iso end
  local floor, second = math.floor, clock.seconds % 86400
  local days = floor(clock.seconds / 86400) + 719468
  local year = floor((days + 1.75) / 365.2425)
  local function days_before(y) return 365 * y + floor(y / 4) - floor(y / 100) + floor(y / 400) end
  if days_before(year) > days then year = year - 1 end
  local day = days - days_before(year)
  local month = floor((5 * day + 2) / 153)
  day = day - floor((153 * month + 2) / 5) + 1
  if month >= 10 then
    year, month = year + 1, month - 12
  end
  local time = string.format('%02d:%02d:%02d', floor(second / 3600), floor(second / 60) % 60, second % 60)
  iso = string.format('%04d-%02d-%02dT%s.%06dZ', year, month + 3, day, time, clock.microseconds)
  return iso
end

return clock

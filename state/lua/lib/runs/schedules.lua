-- Schedules that clients make. Each lies in the partition of its name's hash, which is its id. All share a few keys, so
-- that they do not lengthen a SCAN. Lua knows no cron: a caller reads a schedule, works out its next state, and writes
-- that if the revision is still the one that it read. A tick's run is made by the script that moves the state on.
--
-- If its session is in another partition, a worker gets a *permit* there, notes in the state that it is *sending* the
-- tick, and delivers the tick if the permit still stands. The permit then becomes a receipt. Whoever finds a state that
-- is sending *recalls* the tick before changing it, which reads the receipt or voids the permit.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local errors = require('lib.core.errors')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local sessions = require('lib.sessions.sessions')
local submissions = require('lib.runs.submissions')

local schedules = {}

local RECEIPT_SECONDS, LONGEST_BREAK = 7 * 86400, 60000

-- Empty if it is missing or damaged.
local function decode(json)
  local state = journal.decode(json)
  return state and type(state.revision) == 'string' and state or { revision = '' }
end

---@return ScheduleState
function schedules.state(id) return decode(redis.call('HGET', keys.schedule('states'), id)) end

---@param state ScheduleState
function schedules.save(id, state) redis.call('HSET', keys.schedule('states'), id, cjson.encode(state)) end

function schedules.stored(id)
  local json = redis.call('HGET', keys.schedule('states'), id)
  budget.spend(2)
  return replies.StoredSchedule({
    id = id,
    revision = decode(json).revision,
    state = json,
    content = budget.spend_on(redis.call('HGET', keys.schedule('contents'), id)),
    look_at = tonumber(redis.call('ZSCORE', keys.schedules_due(), id)),
  })
end

-- As many of them as the budget allows.
function schedules.several(ids)
  local found = {}
  for i, id in ipairs(ids) do
    if budget.is_spent() then break end
    found[i] = schedules.stored(id)
  end
  return found
end

---@param state ScheduleState
function schedules.list(id, state)
  redis.call('ZADD', keys.schedule_names(), 0, id)
  if state.owner then redis.call('ZADD', keys.schedules_by('owner'), 0, state.owner .. id) end
  if state.session then redis.call('ZADD', keys.schedules_by('session'), 0, state.session .. id) end
end

---@param state ScheduleState
function schedules.unlist(id, state)
  redis.call('ZREM', keys.schedule_names(), id)
  if type(state.owner) == 'string' then redis.call('ZREM', keys.schedules_by('owner'), state.owner .. id) end
  if type(state.session) == 'string' then redis.call('ZREM', keys.schedules_by('session'), state.session .. id) end
end

-- Since when workers have been firing due schedules without getting to the end of them.
function schedules.busy_since()
  local since, latest = string.match(redis.call('HGET', keys.meta(), 'firing') or '', '^(%d+) (%d+)$')
  return since and clock.timers - latest < LONGEST_BREAK and tonumber(since) or clock.timers
end

function schedules.note_firing()
  if not redis.call('ZRANGEBYSCORE', keys.schedules_due(), '-inf', clock.timers, 'LIMIT', 0, 1)[1] then
    return redis.call('HDEL', keys.meta(), 'firing')
  end
  redis.call('HSET', keys.meta(), 'firing', string.format('%.0f %.0f', schedules.busy_since(), clock.timers))
end

---@param scope ScopeFields?
function schedules.is_foreign(session, owner, scope)
  if owner and (redis.call('HGET', keys.about(session), 'owner') or owner) ~= owner then return true end
  return scope ~= nil and sessions.exists(session) and not sessions.in_scope(session, scope)
end

-- Make a tick's run. Returns the verdict, or else nothing and the error: a damaged session must spare other schedules.
---@param input TickInput
---@return string? verdict, string? problem
function schedules.fire(input)
  local submission, last, verdict = input.submission, input.unless_unfinished, nil
  local problem = errors.catch(function()
    residence.need_known_format(submission.session)
    if last and redis.call('ZSCORE', keys.active(), last) then
      verdict = 'overlap'
    elseif schedules.is_foreign(submission.session, submission.owner, input.scope) then
      verdict = 'foreign'
    else
      submissions.accept(submission)
      verdict = 'fired'
    end
  end)
  return verdict, problem
end

-- By the id of a tick's run: 'open', or the verdict.
function schedules.permits(id) return keys.permit('schedule:' .. id) end

---@param tick TickPermit
function schedules.set_permit(tick, value)
  redis.call('HSET', schedules.permits(tick.id), tick.run, value)
  redis.call('EXPIRE', schedules.permits(tick.id), RECEIPT_SECONDS)
end

return schedules

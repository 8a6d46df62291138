-- A session's way to the archive. Each try has a version, and only the latest try can finish. The key `moves` lists
-- versions whose rows must go unless the session's `stored` names them, as 'SESSION FIRST LAST'.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local children = require('lib.runs.children')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local places = require('lib.steps.places')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')

local moves = {}

function moves.new_version()
  local version = math.max(clock.now, (tonumber(redis.call('HGET', keys.meta(), 'version')) or 0) + 1)
  redis.call('HSET', keys.meta(), 'version', version)
  return string.format('%.0f', version)
end

function moves.note(session, first, last)
  local move = session .. ' ' .. first .. ' ' .. (last or first)
  redis.call('ZADD', keys.moves(), clock.timers, move)
  return move
end

-- Whether nothing can need the journal of a run's session without passing a check first.
---@param run Run
function moves.is_at_rest(run, idle)
  budget.spend(2)
  if backlog.has(run) or children.any_left(run.id) then return false end
  if run.status then
    -- An ancestor may yet have to undo its effects.
    return not children.first_unfinished(run)
  end
  if run.stop or run.importing then return false end
  if run.parent and redis.call('EXISTS', keys.undo(run.id)) == 1 then return false end
  local few = steps.if_few(run)
  for _, step in ipairs(few or {}) do
    local asleep = (step.place == 'waiting' or step.place == 'delayed' and step.due > clock.timers + idle)
      and (not step.wait or step.wait == 'inner' or step.wait == 'approval')
    -- A signal that is given back is read from the journal.
    if places.has_unseen(step) then return false end
    if not (asleep or step.place == 'inbox' or step.place == 'nested') then return false end
  end
  return few ~= nil
end

function moves.first_run(session)
  local first = journal.range(session, '-', '+', 1)[1]
  return first and runs.peek(first.run)
end

-- A quick look, at the runs that can be found without reading the journal.
function moves.seems_movable(session, idle)
  local woken, latest = unpack(redis.call('HMGET', keys.about(session), 'woken', 'latest'))
  if redis.call('EXISTS', keys.journal(session)) == 0 or residence.is_newer(session) then return false end
  if math.max(journal.time_of(journal.head(session)), tonumber(woken) or 0) > clock.timers - idle then return false end
  local active = redis.call('GET', keys.session(session))
  for _, run in pairs({ active and runs.peek(active), latest and runs.peek(latest), moves.first_run(session) }) do
    if run and not moves.is_at_rest(run, idle) then return false end
  end
  return true
end

return moves

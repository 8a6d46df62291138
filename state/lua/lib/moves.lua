-- A session's way to the archive. Each try has a version, and only the latest try can finish. `moves` lists versions
-- whose rows must go unless the session's `stored` names them, as 'SESSION FIRST LAST'.
--include records
local function new_version()
  local version = math.max(now, (tonumber(redis.call('HGET', key.meta, 'version')) or 0) + 1)
  redis.call('HSET', key.meta, 'version', version)
  return string.format('%.0f', version)
end

local function note_move(session, first, last)
  local move = session .. ' ' .. first .. ' ' .. (last or first)
  redis.call('ZADD', key.moves, timer_now, move)
  return move
end

-- Whether nothing can need the journal of a run's session without passing a check first.
local function rests(run, idle)
  if run.status then
    -- Its root may yet have to undo its effects.
    local root = run.root and peek_run(run.root)
    return not root or root.status ~= nil
  end
  if run.stop or run.importing or redis.call('EXISTS', key.children .. run.id) == 1
    or (run.parent and redis.call('EXISTS', key.undo .. run.id) == 1) then return false end
  for _, step in ipairs(load_steps(run)) do
    local asleep = (step.place == 'waiting' or step.place == 'delayed' and step.due > timer_now + idle)
      and (not step.wait or step.wait == 'inner' or step.wait == 'approval')
    if not (asleep or step.place == 'inbox' or step.place == 'nested') then return false end
  end
  return true
end

local function first_run(session)
  local first = redis.call('XRANGE', key.journal .. session, '-', '+', 'COUNT', 1)[1]
  return first and peek_run(first[2][2])
end

-- A quick look, at the runs that can be found without reading the journal.
local function seems_movable(session, idle)
  local head, about = head_of(session), redis.call('HMGET', key.about .. session, 'woken', 'latest')
  if redis.call('EXISTS', key.journal .. session) == 0 or select(2, residence(session))
    or math.max(time_of(head), tonumber(about[1]) or 0) > timer_now - idle then return false end
  local active, latest = redis.call('GET', key.session .. session), about[2]
  for _, run in pairs({active and peek_run(active), latest and peek_run(latest), first_run(session)}) do
    if run and not rests(run, idle) then return false end
  end
  return true
end

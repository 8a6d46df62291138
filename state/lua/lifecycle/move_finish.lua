#!lua flags=allow-oom
-- The archive has a session up to `head`. If nothing has changed since, take it out of Redis. The records of runs that
-- are unfinished, or failed and so can be retried, stay. Those of the others go a page at a time, and are only spare
-- copies until then.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local moves = require('lib.sessions.moves')
local runs = require('lib.runs.runs')
local values = require('lib.sessions.values')

---@param args lifecycle.move_finish
local function take_out(args)
  local session, about = args.session, keys.about(args.session)
  local moving, archived = unpack(redis.call('HMGET', about, 'moving', 'archived'))
  if moving ~= args.version or archived or journal.head(session) ~= args.head then return false end
  local parent_id, kept = nil, {}
  for _, id in ipairs(args.watched) do
    local run = runs.peek(id)
    if not run or not moves.is_at_rest(run, args.idle) then return false end
    parent_id = run.parent or parent_id
  end
  if parent_id then redis.call('HSET', about, 'part_of', parent_id) end
  for _, reference in ipairs(args.kept) do
    kept[reference] = values.whole(session, reference)
  end
  redis.call('UNLINK', keys.journal(session), keys.values(session), keys.docs(session), keys.staged(session))
  for reference, value in pairs(kept) do
    redis.call('HSET', keys.values(session), reference, value)
  end
  redis.call('HDEL', about, 'moving', 'woken')
  redis.call('HSET', about, 'archived', args.head, 'stored', args.version)
  return true
end

---@param args lifecycle.move_finish
---@return boolean
return function(args)
  if redis.call('HGET', keys.about(args.session), 'stored') ~= args.version and not take_out(args) then return false end
  -- A restore that has begun counts on the records that it found.
  for _, id in ipairs(redis.call('EXISTS', keys.staged(args.session)) == 0 and args.finished or {}) do
    local run = runs.peek(id)
    if run then
      redis.call('UNLINK', keys.run(id))
      redis.call('HSET', keys.archived_runs(), id, args.session .. (run.fingerprint or ''))
    end
  end
  return true
end

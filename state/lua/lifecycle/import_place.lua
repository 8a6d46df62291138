#!lua flags=allow-oom
-- Give a staged session's keys their own names, and list its runs. Its unfinished ones are not started yet. A large
-- session comes in parts, and is marked as `importing` until its last.
local call = require('lib.core.call')
local importing = require('lib.sessions.importing')
local keys = require('declared.keys')
local names = require('lib.partitions.names')
local runs = require('lib.runs.runs')
local sessions = require('lib.sessions.sessions')

---@param run Run
local function list(run)
  if redis.call('ZSCORE', keys.runs(), run.id) then return end
  for _, index in ipairs(runs.indexes(run)) do
    redis.call('ZADD', index, run.accepted, run.id)
  end
  if run.key then redis.call('SET', keys.key(run.key), run.id) end
  if run.status then return runs.list_as_ended(run) end
  run.importing = true
  runs.save(run)
end

---@param args lifecycle.import_place
---@return string
return function(args)
  local part, staged, about = args.part, keys.staged(args.token .. ':'), keys.about(args.part.session)
  local verdict, has_begun = importing.obstacle(part)
  if verdict ~= 'ok' then return verdict end
  local function is_in_place(name)
    return has_begun and not string.find(name, '^effect:') and redis.call('EXISTS', call.prefix .. name) == 1
  end
  for _, name in ipairs(args.names) do
    if redis.call('EXISTS', staged .. name, has_begun and call.prefix .. name or staged .. name) == 0 then
      return 'expired'
    end
  end

  for _, name in ipairs(args.reserved) do
    if not (names.is_in_use(name) or names.may_use(name, args.permits[name])) then return 'unreserved' end
  end
  for _, name in ipairs(args.reserved) do
    names.use(name, args.permits[name])
  end

  for _, name in ipairs(args.names) do
    if is_in_place(name) or redis.call('EXISTS', staged .. name) == 0 then
      redis.call('UNLINK', staged .. name)
    else
      redis.call('RENAME', staged .. name, call.prefix .. name)
      redis.call('PERSIST', call.prefix .. name)
    end
  end
  if args.active and not has_begun then redis.call('SET', keys.session(part.session), args.active) end
  redis.call('HDEL', about, 'imported', 'importing')
  redis.call('HSET', about, args.is_last and 'imported' or 'importing', part.export)
  sessions.index_fork('SADD', part.session)
  for _, listed in ipairs(part.runs) do
    list(assert(runs.peek(listed.id)))
  end
  return 'ok'
end

#!lua flags=allow-oom
-- Say how a name is used here. If it is not, void its permit, so that it can be reserved for another partition.
local call = require('lib.core.call')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local names = require('lib.partitions.names')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')
local values = require('lib.sessions.values')

local function use_of_key(id)
  local run = runs.peek(id)
  local fingerprint = run and run.fingerprint or select(2, residence.archived_run(id))
  return replies.Use({ state = 'run', by = id, fingerprint = fingerprint })
end

local function use_of_effect(key)
  local owner, session, id = unpack(redis.call('HMGET', key, 'owner', 'session', 'entry'))
  if owner then return replies.Use({ state = 'owned', by = owner }) end
  if id and residence.of(session) then return replies.Use({ state = 'owned', by = 'the archive' }) end
  local entry = id and journal.entry(session, id)
  if not entry then return replies.Use({ state = id and 'missing' or 'erased' }) end
  local function portable(payload)
    return values.is_large(payload) and payload .. values.whole(session, payload) or payload
  end
  return replies.Use({
    state = 'done',
    by = entry.run,
    marker = entry.event,
    result = portable(entry.data),
    excerpt = portable(entry.extra),
  })
end

---@param args partitions.vacate
---@return Use
return function(args)
  local name, key = args.name, call.prefix .. args.name
  local is_key = string.find(name, '^key:')
  if names.is_in_use(name) then return is_key and use_of_key(redis.call('GET', key)) or use_of_effect(key) end
  redis.call('DEL', keys.permit(name))
  -- A partition that has not used the name since it came knows no more than its reservation does.
  local cut_as = args.cut_as
  if not is_key and redis.call('HGET', key, 'since') == args.since then cut_as = names.cut_as(name) end
  return replies.Use({ state = 'free', by = cut_as })
end

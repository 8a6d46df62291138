#!lua
-- Change a session from outside its runs.
local call = require('lib.core.call')
local documents = require('lib.sessions.documents')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local names = require('lib.partitions.names')
local residence = require('lib.sessions.residence')
local sessions = require('lib.sessions.sessions')
local values = require('lib.sessions.values')

local MOST_DOCUMENTS = 64

local function inherit(session, source, fields)
  for i = 1, #fields, 2 do
    redis.call('HSET', keys.about(session), fields[i], fields[i + 1])
  end
  redis.call('HSET', keys.about(session), 'source', source)
  sessions.index_fork('SADD', session)
end

---@param args client.amend
local function may_fork(args)
  if args.permit then return redis.call('SREM', names.fork_permits(args.source, args.session), args.permit) == 1 end
  return journal.head(args.source) ~= ''
end

---@param args client.amend
---@return 'ok'|'exists'|'busy'|'stale'|'held'|'full'|'erased'
return function(args)
  local session, about = args.session, keys.about(args.session)
  if redis.call('EXISTS', keys.sent(args.token)) == 1 then return 'ok' end
  residence.need(session)
  local has_source = args.source and may_fork(args)
  if args.new and redis.call('EXISTS', keys.journal(session)) == 1 then return 'exists' end
  if args.source and not has_source then return 'erased' end
  if args.idle and redis.call('EXISTS', keys.session(session)) == 1 then return 'busy' end
  local conflict = documents.conflict(session, args)
  if conflict then return conflict end
  for _, edit in ipairs(args.edits or {}) do
    if edit.revision == 0 and redis.call('HLEN', keys.docs(session)) >= 2 * MOST_DOCUMENTS then return 'full' end
  end

  meta.stamp()
  redis.call('SET', keys.sent(args.token), 1, 'EX', 600)
  local no_run = { id = '', session = session }
  for _, entry in ipairs(args.entries or {}) do
    local id = journal.record(no_run, { type = entry.type, reason = entry.reason }, values.keep(session, entry.data))
    if entry.type == 'context' then redis.call('HSET', about, 'checkpoint', id) end
    if entry.reason == 'reset' then redis.call('HDEL', about, 'files:harness', 'handed') end
  end
  if args.source then inherit(session, args.source, args.inherited or sessions.heritage(args.source)) end
  if args.source and not args.permit then redis.call('HSET', keys.about(args.source), 'forked', args.token) end
  -- Retention finds sessions by this key.
  redis.call('HSETNX', about, 'latest', '')
  if args.handed then redis.call('HSET', about, 'handed', args.handed) end
  if args.seed then redis.call('HSET', about, 'seed', args.seed) end
  if args.model then redis.call('HSET', about, 'model', call.payload(args.model)) end
  documents.write(no_run, nil, args)
  return 'ok'
end

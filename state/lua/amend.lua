#!lua
-- Change a session from outside its runs.
-- In:  session, token, and any of: new (it must not exist yet), idle (it must have no active run),
--      entries (each with type and data; one of type 'context' is where the next fold starts),
--      source (a session whose principal it shares), model ('' for the agent's own), edits (see lib/documents),
--      files (see lib/volumes)
-- Out: 'ok' | 'exists' | 'busy' | 'stale' (a document or a volume has changed) | 'held' (a tool is writing it) | 'full' |
--      'erased' (the source is gone)
--include documents
--include forks
--include volumes
local MOST_DOCUMENTS = 64
local session = {id = '', session = args.session}
if redis.call('EXISTS', key.sent .. args.token) == 1 then return 'ok' end
need(args.session)
if args.source and head_of(args.source) == '' then return 'erased' end
if args.new and redis.call('EXISTS', key.journal .. args.session) == 1 then return 'exists' end
if args.idle and redis.call('EXISTS', key.session .. args.session) == 1 then return 'busy' end
for _, edit in ipairs(args.edits or {}) do
  if revision_of(args.session, edit.document) ~= edit.revision then return 'stale' end
  if writer_of(args.session, edit.document) then return 'held' end
  if edit.revision == 0 and redis.call('HLEN', key.docs .. args.session) >= 2 * MOST_DOCUMENTS then return 'full' end
end
for _, edit in ipairs(args.files or {}) do
  if is_stale(args.session, edit) then return 'stale' end
end

stamp_format()
redis.call('SET', key.sent .. args.token, 1, 'EX', 600)
for _, entry in ipairs(args.entries or {}) do
  local id = record(session, {type = entry.type, reason = entry.reason}, keep(args.session, entry.data))
  if entry.type == 'context' then redis.call('HSET', key.about .. args.session, 'checkpoint', id) end
  if entry.reason == 'reset' then redis.call('HDEL', key.about .. args.session, 'files:harness') end
end
local source = args.source and redis.call('HGETALL', key.about .. args.source) or {}
for i = 1, #source, 2 do
  if source[i] == 'owner' or string.match(source[i], '^used:') then
    redis.call('HSET', key.about .. args.session, source[i], source[i + 1])
  end
end
if args.source then
  redis.call('HSET', key.about .. args.session, 'source', args.source)
  list_fork(args.session)
end
-- Retention finds sessions by this key.
redis.call('HSETNX', key.about .. args.session, 'latest', '')
if args.model then redis.call('HSET', key.about .. args.session, 'model', ARGV[args.model]) end
for _, edit in ipairs(args.edits or {}) do write_document(session, nil, edit) end
write_files(session)
return 'ok'

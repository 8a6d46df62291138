#!lua flags=allow-oom
-- The archive has a session up to `head`. If nothing has changed since, take it out of Redis. The records of runs that
-- are unfinished, or failed and so can be retried, stay.
-- In:  session, version, head, idle, runs (all of the session's)
-- Out: 1 if it is archived, else 0
--include moves
local session, about = args.session, key.about .. args.session
local state = redis.call('HMGET', about, 'moving', 'stored', 'archived')
if state[2] == args.version then return 1 end
if state[1] ~= args.version or state[3] or head_of(session) ~= args.head then return 0 end
local runs, kept = {}, {}
for i, id in ipairs(args.runs) do
  runs[i] = peek_run(id)
  if not runs[i] or not rests(runs[i], args.idle) then return 0 end
end

for _, run in ipairs(runs) do
  if run.parent then redis.call('HSET', about, 'part_of', run.parent) end
  if run.status == 'done' or run.status == 'cancelled' then
    redis.call('DEL', key.run .. run.id)
    redis.call('HSET', key.archived_runs, run.id, session .. (run.fingerprint or ''))
  else
    -- A notice of the run's end copies these, and cannot wait for the archive.
    for _, payload in ipairs(redis.call('HMGET', key.run .. run.id, 'context', 'error')) do
      if payload and string.byte(payload) == AT then kept[payload] = whole(session, payload) end
    end
  end
end
redis.call('UNLINK', key.journal .. session, key.values .. session, key.docs .. session, key.staged .. session)
for reference, value in pairs(kept) do redis.call('HSET', key.values .. session, reference, value) end
redis.call('HDEL', about, 'moving', 'woken')
redis.call('HSET', about, 'archived', args.head, 'stored', args.version)
return 1

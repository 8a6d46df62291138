#!lua flags=allow-oom
-- Bring one page of a session back from the archive. Several callers may do so at once.
-- In:  session, version, offset (entries in the pages before), writes (see lib/writes); with the last page, runs
-- Out: 'ok' | 'changed' (it is awake, erased, or archived anew) | 'again' (the pages before are gone)
--include places
--include moves
--include writes
local session, staged = args.session, key.staged .. args.session
if redis.call('HGET', key.about .. session, 'stored') ~= args.version then return 'changed' end
if redis.call('XLEN', staged) < args.offset then return 'again' end
apply_writes()
if not args.runs then return 'ok' end

swap_journal(session, staged, (residence(session)))
for _, id in ipairs(args.runs) do redis.call('HDEL', key.archived_runs, id) end
redis.call('HDEL', key.about .. session, 'archived', 'stored')
redis.call('HSET', key.about .. session, 'woken', timer_now)
-- The rows stay for a while, in case a failover undoes this.
note_move(session, args.version)
wake_those_who_wanted(session)
return 'ok'

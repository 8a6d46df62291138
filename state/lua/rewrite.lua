#!lua flags=allow-oom
-- Store one page of a session's payloads anew, as under another key. Its runs may go on meanwhile.
-- In:  writes (see lib/writes); for a session: session, first (its first entry), offset (entries in the pages before), and
--      with the last page, head (the last entry that was read)
-- Out: 'ok' | 'again' (it was archived or erased, or the pages before are gone)
--include residence
--include writes
local session = args.session
local staged = session and key.staged .. session .. ':keys'
if session then
  local first = redis.call('XRANGE', key.journal .. session, '-', '+', 'COUNT', 1)[1]
  if (first and first[1] or '') ~= args.first then return 'again' end
  -- An earlier try may have left entries under yet another key.
  if args.offset == 0 then redis.call('UNLINK', staged) end
  if redis.call('XLEN', staged) < args.offset then return 'again' end
  -- A move that is under way has read the old payloads.
  redis.call('HDEL', key.about .. session, 'moving')
end
apply_writes()
if args.head then swap_journal(session, staged, args.head) end
return 'ok'

#!lua flags=allow-oom
-- Store one page of a session's payloads anew, as under another key. Its runs may go on meanwhile.
local call = require('lib.core.call')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local writes = require('lib.sessions.writes')

---@param args lifecycle.rewrite
---@return 'ok'|'again'
return function(args)
  local session, staged = args.session, keys.staged(args.session .. ':keys')
  if ((journal.range(session, '-', '+', 1)[1] or {}).id or '') ~= args.first then return 'again' end
  local is_resent = call.bookmark.copied
  -- An earlier try may have left entries under yet another key.
  if args.offset == 0 and not is_resent then redis.call('UNLINK', staged) end
  if redis.call('XLEN', staged) < (is_resent and call.bookmark.length or args.offset) then return 'again' end
  -- A move that is under way has read the old payloads.
  redis.call('HDEL', keys.about(session), 'moving')
  if not is_resent then writes.apply(args.page) end
  call.bookmark.length = redis.call('XLEN', staged)
  if args.head then journal.swap(session, staged, args.head) end
  return 'ok'
end

#!lua flags=allow-oom
-- Bring one page of a session back from the archive. Several callers may do so at once.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local moves = require('lib.sessions.moves')
local residence = require('lib.sessions.residence')
local restoring = require('lib.sessions.restoring')
local writes = require('lib.sessions.writes')

---@param args lifecycle.restore
---@return 'ok'|'changed'|'again'
return function(args)
  local session, staged = args.session, keys.staged(args.session)
  if redis.call('HGET', keys.about(session), 'stored') ~= args.version then return 'changed' end
  if redis.call('XLEN', staged) < args.offset then return 'again' end
  if not call.bookmark.copied then writes.apply(args.page) end
  if not args.is_last then return 'ok' end

  journal.swap(session, staged, (residence.of(session)))
  redis.call('HDEL', keys.about(session), 'archived', 'stored')
  redis.call('HSET', keys.about(session), 'woken', clock.timers)
  -- The rows stay for a while, in case a failover undoes this.
  moves.note(session, args.version)
  restoring.wake_waiters(session)
  return 'ok'
end

#!lua flags=allow-oom
-- Delete a session whose runs have all ended, unless it has changed since it was read. Its runs go through the backlog,
-- so a crash cannot leave any of them behind.
local call = require('lib.core.call')
local catch_up = require('lib.runs.catch_up')
local erasing = require('lib.sessions.erasing')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local mailboxes = require('lib.runs.mailboxes')
local meta = require('lib.core.meta')
local moves = require('lib.sessions.moves')
local replies = require('declared.replies')
local restoring = require('lib.sessions.restoring')
local sessions = require('lib.sessions.sessions')

---@param args lifecycle.erase
---@return Erasure
return function(args)
  local session, move = args.session, call.bookmark.move
  if not call.bookmark.done then
    local head, list = journal.head(session), keys.staged(args.token)
    local forked = args.forked and redis.call('HGET', keys.about(session), 'forked')
    local is_changed = head ~= args.head or forked and forked ~= args.forked
    if head ~= '' and (is_changed or redis.call('LLEN', list) < args.staged) then
      return replies.Erasure({ changed = true })
    end
    for _, item in ipairs(args.items) do
      redis.call('RPUSH', list, call.payload(item))
    end
    redis.call('PERSIST', list)

    sessions.index_fork('SREM', session)
    local whole = redis.call('HGET', keys.about(session), 'part_of')
    if whole then redis.call('SREM', keys.derived(whole), session) end
    for _, key_of in ipairs({
      keys.journal,
      keys.values,
      keys.docs,
      keys.about,
      keys.session,
      keys.inbox,
      keys.signal_keys,
    }) do
      redis.call('UNLINK', key_of(session))
    end
    redis.call('UNLINK', keys.writers(session), keys.streaming(session), keys.forks(session), keys.derived(session))
    redis.call('UNLINK', keys.staged(session), keys.staged(session .. ':keys'), mailboxes.keys_of(session))
    restoring.wake_waiters(session)
    move = meta.archive and moves.note(session, 0, moves.new_version())
    erasing.go_on({ kind = 'erase', run = session, step = args.token })
  end
  call.bookmark.move = move
  catch_up.finish(session)
  return replies.Erasure({ changed = false, move = move })
end

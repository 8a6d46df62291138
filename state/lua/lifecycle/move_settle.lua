#!lua flags=allow-oom
-- Say which of some versions' rows the archive must keep, and make sure that no other of them can ever be needed.
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')

---@param args lifecycle.move_settle
---@return Kept
return function(args)
  local kept = {}
  for i, move in ipairs(args.moves) do
    local session, version = string.match(move, '^(%x+) %d+ (%d+)$')
    local moving, stored = unpack(redis.call('HMGET', keys.about(session), 'moving', 'stored'))
    if moving and tonumber(moving) <= tonumber(version) then redis.call('HDEL', keys.about(session), 'moving') end
    kept[i] = tonumber(stored) or 0
    -- A session that was restored meanwhile has listed its version again, as one to delete later.
    if args.done and kept[i] == args.done[i] then redis.call('ZREM', keys.moves(), move) end
  end
  return replies.Kept({ binding = meta.archive, versions = kept })
end

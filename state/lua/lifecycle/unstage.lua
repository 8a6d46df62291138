#!lua flags=allow-oom
-- Delete what an import staged, a stretch at a time.
local call = require('lib.core.call')
local keys = require('declared.keys')

---@param args lifecycle.unstage
return function(args)
  local cursor, names =
    unpack(redis.call('SCAN', call.bookmark.cursor or '0', 'MATCH', keys.staged(args.token .. ':*'), 'COUNT', 2000))
  for _, name in ipairs(names) do
    redis.call('UNLINK', name)
  end
  call.bookmark.cursor = cursor
  if cursor ~= '0' then call.again() end
end

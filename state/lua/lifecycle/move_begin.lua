#!lua flags=allow-oom
-- Start to archive sessions. The first move binds the namespace to its archive.
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local moves = require('lib.sessions.moves')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')

---@param args lifecycle.move_begin
---@return Begun
return function(args)
  if not meta.archive then
    meta.stamp()
    redis.call('HSET', keys.meta(), 'archive', args.binding)
  elseif string.match(meta.archive, '^%w+') ~= string.match(args.binding, '^%w+') then
    return replies.Begun({ binding = meta.archive })
  end
  local versions = {}
  for _, session in ipairs(args.sessions) do
    if args.rested[session] then redis.call('HDEL', keys.about(session), 'woken') end
    if not residence.of(session) and moves.seems_movable(session, args.idle) then
      local version = moves.new_version()
      redis.call('HSET', keys.about(session), 'moving', version)
      moves.note(session, version)
      versions[#versions + 1], versions[#versions + 2] = session, version
    end
  end
  return replies.Begun({ binding = meta.archive or args.binding, versions = versions })
end

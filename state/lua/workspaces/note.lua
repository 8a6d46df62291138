#!lua flags=allow-oom
-- Note facts about a session's workspace, and return them as they then stand. An erased session takes none.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')

---@param args workspaces.note
---@return WorkspaceNotes
return function(args)
  local about = keys.about(args.session)
  if journal.head(args.session) ~= '' then
    if args.seed then redis.call('HSETNX', about, 'seed', args.seed) end
    if args.disk then redis.call('HSETNX', about, 'disk', args.disk) end
    if args.disk_version then redis.call('HSET', about, 'disk_version', args.disk_version) end
  end
  local seed, disk, version = unpack(redis.call('HMGET', about, 'seed', 'disk', 'disk_version'))
  return replies.WorkspaceNotes({ seed = seed or '', disk = disk or '', disk_version = version or '' })
end

#!lua flags=allow-oom
-- Start to archive sessions. The first move binds the namespace to its archive.
-- In:  binding, sessions, idle, rested (those that were woken only to go again)
-- Out: {the namespace's binding, {session, version} for each that may go}
--include moves
if not meta[7] then
  stamp_format()
  redis.call('HSET', key.meta, 'archive', args.binding)
elseif string.match(meta[7], '^%w+') ~= string.match(args.binding, '^%w+') then
  return {meta[7], {}}
end
local begun = {}
for _, session in ipairs(args.sessions) do
  if args.rested[session] then redis.call('HDEL', key.about .. session, 'woken') end
  if not residence(session) and seems_movable(session, args.idle) then
    local version = new_version()
    redis.call('HSET', key.about .. session, 'moving', version)
    note_move(session, version)
    begun[#begun + 1] = {session, version}
  end
end
return {meta[7] or args.binding, begun}

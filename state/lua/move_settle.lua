#!lua flags=allow-oom
-- Say which of some versions' rows the archive must keep, and make sure that no other of them can ever be needed.
-- In:  moves (each 'SESSION FIRST LAST'); optional done (the other rows are deleted, so forget the moves)
-- Out: {the namespace's binding, and for each move the version to keep, or 0}
local kept = {}
for i, move in ipairs(args.moves) do
  local session, version = string.match(move, '^(%x+) %d+ (%d+)$')
  local about = redis.call('HMGET', key.about .. session, 'moving', 'stored')
  if about[1] and tonumber(about[1]) <= tonumber(version) then redis.call('HDEL', key.about .. session, 'moving') end
  -- A session that was woken meanwhile has listed its version again, as one to delete later.
  if args.done and (about[2] or 0) == args.done[i] then redis.call('ZREM', key.moves, move) end
  kept[i] = about[2] or 0
end
return {meta[7], kept}

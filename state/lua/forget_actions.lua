#!lua flags=allow-oom
-- Take the entries about some runs out of the log of what people did.
-- In:  runs (a table with their ids as keys)
-- Out: nothing
for _, member in ipairs(redis.call('ZRANGE', key.actions, 0, -1)) do
  if args.runs[string.match(member, '^[^\n]*"run":"([^"]*)"') or ''] then redis.call('ZREM', key.actions, member) end
end

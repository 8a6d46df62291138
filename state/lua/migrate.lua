#!lua flags=allow-oom
-- One stage of a step to a new format.
-- In:  optional format, with begin (from now on, sessions may need it), or session (it now does) and writes (see
--      lib/writes) and head (the last entry that they were made from), or finish (all do)
-- Out: {the namespace's format, the newest that a session may need, 1 if the session had not changed}
--include residence
--include writes
local unchanged = not args.session or head_of(args.session) == args.head
if args.begin then
  stamp_format()
  redis.call('HSET', key.meta, 'newest', args.format)
elseif args.session and unchanged then
  apply_writes()
  redis.call('HSET', key.about .. args.session, 'needs', args.format)
elseif args.finish then
  redis.call('HSET', key.meta, 'format', args.format)
end
local formats = redis.call('HMGET', key.meta, 'format', 'newest')
return {formats[1] or FORMAT, formats[2] or formats[1] or FORMAT, unchanged and 1 or 0}

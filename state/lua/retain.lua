#!lua flags=allow-oom
-- Set for how long finished sessions are kept, or only ask.
-- In:  optional name (an agent's, a task's, or '*'), with keep (milliseconds or 'forever') or without, to unset it
-- Out: all the settings, as from HGETALL
if args.name then
  stamp_format()
  if args.keep then redis.call('HSET', key.retention, args.name, args.keep) else redis.call('HDEL', key.retention, args.name) end
  redis.call('HDEL', key.meta, 'survey_due')
end
return redis.call('HGETALL', key.retention)

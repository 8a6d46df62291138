#!lua flags=allow-oom
-- Note when a schedule is next due, so that a fleet which has scaled to zero is woken for it.
-- In:  schedule, handler, at
-- Out: nothing
redis.call('ZADD', key.ticks, args.at, args.handler .. ' ' .. args.schedule)

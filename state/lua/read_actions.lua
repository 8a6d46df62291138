#!lua flags=no-writes
-- One page of the log of what people did, newest first.
-- In:  count; optional before (a serial)
-- Out: members (see lib/actions)
return redis.call('ZREVRANGEBYSCORE', key.actions, args.before and '(' .. args.before or '+inf', '-inf', 'LIMIT', 0, args.count)

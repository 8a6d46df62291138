#!lua flags=no-writes
-- What workers have to do for the archive.
-- In:  optional moves (also list all the moves that are not settled)
-- Out: {the namespace's binding, sessions that are wanted back, moves}
return {meta[7] or '', redis.call('ZRANGE', key.wanted, 0, 99), args.moves and redis.call('ZRANGE', key.moves, 0, -1) or {}}

#!lua flags=allow-oom
-- Write something, since WAIT covers only what came before its own connection's latest write.
-- In:  nothing
-- Out: nothing
redis.call('HINCRBY', key.meta, 'touched', 1)

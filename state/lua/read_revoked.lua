#!lua flags=no-writes
-- The attempts that were lately taken from a holder because their runs were cancelled.
-- In:  holder
-- Out: each as run:step@fence
return redis.call('SMEMBERS', key.revoked .. args.holder)

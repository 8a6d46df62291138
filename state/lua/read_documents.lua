#!lua flags=no-writes
-- All of a session's documents.
-- In:  session
-- Out: as from HGETALL (see lib/documents)
--include residence
need(args.session)
return redis.call('HGETALL', key.docs .. args.session)

#!lua flags=no-writes
-- Look an input up without storing it, for when Redis is too full to run `submit`.
-- In:  run; optional key
-- Out: as `submit`, or nothing
--include records
local earlier = load_run(args.key and redis.call('GET', key.key .. args.key) or args.run)
return earlier and {earlier.id, earlier.fingerprint} or {}

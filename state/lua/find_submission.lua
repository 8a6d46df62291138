#!lua flags=no-writes
-- Look an input up without storing it, for when Redis is too full to run `submit`.
-- In:  run, session; optional key and owner
-- Out: as `submit`, or nothing
--include submission
local owner = args.owner and redis.call('HGET', key.about .. args.session, 'owner')
return earlier_submission() or owner and owner ~= args.owner and {'foreign'} or {}

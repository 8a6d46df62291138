#!lua flags=no-writes
-- A session at one moment.
-- In:  session; optional document (its name's hash)
-- Out: {its settings and counters (as from HGETALL), its latest entry's id, the document, its revision}
--include residence
need(args.session)
local latest = redis.call('XREVRANGE', key.journal .. args.session, '+', '-', 'COUNT', 1)[1]
local document = redis.call('HMGET', key.docs .. args.session, args.document or '', (args.document or '') .. ':revision')
return {redis.call('HGETALL', key.about .. args.session), latest and latest[1] or '', document[1] or '', document[2] or '0'}

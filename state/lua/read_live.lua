#!lua flags=no-writes
-- What a reader has yet to see: a page of the journal and, if that is its end, the running attempts' deltas.
-- In:  session, since (an entry's id, with '(' to leave it out), seen (batches by stream, as run:step@intent)
-- Out: {1 if there may be more, entries (as for read_journal), streams}, where a stream is {name, batches}
--include pages
local more, entries = journal_page(args.session, args.since, false)
local streams, streaming = {}, redis.call('HGETALL', key.streaming .. args.session)
for i = 1, #streaming, 2 do
  local name = streaming[i] .. '@' .. streaming[i + 1]
  streams[#streams + 1] = {name, more == 0 and redis.call('LRANGE', key.deltas .. streaming[i], args.seen[name] or 0, -1) or {}}
end
return {more, entries, streams}

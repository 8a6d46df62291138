#!lua flags=no-writes
-- One page of a session's journal.
-- In:  session, since (an entry's id, which is included, or '-'); optional whole (also load the large
--      results that have an excerpt)
-- Out: {1 if there may be more, entries}, where an entry is {id, run, event, data, extra}
--include journal
local PAGE, PAGE_BYTES = 500, 8 * 1024 * 1024
local entries, bytes = {}, 0
for i, entry in ipairs(redis.call('XRANGE', key.journal .. args.session, args.since, '+', 'COUNT', PAGE)) do
  local fields = {}
  for j = 1, #entry[2], 2 do fields[entry[2][j]] = entry[2][j + 1] end
  local extra = whole(args.session, fields.extra)
  local data = (args.whole or extra == '') and whole(args.session, fields.data) or fields.data or ''
  entries[i] = {entry[1], fields.run or '', fields.event or '', data, extra}
  bytes = bytes + #data
  -- The first entry is the one that the reader already has, so a page always holds two.
  if bytes > PAGE_BYTES and i > 1 then return {1, entries} end
end
return {#entries == PAGE and 1 or 0, entries}

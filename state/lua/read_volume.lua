#!lua flags=no-writes
-- A page of a volume's changes, from the latest back.
-- In:  session, volume, known (an entry at which to stop, or ''); optional at (the entry at which to start)
-- Out: {entries, the next entry to read}, where an entry is {id, change}. The next is '' after one that holds the
--      whole tree, and nil if an entry is missing.
--include volumes
local PAGE, PAGE_BYTES = 200, 8 * 1024 * 1024
local at, entries, bytes = args.at or head_of_volume(args.session, args.volume), {}, 0
while at ~= '' and at ~= args.known and #entries < PAGE and bytes < PAGE_BYTES do
  local text, change = read_entry(args.session, at)
  local event = text and decode_record(text)
  if not event or event.type ~= 'files' or event.previous == at then return {entries, false} end
  entries[#entries + 1] = {at, whole(args.session, change)}
  at, bytes = event.previous or '', bytes + #entries[#entries][2]
end
return {entries, at}

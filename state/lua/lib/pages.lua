-- Reading a journal in bounded pieces.
--include journal
local PAGE, PAGE_BYTES = 500, 8 * 1024 * 1024

local function journal_page(session, since, in_full, count, last)
  need(session)
  local entries, bytes = {}, 0
  for i, entry in ipairs(redis.call('XRANGE', key.journal .. session, since, last or '+', 'COUNT', count or PAGE)) do
    local fields = {}
    for j = 1, #entry[2], 2 do fields[entry[2][j]] = entry[2][j + 1] end
    local extra = whole(session, fields.extra)
    local data = (in_full or extra == '') and whole(session, fields.data) or fields.data or ''
    entries[i] = {entry[1], fields.run or '', fields.event or '', data, extra}
    bytes = bytes + #data
    -- The first entry may be one that the reader already has, so a page always holds two.
    if bytes > PAGE_BYTES and i > 1 then return 1, entries end
  end
  return #entries == (count or PAGE) and 1 or 0, entries
end

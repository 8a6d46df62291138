#!lua flags=no-writes
-- One page of ids. Across pages, an id may come twice.
-- In:  cursor, and index: 'active' (runs), 'holders', 'sessions', 'session' (the active run of the argument `session`)
--      or 'owned' (the sessions of the principal whose hash is that argument)
-- Out: {next cursor ('0' at the end), ids}
--include records
local PAGE = 500
local ids = {}

if args.index == 'session' then
  ids[1] = redis.call('GET', key.session .. args.session) or nil
  return {'0', ids}
elseif args.index == 'sessions' then
  local page = redis.call('SCAN', args.cursor, 'MATCH', PREFIX .. '[ajs][boi][oug]*', 'COUNT', 4 * PAGE)
  for _, name in ipairs(page[2]) do
    local kind, id = string.match(name, '^(%l+):(%x+)$', #PREFIX + 1)
    if kind == 'about' or kind == 'journal' or kind == 'signals' then ids[#ids + 1] = id end
  end
  return {page[1], ids}
elseif args.index == 'owned' then
  local page = redis.call('ZSCAN', key.runs_by .. 'owner:' .. args.session, args.cursor, 'COUNT', PAGE)
  if args.cursor == '0' then ids = redis.call('SMEMBERS', key.forks .. 'owner:' .. args.session) end
  for i = 1, #page[2], 2 do
    local run = peek_run(page[2][i])
    ids[#ids + 1] = run and run.session or archived_run(page[2][i])
  end
  return {page[1], ids}
end

local index = args.index == 'active' and key.active or key.holders
local page = redis.call('ZSCAN', index, args.cursor, 'COUNT', PAGE)
for i = 1, #page[2], 2 do ids[#ids + 1] = string.match(page[2][i], '^[^:]*') end
return {page[1], ids}

#!lua flags=no-writes
-- One page of ids. Across pages, an id may come twice.
-- In:  index ('active', 'holders', 'session' with session, or 'journals'), cursor
-- Out: {next cursor ('0' at the end), ids of runs, or of sessions for 'journals'}
local PAGE = 500
local ids = {}

if args.index == 'session' then
  ids[1] = redis.call('GET', key.session .. args.session) or nil
  return {'0', ids}
elseif args.index == 'journals' then
  local page = redis.call('SCAN', args.cursor, 'MATCH', key.journal .. '*', 'COUNT', 4 * PAGE)
  for i, name in ipairs(page[2]) do ids[i] = string.sub(name, #key.journal + 1) end
  return {page[1], ids}
end

local index = args.index == 'active' and key.active or key.holders
local page = redis.call('ZSCAN', index, args.cursor, 'COUNT', PAGE)
for i = 1, #page[2], 2 do ids[#ids + 1] = string.match(page[2][i], '^[^:]*') end
return {page[1], ids}

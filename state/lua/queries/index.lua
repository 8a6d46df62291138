#!lua flags=no-writes
-- One page of ids. Across pages, an id may come twice.
local call = require('lib.core.call')
local cursors = require('lib.core.cursors')
local keys = require('declared.keys')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local runs = require('lib.runs.runs')

local PAGE = 500

---@param args queries.index
---@return IndexPage
return function(args)
  local ids, cursor = {}, '0'
  local found
  if args.index == 'session' then
    ids[1] = redis.call('GET', keys.session(args.of)) or nil
  elseif args.index == 'forks' then
    cursor, ids = cursors.scan('SSCAN', keys.forks('owner:' .. args.of), args.cursor, 'COUNT', PAGE)
  elseif args.index == 'attention' then
    cursor, ids = cursors.scan('SSCAN', keys.attention(args.of), args.cursor, 'COUNT', PAGE)
  elseif args.index == 'keys' then
    cursor, ids = cursors.scan('SCAN', nil, args.cursor, 'MATCH', call.prefix .. args.of .. ':*', 'COUNT', 4 * PAGE)
    for i, key in ipairs(ids) do
      ids[i] = string.sub(key, #call.prefix + 1)
    end
  elseif args.index == 'sessions' then
    cursor, found =
      cursors.scan('SCAN', nil, args.cursor, 'MATCH', call.prefix .. '[ajs][boi][oug]*', 'COUNT', 4 * PAGE)
    for _, key in ipairs(found) do
      local kind, id = string.match(key, '^(%l+):(%x+)$', #call.prefix + 1)
      if kind == 'about' or kind == 'journal' or kind == 'signals' then ids[#ids + 1] = id end
    end
  else
    local indexes = {
      owned = keys.runs_by('owner:' .. args.of),
      moves = keys.moves(),
      active = keys.active(),
      holders = keys.holders(),
    }
    local index = indexes[args.index]
    cursor, found = cursors.scan('ZSCAN', index, args.cursor, 'COUNT', PAGE)
    for i = 1, #found, 2 do
      ids[#ids + 1] = args.index ~= 'owned' and found[i]
        or (runs.peek(found[i]) or {}).session
        or residence.archived_run(found[i])
    end
  end
  return replies.IndexPage({ cursor = cursor, ids = ids })
end

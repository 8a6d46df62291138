#!lua flags=no-writes
-- Journal entries by their ids, which are in order, as they are stored. Neighbours are read together.
local budget = require('lib.core.budget')
local journal = require('lib.sessions.journal')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')

---@param args queries.entries
---@return Entries
return function(args)
  residence.need(args.session)
  local found, looked_at = {}, 0
  while looked_at < #args.ids and not budget.is_spent() do
    local before = looked_at
    for _, entry in ipairs(journal.range(args.session, args.ids[looked_at + 1], args.ids[#args.ids])) do
      if entry.id == args.ids[looked_at + 1] then
        found[#found + 1], looked_at = replies.StoredEntry(entry), looked_at + 1
      end
    end
    looked_at = math.max(looked_at, before + 1)
  end
  return replies.Entries({ entries = found, looked_at = looked_at })
end

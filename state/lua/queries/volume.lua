#!lua flags=no-writes
-- A page of a volume's changes, from the latest back.
local budget = require('lib.core.budget')
local documents = require('lib.sessions.documents')
local journal = require('lib.sessions.journal')
local replies = require('declared.replies')
local values = require('lib.sessions.values')

---@param args queries.volume
---@return VolumePage
return function(args)
  local at, changes = args.at or documents.volume_head(args.session, args.volume), {}
  while at ~= '' and at ~= args.known and not budget.is_spent() do
    local entry = journal.entry(args.session, at)
    local event = entry and journal.decode(entry.event)
    if not (entry and event) or event.type ~= 'files' or event.previous == at then
      return replies.VolumePage({ changes = changes })
    end
    changes[#changes + 1], at =
      replies.VolumeChange({ entry = at, change = values.whole(args.session, entry.data) }), event.previous or ''
    budget.spend(2)
  end
  return replies.VolumePage({ changes = changes, earlier = at })
end

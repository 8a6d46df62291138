#!lua flags=no-writes
-- One page of a session's journal.
local journal = require('lib.sessions.journal')
local replies = require('declared.replies')

---@param args queries.journal
---@return JournalPage
return function(args)
  local entries, more = journal.page(args.session, args.since, args.last, args.count, args.whole, args.files)
  return replies.JournalPage({ entries = entries, more = more })
end

#!lua flags=no-writes
-- The last entry of each session.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')

---@param args queries.heads
---@return Heads
return function(args)
  local heads = {}
  for i, session in ipairs(args.sessions) do
    local version, needs = unpack(redis.call('HMGET', keys.about(session), 'stored', 'needs'))
    heads[i] = replies.Head({
      entry = journal.head(session),
      version = version,
      format = tonumber(needs or meta.format or keys.FORMAT),
    })
  end
  return replies.Heads({ binding = meta.archive, heads = heads })
end

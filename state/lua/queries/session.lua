#!lua flags=no-writes
-- A session at one moment.
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')
local residence = require('lib.sessions.residence')
local usage = require('lib.runs.usage')

---@param args queries.session
---@return StoredSession
return function(args)
  residence.need(args.session)
  local field, counts = args.document or '', redis.call('HMGET', keys.about(args.session), unpack(usage.COUNTERS))
  local document, revision = unpack(redis.call('HMGET', keys.docs(args.session), field, field .. ':revision'))
  local counters = replies.StoredCounters(usage.named(counts))
  return replies.StoredSession({
    head = journal.head(args.session),
    counters = counters,
    payload = document,
    revision = revision,
  })
end

#!lua flags=no-writes
-- A batch's counts, and a page of its runs in the order in which they ended.
local keys = require('declared.keys')
local replies = require('declared.replies')

---@param args queries.batch
---@return BatchPage
return function(args)
  local done, failed, cancelled =
    unpack(redis.call('HMGET', keys.batch_counts(args.batch), 'done', 'failed', 'cancelled'))
  local counts =
    { total = redis.call('ZCARD', keys.batch(args.batch)), done = done, failed = failed, cancelled = cancelled }
  local ended = redis.call('LRANGE', keys.batch_ended(args.batch), args.offset, args.offset + 99)
  return replies.BatchPage({ counts = replies.BatchCounts(counts), ended = ended })
end

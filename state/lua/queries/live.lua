#!lua flags=no-writes
-- What a reader has yet to see: a page of the journal and, if that is its end, the running attempts' deltas.
local budget = require('lib.core.budget')
local clock = require('lib.core.clock')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local replies = require('declared.replies')

local BATCHES = 500

---@param args queries.live
---@return LivePage
return function(args)
  local entries, more = journal.page(args.session, args.since, nil, 500)
  local streams, streaming = {}, redis.call('HGETALL', keys.streaming(args.session))
  for i = 1, #streaming, 2 do
    local ref, name = streaming[i], streaming[i] .. '@' .. streaming[i + 1]
    local first, is_late = args.seen[name] or 0, budget.is_spent()
    local batches = not (more or is_late) and redis.call('LRANGE', keys.deltas(ref), first, first + BATCHES - 1) or {}
    for _, batch in ipairs(batches) do
      budget.spend(0.1 + #batch / 4096)
    end
    streams[#streams + 1], more =
      replies.Stream({ name = name, batches = batches }), more or is_late or #batches == BATCHES
  end
  local run = args.run or redis.call('GET', keys.session(args.session))
  local progress = run and redis.call('HGET', keys.run(run), 'progress:output')
  return replies.LivePage({
    entries = entries,
    streams = streams,
    more = more,
    run = run,
    progress = progress,
    now = clock.now,
  })
end

#!lua flags=allow-oom
-- One stage of a namespace's move, in the first partition of the cluster. Until it is finished, the layout is one that
-- only the mover expects.
local call = require('lib.core.call')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')
local writes = require('lib.sessions.writes')

---@param args lifecycle.arrive
---@return Arrival
return function(args)
  local layout, move = meta.layout, redis.call('HGET', keys.meta(), 'move')
  if args.stage == 'begin' and not layout then
    layout, move = call.layout, args.move
    writes.apply(args.page or {})
    redis.call('HSET', keys.meta(), 'format', keys.FORMAT, 'layout', layout, 'move', move, 'settings', 1)
  elseif args.stage == 'finish' and layout == call.layout and move == args.move then
    layout = tostring(call.partitions)
    redis.call('HSET', keys.meta(), 'layout', layout)
    redis.call('HINCRBY', keys.meta(), 'settings', 1)
  end
  return replies.Arrival({ layout = layout, move = move })
end
